"""Constituents through an index table, jet images and layouts, against plain Python loops."""

import math

import awkward as ak
import numpy as np
import pytest
import uproot
from helpers import convert, jet_files, jets, write_root

from dcdask.errors import DcdaskError

SOURCE = {
    "rows": "Jet",
    "lists": {"part": {"from": "JetPFCands", "owner": "jetIdx", "take": {"PFCands": "pFCandsIdx"}}},
}
GRID = {
    "eta": "part_eta",
    "phi": "part_phi",
    "axis": ["Jet_eta", "Jet_phi"],
    "pixels": [5, 4],
    "half_width": [0.4, 0.3],
}


def jets_by_loop(events):
    """Each jet with its constituents, as dicts."""
    for event in events:
        for number, jet in enumerate(zip(event["Jet_pt"], event["Jet_eta"], event["Jet_phi"], strict=True)):
            links = zip(
                event["JetPFCands_jetIdx"], event["JetPFCands_pFCandsIdx"], event["JetPFCands_btagEtaRel"], strict=True
            )
            parts = [
                {key: event[f"PFCands_{key}"][at] if at >= 0 else math.nan for key in ("pt", "eta", "phi")}
                | {"own": own}
                for owner, at, own in links
                if owner == number
            ]
            yield *jet, parts


def image_by_loop(eta, phi, parts):
    total, count = np.zeros((5, 4)), np.zeros((5, 4))
    for part in parts:
        x, y = part["eta"] - eta, math.remainder(part["phi"] - phi, math.tau)
        if abs(x) <= 0.4 and abs(y) <= 0.3 and part["pt"] > 0.7:
            pixel = min(int((x + 0.4) / 0.8 * 5), 4), min(int((y + 0.3) / 0.6 * 4), 3)
            total[pixel] += part["pt"]
            count[pixel] += 1
    return np.stack([total, total / np.maximum(count, 1), count], axis=-1)


def made_up_events(path):
    """Jets on the seam of phi, links in no order, links to nothing, and events without jets."""
    rng, events = np.random.default_rng(0), []
    for _ in range(40):
        count, links = rng.integers(0, 4), rng.integers(0, 15)
        phi = rng.uniform(-0.4, 0.4, count + 9)
        phi = np.where(phi > 0, phi - np.pi, phi + np.pi)
        jet = {"pt": rng.uniform(10, 50, count), "eta": rng.normal(0, 0.1, count), "phi": phi[:count]}
        candidates = {"pt": rng.exponential(3, 9), "eta": rng.normal(0, 0.3, 9), "phi": phi[count:]}
        table = {
            "jetIdx": rng.integers(-1, 4, links),
            "pFCandsIdx": rng.integers(-1, 9, links),
            "btagEtaRel": rng.random(links),
        }
        named = {"Jet": jet, "PFCands": candidates, "JetPFCands": table}
        events.append({f"{name}_{key}": values.tolist() for name, own in named.items() for key, values in own.items()})
    return write_root(path, {name: [event[name] for event in events] for name in events[0]}, "Events", basket=7)


@pytest.fixture(params=["pfnano", "made up"])
def events(request, tmp_path):
    real = request.param == "pfnano"
    path = request.getfixturevalue("data") / "nanoaod/pfnano.root" if real else made_up_events(tmp_path / "e.root")
    names = ["Jet_[pe][th]*", "Jet_pt", "PFCands_[pe][th]*", "JetPFCands_*"]
    with uproot.open(path) as file:
        return path, [jet for jet in jets_by_loop(file["Events"].arrays(filter_name=names).to_list()) if jet[0] > 17]


def test_constituents_equal_a_loop(events, tmp_path):
    path, expected = events
    spec = {
        "columns": ["part_pt", "share", "part_btagEtaRel"],
        "normalize": "none",
        "sort_by": "-part_pt",
        "length": 12,
    }
    pipeline = {
        "source": SOURCE,
        "select": "Jet_pt > 17",
        "define": {"share": "part_pt / Jet_pt"},
        "inputs": {"part": spec},
    }
    batch = convert(pipeline, path, tmp_path / "s.zarr").to_numpy()
    assert len(batch["part"]) == len(expected) > 30
    for values, mask, (pt, _, _, parts) in zip(batch["part"], batch["part_mask"], expected, strict=True):
        parts = sorted(parts, key=lambda part: math.inf if math.isnan(part["pt"]) else -part["pt"])[:12]
        lines = [[part["pt"], part["pt"] / pt, part["own"]] for part in parts] + [[0, 0, 0]] * (12 - len(parts))
        np.testing.assert_allclose(values, np.nan_to_num(lines), rtol=1e-6)
        assert mask.sum() == len(parts)


def test_jet_images_equal_a_loop(events, tmp_path):
    path, expected = events
    columns = [{"name": "part_pt", "reduce": how} for how in ("sum", "mean", "count")]
    spec = {"columns": columns, "grid": GRID, "where": "part_pt > 0.7"}
    inputs = {"raw": spec | {"normalize": "none"}, "scaled": spec | {"layout": "channels_first"}}
    batch = convert({"source": SOURCE, "select": "Jet_pt > 17", "inputs": inputs}, path, tmp_path / "s.zarr").to_numpy()
    images = np.array([image_by_loop(eta, phi, parts) for _, eta, phi, parts in expected])
    assert (images[..., 2].sum() > 15, images[..., 2].max() > 1, sorted(batch)) == (True, True, ["raw", "scaled"])
    np.testing.assert_allclose(batch["raw"], images, rtol=1e-6)
    scaled = (images - images.mean(axis=(0, 1, 2))) / images.std(axis=(0, 1, 2))
    np.testing.assert_allclose(batch["scaled"], np.moveaxis(scaled, -1, 1), atol=1e-5)


def test_an_image_leaves_out_missing_values_and_closes_its_last_pixel(tmp_path):
    columns = {"x": [[-1.0, 0, 1, 1.01, np.nan, 0.5, 0.5]], "v": [[1.0, 2, 4, 8, 16, -999, np.inf]]}
    grid = {"eta": "x", "phi": "0", "pixels": [2, 1], "half_width": 1}
    spec = {"columns": "v", "grid": grid, "missing": -999, "normalize": "none"}
    dc = convert({"inputs": {"image": spec}}, write_root(tmp_path / "a.root", columns), tmp_path / "s.zarr")
    assert dc.to_numpy()["image"].tolist() == [[[[1]], [[6]]]]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"columns": "pt", "grid": {"eta": "eta", "phi": "0", "pixels": 3, "half_width": 1}}, "act on lists"),
        (
            {"columns": "source_file", "grid": {"eta": "part_eta", "phi": "0", "pixels": 3, "half_width": 1}},
            "not of text",
        ),
        ({"columns": "part_pt", "grid": {"eta": "0", "phi": "0", "pixels": 5000, "half_width": 1}}, "at most"),
        ({"columns": "part_pt", "reduce": "mean"}, "`grid`"),
    ],
)
def test_an_image_that_cannot_be_made_is_refused(tmp_path, spec, words):
    with pytest.raises(DcdaskError, match=words):
        convert({"inputs": {"image": spec}}, jet_files(tmp_path, [5]), tmp_path / "s.zarr")


def test_layouts_of_one_list(tmp_path):
    spec = {"columns": ["part_pt", "part_eta"], "length": 3, "normalize": "none", "pad": -1}
    inputs = {layout: spec | {"layout": layout} for layout in ("channels_last", "channels_first", "flat")}
    inputs["single"] = spec | {"columns": "part_pt", "layout": "squeezed", "mask": False}
    inputs["listed"] = spec | {"columns": "pt", "as_list": True}
    dc, table = convert({"inputs": inputs}, jet_files(tmp_path, [30]), tmp_path / "s.zarr"), jets(30)
    padded = np.stack(
        [ak.fill_none(ak.pad_none(table[name], 3, clip=True), -1).to_numpy() for name in spec["columns"]], axis=-1
    )
    expected = {
        "channels_last": padded,
        "channels_first": padded.transpose(0, 2, 1),
        "flat": padded.reshape(30, 6),
        "single": padded[..., 0],
        "listed": np.array([[[pt], [-1], [-1]] for pt in table["pt"]]),
    }
    batch = next(iter(dc.batches(30, shuffle=False)))
    for key, values in expected.items():
        np.testing.assert_array_equal(batch[key], values)
    assert {key: values.shape[1:] for key, values in batch.items()} == dc.shapes
    assert ("flat_mask" in batch, "single_mask" in batch) == (True, False)
