"""Production computes the inputs that training saw: `preprocess`, the frozen pipeline, and CMSSW's formula."""

import json
import pickle

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import uproot
from helpers import PIPELINE, assert_same_batch, command, convert, jets, write_root

import dcdask
from dcdask import DataError, DcdaskWarning, UsageError

FIRST = {"length": 4, "layout": "channels_first"}
VARIED = {
    "inputs": {
        "jet": {"columns": ["pt", {"name": "eta", "normalize": "robust", "clip": [-1, 1]}, "kind"]},
        "part": FIRST
        | {
            "columns": [
                {"name": "part_pt", "pad": -1, "clip": [-2, None]},
                {"name": "part_eta", "normalize": {"center": 0.1, "scale": -3}, "pad": 7},
            ]
        },
        "plain": FIRST | {"columns": "part_pt", "normalize": "none", "length": 7},
    },
    "labels": PIPELINE["labels"],
}
ARRANGED = {
    "define": {"share": "part_pt / pt"},
    "select": "kind < 2",
    "test_select": "kind > 0",
    "inputs": {
        "jet": {"columns": ["pt", "eta"], "missing": [-999]},
        "part": {"columns": ["share", "pt"], "where": "part_eta > -0.2", "sort_by": "-part_pt", "length": 3},
        "wrapped": {"columns": "part_eta", "pad": "wrap", "length": 5, "store_dtype": "float16"},
        "open": {"columns": "part_pt", "normalize": "robust"},
        "whole": {"columns": "kind", "dtype": "int64"},
        "image": {"columns": "part_pt", "grid": {"eta": "part_eta", "phi": "part_eta", "pixels": 3, "half_width": 1}},
    },
    "labels": PIPELINE["labels"],
    "weights": {"method": "flat", "bins": {"kind": [0, 1, 3]}},
    "targets": {"twice": "2 * id"},
}


def with_gaps(rows=200):
    """Jets with NaN and infinities among their values."""
    columns = jets(rows)
    columns["pt"][::17], columns["eta"][3::19] = np.nan, -np.inf
    flat = ak.flatten(columns["part_pt"]).to_numpy().copy()
    flat[::13], flat[5::31] = np.nan, np.inf
    return columns | {"part_pt": ak.unflatten(flat, ak.num(columns["part_pt"]))}


def loaded(dc):
    """The loader's inputs, for all rows in stored order."""
    (batch,) = dc.batches(len(dc), shuffle=False)
    return {key: values for key, values in batch.items() if key.removesuffix("_mask") in dc.pipeline.inputs}


def as_cmssw(described, name, variables):
    """One jet's tensor, (F, L), by the rules of CMSSW's center_norm_pad, in float32."""
    group = described[name]
    tensor = np.empty((len(group["var_names"]), group["var_length"]), "f4")
    for line, variable in zip(tensor, group["var_names"], strict=True):
        info = {key: np.float32(value) for key, value in group["var_infos"][variable].items()}
        assert info["lower_bound"] <= info["pad"] <= info["upper_bound"]
        raw = np.array(variables[variable], "f4", ndmin=1)[: len(line)]
        raw = np.where(np.abs(raw) <= 1e32, raw, info["replace_inf_value"])
        line[:] = info["pad"]
        line[: len(raw)] = np.clip(
            (raw - info["median"]) * info["norm_factor"], info["lower_bound"], info["upper_bound"]
        )
    return tensor


def assert_cmssw_gives(path, jets, expected):
    described = json.loads(path.read_text(), parse_constant=pytest.fail)
    assert sorted(described["input_names"]) == sorted(expected)
    for name, values in expected.items():
        got = np.array([as_cmssw(described, name, jet) for jet in jets])
        np.testing.assert_allclose(got.reshape(values.shape), values, rtol=0, atol=1e-5, err_msg=name)
    return described


def store_of(pipeline, columns, folder):
    return convert(pipeline, write_root(folder / "jets.root", columns), folder / "store")


def test_cmssws_formula_gives_the_loaders_batches(tmp_path):
    columns = with_gaps()
    dc = store_of(VARIED, columns, tmp_path)
    done = command("export", dc.store, "-o", tmp_path / "out")
    assert (done.status, done.err) == (0, "")
    described = assert_cmssw_gives(tmp_path / "out" / "preprocess.json", ak.Array(columns).tolist(), loaded(dc))
    assert described["output_names"] == ["prob_a", "prob_b", "prob_c"]


def test_real_jets_come_out_the_same_three_ways(data, tmp_path):
    path = data / "deepntuple" / "ntuple_ttbar.root"
    dc = convert("deepntuple", path, tmp_path / "store")
    with uproot.open(path) as file:
        raw = file["deepntuplizer/tree"].arrays()[dc["test"].metadata().source_entry.to_numpy()]
    expected = loaded(dc["test"])
    assert_same_batch(dc.preprocess(raw), expected)
    with pytest.warns(DcdaskWarning, match="must rearrange"):
        pipeline, described = dcdask.export(dc, tmp_path / "out", arranged=True)
    assert_same_batch(dcdask.Preprocessor(pipeline)(raw), expected)
    produced = {name: raw[name] for name in raw.fields} | {"Cpfcan_dr": np.hypot(raw.Cpfcan_etarel, raw.Cpfcan_phirel)}
    picks = {"Cpfcan": ak.argsort(-raw.Cpfcan_pt, stable=True), "Npfcan": raw.Npfcan_pt > 1}
    produced |= {name: values[picks[name[:6]]] for name, values in produced.items() if name[:6] in picks}
    turned = {key: values.swapaxes(1, -1) for key, values in expected.items()}
    assert_cmssw_gives(described, ak.Array(produced).tolist(), turned)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pad": "wrap"}, r"inputs\.x\.pad"),
        ({"length": None}, r"inputs\.x\.length"),
        ({"missing": [-999]}, "column part_pt: `missing`"),
        ({"clip": [1, 2], "pad": 1}, "`clip` leaves out 0"),
        ({"clip": [-1, 1], "pad": 5}, "`pad` is 5"),
        ({"pad": float("nan")}, "`pad` is nan"),
        ({"where": "part_pt > 1"}, r"inputs\.x\.where.*--arranged"),
        ({"sort_by": "part_pt"}, r"inputs\.x\.sort_by"),
        ({"dtype": "float16"}, r"inputs\.x\.dtype"),
        ({"store_dtype": "float16"}, r"inputs\.x\.store_dtype"),
        ({"columns": ["part_pt", "pt"]}, "column pt: it does not repeat"),
        ({"columns": ["part_pt", {"name": "part_pt", "normalize": "none"}]}, "twice"),
        ({"columns": "time", "length": None}, "column time: with the center"),
        ({"columns": "huge", "length": None}, "column huge: it takes values beyond"),
        ({"length": None, "grid": ARRANGED["inputs"]["image"]["grid"]}, r"inputs\.x\.grid"),
        ({"pad": "wrap", "missing": [0]}, r"(?s)\.pad.*`missing`"),
    ],
)
def test_what_cmssw_cannot_express_is_refused_by_name(tmp_path, changes, message):
    columns = jets(20) | {"time": 1.7e9 + np.arange(20.0), "huge": np.arange(20.0) * 1e35}
    dc = store_of({"inputs": {"x": FIRST | {"columns": "part_pt"} | changes}}, columns, tmp_path)
    with pytest.raises(UsageError, match=message):
        dcdask.export(dc, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_frozen_pipeline_normalises_other_files_as_the_store_does(tmp_path):
    dc = store_of(ARRANGED, with_gaps(), tmp_path)
    assert command("export", dc.store, "-o", tmp_path / "out").status == 2
    assert command("export", dc.store, "-o", tmp_path / "out", "--no-cmssw").status == 0
    other = write_root(tmp_path / "other.root", jets(80, seed=5))
    frozen = convert(tmp_path / "out" / "pipeline.yaml", other, tmp_path / "frozen")
    assert_same_batch(loaded(frozen), loaded(convert(ARRANGED, other, tmp_path / "lent", stats_from=dc)))


@pytest.mark.parametrize("names", [["ant", 'bee\'s "x"', "cat"], ["0", "1", "2"], [0, 1, 2]])
def test_the_frozen_pipeline_keeps_the_class_numbers_for_files_that_lack_a_class(tmp_path, names):
    pd.DataFrame({"x": [1.0, 2, 3], "the kind": names}).to_parquet(tmp_path / "all.parquet")
    pd.DataFrame({"x": [1.0, 2], "the kind": names[:0:-1]}).to_parquet(tmp_path / "some.parquet")
    dc = convert({"inputs": {"v": "x"}, "labels": {"column": "the kind"}}, tmp_path / "all.parquet", tmp_path / "all")
    pipeline, _ = dcdask.export(dc, tmp_path / "out")
    other = convert(pipeline, tmp_path / "some.parquet", tmp_path / "some")
    assert (other.classes, other.to_numpy()["label"].tolist()) == (dc.classes, [2, 1])


def test_a_view_exports_its_own_statistics_and_names(dc, tmp_path):
    view = dc.filter("pt > 50").recompute_stats()
    dcdask.export(dc, tmp_path)
    described = json.loads(dcdask.export(view, tmp_path, names="score")[1].read_text())
    assert described["output_names"] == ["score"]
    assert described["jet"]["var_infos"]["pt"]["median"] == pytest.approx(view.metadata().pt.mean())
    with pytest.raises(UsageError, match="left over"):
        dcdask.export(dc, tmp_path, cmssw=False)


@pytest.mark.parametrize("name", ["pipeline.yaml", "preprocess.json"])
def test_export_replaces_no_file_of_the_users(dc, tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UsageError, match="not from an export"):
        dcdask.export(dc, tmp_path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(name, "mine")]


def test_channels_with_their_own_statistics_cannot_be_frozen(tmp_path):
    columns = {"image": np.random.default_rng(0).random((9, 2, 2, 3), "f4")}
    dc = store_of({"inputs": {"image": {"columns": "image"}}}, columns, tmp_path)
    assert_same_batch(dc.preprocess(columns), loaded(dc))
    with pytest.raises(UsageError, match="each channel of 'image'"):
        dcdask.export(dc, tmp_path / "out", cmssw=False)


def test_preprocess_gives_the_loaders_batches_without_truth(tmp_path):
    columns = with_gaps()
    columns["eta"][1::23] = -999
    dc = store_of(ARRANGED, columns, tmp_path)
    raw = ak.Array({name: values for name, values in columns.items() if name != "id"})
    assert_same_batch(dc.preprocess(raw[raw.kind < 2]), loaded(dc))
    assert_same_batch(pickle.loads(pickle.dumps(dc.preprocessor))(raw[raw.kind < 2]), loaded(dc))
    assert len(dc.preprocess(raw)["jet"]) == 200
    assert dc.preprocess(raw[:0])["part"].shape == (0, 3, 2)
    assert dc.preprocess(raw, ragged=True)["open_offsets"][-1] == ak.count(raw.part_pt)
    test = convert(dc, tmp_path / "jets.root", tmp_path / "test")
    assert_same_batch(dc.preprocess(raw, select=True), loaded(test) | {"source_entry": np.flatnonzero(columns["kind"])})


def test_preprocess_takes_numpy_lists_and_data_frames(tmp_path):
    columns = jets(12)
    columns |= {name: ak.unflatten(np.arange(36, dtype="f4") ** 0.5, [3] * 12) for name in ("part_pt", "part_eta")}
    dc = store_of(PIPELINE, columns, tmp_path)
    square = {name: np.asarray(values) for name, values in columns.items()}
    records = np.zeros(12, [(name, values.dtype, values.shape[1:]) for name, values in square.items()])
    for name, values in square.items():
        records[name] = values
    lists = {name: values.tolist() for name, values in square.items()}
    for arrays in square, records, lists, pd.DataFrame(lists):
        assert_same_batch(dc.preprocess(arrays), loaded(dc), atol=1e-6)


def test_preprocess_takes_events_with_nested_collections(data, tmp_path):
    path = data / "nanoaod" / "pfnano.root"
    table = {"from": "JetPFCands", "owner": "jetIdx", "take": {"PFCands": "pFCandsIdx"}}
    pipeline = {
        "source": {"rows": "Jet", "lists": {"part": table}},
        "inputs": {"jet": ["Jet_pt", "PV_npvs", "nJet"], "part": {"columns": ["part_eta"], "length": 8}},
    }
    dc = convert(pipeline, path, tmp_path / "store")
    with uproot.open(path) as file:
        flat = file["Events"].arrays(
            ["nJet", "Jet_pt", "PV_npvs", "JetPFCands_jetIdx", "JetPFCands_pFCandsIdx", "PFCands_eta"]
        )
    events = ak.Array(
        {
            group: ak.zip({name.partition("_")[2]: flat[name] for name in flat.fields if name.startswith(f"{group}_")})
            for group in ("Jet", "PV", "JetPFCands", "PFCands")
        }
    )
    assert_same_batch(dc.preprocess(flat), loaded(dc))
    assert_same_batch(dc.preprocess(events), loaded(dc))


@pytest.mark.parametrize(
    ("changed", "error", "message"),
    [
        (lambda c: {n: v for n, v in c.items() if n != "eta"}, DataError, "no column 'eta'"),
        (lambda c: c | {"eta": c["eta"][1:]}, DataError, "'eta' has 5"),
        (lambda c: c | {"pt": c["part_pt"]}, DataError, "'pt' is a list of float32, and was float32"),
        (lambda c: c["pt"], UsageError, "named columns"),
    ],
)
def test_preprocess_names_what_is_wrong_with_the_data(dc, changed, error, message):
    with pytest.raises(error, match=message):
        dc.preprocess(changed(jets(6)))


def test_a_pipeline_without_statistics_cannot_preprocess():
    with pytest.raises(UsageError, match=r"needs statistics for jet\.pt"):
        dcdask.Preprocessor(PIPELINE)


def test_a_single_number_stands_for_every_entry(dc):
    columns = jets(6)
    assert_same_batch(dc.preprocess(columns | {"eta": 0.5}), dc.preprocess(columns | {"eta": np.full(6, 0.5)}))
