"""The shipped pipelines against a plain computation, row by row, in NumPy."""

import json
import subprocess
import sys

import numpy as np
import pytest
import uproot
from helpers import CHECKOUT, assert_same_batch, convert

import dcdask
from dcdask.demo import write_files
from dcdask.pipeline import shipped


def padded(lists, length):
    """From an (elements, channels) array for each row."""
    out, mask = np.zeros((len(lists), length, lists[0].shape[1]), "f4"), np.zeros((len(lists), length), bool)
    for row, values in enumerate(lists):
        out[row, : len(values)], mask[row, : len(values)] = values[:length], True
    return out, mask


def standardised(values, training):
    return (values - training.mean(axis=0)) / np.where(training.std(axis=0) > 0, training.std(axis=0), 1)


def shuffled_epoch(dc, *order):
    """An epoch of shuffled batches, sorted back by these columns."""
    batches = list(dc.batches(100, shuffle=True, metadata=order))
    whole = {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}
    index = np.lexsort([whole.pop(name) for name in order[::-1]])
    return {key: values[index] for key, values in whole.items()}


@pytest.fixture(params=["real", "made up"])
def ntuple(request, tmp_path):
    if request.param == "real":
        return request.getfixturevalue("data") / "deepntuple" / "ntuple_ttbar.root"
    return write_files(tmp_path, 1, 1500)[0]


def test_deepntuple(ntuple, tmp_path):
    dc = convert("deepntuple", ntuple, tmp_path / "store")
    with uproot.open(ntuple) as file:
        wanted = "/^(jet_(pt|eta)|npv|QG_mult|gen_pt|is[BC]|[CN]pfcan_(pt|.*rel|dxy|highPurity|HadFrac)|sv_.*)$/"
        a = file["deepntuplizer/tree"].arrays(filter_name=wanted, library="np")
    kept = np.flatnonzero((a["jet_pt"] > 25) & (abs(a["jet_eta"]) < 2.4))
    train = np.isin(kept, dc["train"].metadata().source_entry)
    a = {name: values[kept] for name, values in a.items()}
    a["Cpfcan_dr"] = list(map(np.hypot, a["Cpfcan_etarel"], a["Cpfcan_phirel"]))

    def lists(*names):
        return [np.column_stack(row).astype("f8") for row in zip(*(a[name] for name in names), strict=True)]

    charged = lists("Cpfcan_pt", "Cpfcan_dr", "Cpfcan_dxy", "Cpfcan_highPurity")
    jet = np.column_stack([a[name] for name in ("jet_pt", "jet_eta", "npv", "QG_mult")]).astype("f8")
    expected = {"jet": standardised(jet, jet[train]).astype("f4"), "response": a["gen_pt"] / a["jet_pt"]}
    for key, length, rows in [
        ("charged", 25, [row[np.argsort(-row[:, 0], kind="stable")] for row in charged]),
        ("neutral", 25, [row[row[:, 0] > 1] for row in lists("Npfcan_pt", "Npfcan_HadFrac")]),
        ("vertices", 4, lists("sv_pt", "sv_mass", "sv_d3d")),
    ]:
        values, mask = padded(rows, length)
        training = np.concatenate([row for row, is_training in zip(rows, train, strict=True) if is_training])
        expected[key], expected[f"{key}_mask"] = (standardised(values, training) * mask[..., None]).astype("f4"), mask
    expected["charged"][..., 2] = expected["charged"][..., 2].clip(-5, 5)
    expected["label"] = label = np.where(a["isB"], 0, np.where(a["isC"], 1, 2))

    edges = [25, 30, 35, 40, 45, 50, 60, 75, 125], [0, 0.5, 1, 1.5, 2.5]
    bins = tuple(np.digitize(a[name], e[1:-1]) for name, e in zip(("jet_pt", "jet_eta"), edges, strict=True))
    counts = np.zeros((3, 8, 4))
    np.add.at(counts, (label, *bins), train)
    ratio = counts[0] / np.where(counts > 0, counts, np.nan)
    keep = np.nan_to_num(ratio / np.nanmax(ratio, axis=(1, 2), keepdims=True), nan=1)[label, *bins]
    expected["weight"] = (keep / keep[train].mean()).astype("f4")
    assert_same_batch(shuffled_epoch(dc, "source_entry"), expected, rtol=1e-5, atol=1e-5)


def test_jetclass(tmp_path):
    sizes = ["--files", "3", "--entries", "300"]
    subprocess.run([sys.executable, CHECKOUT / "benchmarks" / "make_jets.py", "jetclass", tmp_path, *sizes], check=True)
    dc = convert("jetclass", tmp_path / "files.txt", tmp_path / "store")
    arrays = uproot.concatenate(dict.fromkeys(sorted(tmp_path.glob("*.root")), "tree"), library="np")
    rows = {"points": [], "features": [], "vectors": []}
    for row in range(900):
        p = {name.removeprefix("part_"): values[row] for name, values in arrays.items()}
        pt = np.hypot(p["px"], p["py"])
        scaled = [
            (np.log(pt) - 1.7) * 0.7,
            (np.log(p["energy"]) - 2) * 0.7,
            (np.log(pt / p["jet_pt"]) + 4.7) * 0.7,
            (np.log(p["energy"] / p["jet_energy"]) + 4.7) * 0.7,
            (np.hypot(p["deta"], p["dphi"]) - 0.2) * 4,
        ]
        flags = ["charge", "isChargedHadron", "isNeutralHadron", "isPhoton", "isElectron", "isMuon"]
        impact = [np.tanh(p["d0val"]), p["d0err"].clip(0, 1), np.tanh(p["dzval"]), p["dzerr"].clip(0, 1)]
        rows["points"].append(np.column_stack([p["deta"], p["dphi"]]))
        rows["features"].append(
            np.column_stack([*np.clip(scaled, -5, 5), *map(p.get, flags), *impact, p["deta"], p["dphi"]])
        )
        rows["vectors"].append(np.column_stack([p["px"], p["py"], p["pz"], p["energy"]]))
    expected = {"label": np.repeat(np.arange(3), 300)}
    for key, lists in rows.items():
        values, expected[f"{key}_mask"] = padded(lists, 128)
        expected[key] = values.transpose(0, 2, 1)
    assert_same_batch(shuffled_epoch(dc, "source_file", "source_entry"), expected, rtol=1e-5, atol=1e-5)


def test_nanoaod(data, tmp_path):
    path = data / "nanoaod" / "NanoAODv5_sample.root"
    dc = convert("nanoaod", path, tmp_path / "store")
    names = ["Jet_pt", "Jet_eta", "Jet_mass", "Jet_nConstituents", "Jet_hadronFlavour"]
    with uproot.open(path) as file:
        a = file["Events"].arrays([*names, "PV_npvs"], library="np")
    jets = np.array(
        [
            (*jet[:4], a["PV_npvs"][entry], [5, 4, 0].index(jet[4]), entry)
            for entry in range(1000)
            for jet in zip(*(a[name][entry] for name in names), strict=True)
            if jet[0] > 20
        ]
    )
    train = np.isin(jets[:, 6], dc["train"].metadata().source_entry)
    assert train.sum() == len(dc["train"])
    expected = {"jet": standardised(jets[:, :5], jets[train, :5]).astype("f4"), "label": jets[:, 5].astype("i8")}
    assert_same_batch(shuffled_epoch(dc, "source_entry", "source_element"), expected, rtol=1e-5, atol=1e-5)


def test_ttree_rntuple_and_parquet_give_the_same_batches(data, tmp_path):
    files = ["nanoaod/nano_dy.root", "rntuple/nano_dy_rntuple.root", "parquet/nano_dy.parquet"]
    stores = [convert("nanoaod", data / file, tmp_path / str(number)) for number, file in enumerate(files)]
    first, *others = [list(dc["train"].batches(16, shuffle=True, metadata="Jet_pt")) for dc in stores]
    assert len(first) > 3
    for batches in others:
        for got, expected in zip(batches, first, strict=True):
            assert_same_batch(got, expected)


def test_a_target_for_each_particle_follows_its_sorted_and_cut_input(ntuple, tmp_path):
    part = {"columns": "Cpfcan_pt", "normalize": "none", "where": "Cpfcan_pt > 2", "sort_by": "Cpfcan_dxy", "length": 3}
    pipeline = {"inputs": {"part": part}, "targets": {"twice": {"value": "2 * Cpfcan_pt", "like": "part", "pad": -1}}}
    batch = convert(pipeline, ntuple, tmp_path / "store").to_numpy()
    assert 0.5 < batch["part_mask"].mean() < 1
    np.testing.assert_array_equal(batch["twice"], np.where(batch["part_mask"], 2 * batch["part"][..., 0], -1))


@pytest.mark.parametrize("name", shipped())
def test_a_shipped_pipeline_survives_json_and_yaml(name, tmp_path):
    pipeline = dcdask.load_pipeline(name)
    (tmp_path / "again.yaml").write_text(pipeline.to_yaml())
    assert dcdask.load_pipeline(tmp_path / "again.yaml") == dcdask.Pipeline(
        **json.loads(json.dumps(pipeline.to_dict()))
    )
