"""Means, spreads and percentiles against NumPy's."""

import json

import awkward as ak
import numpy as np
import pytest
import uproot
from helpers import PIPELINE, convert, jet_files, jets, write_root

from dcdask.errors import DcdaskWarning

SHAPES = {
    "normal": lambda rng, n: rng.normal(3, 2, n).astype("f4"),
    "far from zero": lambda rng, n: 1e9 + rng.normal(0, 1e-3, n),
    "heavy tails": lambda rng, n: rng.standard_cauchy(n) ** 5,
    "narrow peak": lambda rng, n: np.where(rng.random(n) < 0.9, rng.normal(1, 1e-7, n), rng.normal(0, 1e6, n)),
    "many decades": lambda rng, n: 10 ** rng.uniform(-30, 30, n),
    "few values": lambda rng, n: rng.integers(0, 3, n).astype("u1"),
    "mostly zero": lambda rng, n: (rng.random(n) < 0.05).astype("f4"),
    "constant": lambda rng, n: np.full(n, 0.1, "f4"),
    "truth values": lambda rng, n: rng.random(n) < 0.4,
}


@pytest.mark.parametrize("sizes", [[1], [2, 1], [301, 7, 150]])
def test_standard_and_robust_are_numpys(tmp_path, small_blocks, sizes):
    rng = np.random.default_rng(0)
    tables = [{name: make(rng, size) for name, make in SHAPES.items()} for size in sizes]
    files = [write_root(tmp_path / f"{n}.root", table) for n, table in enumerate(tables)]
    inputs = {
        method: {"columns": list(SHAPES), "normalize": method, "dtype": "f8"} for method in ("standard", "robust")
    }
    dc = convert({"inputs": inputs}, files, tmp_path / "s.zarr")
    batch = dc.to_numpy()
    for place, name in enumerate(SHAPES):
        x = np.concatenate([table[name] for table in tables]).astype(float)
        low, median, high = np.percentile(x, [16, 50, 84])
        std = x.std() if np.ptp(x) else 0
        expected = {
            "standard": (x - x.mean()) / (std or 1),
            "robust": (x - median) / (max(median - low, high - median) or 1),
        }
        for method, values in expected.items():
            near = {"rtol": 1e-3, "atol": 1e-3} if name == "far from zero" else {"rtol": 1e-6, "atol": 1e-9}
            np.testing.assert_allclose(batch[method][:, place], values, err_msg=f"{method} {name}", **near)
        line = dc.stats.loc["standard", name]
        assert (line["count"], line["min"], line["max"], line["missing"]) == (len(x), x.min(), x.max(), 0)


@pytest.mark.parametrize("method", ["standard", "robust"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_missing_values_stay_out_of_statistics_and_become_zero(tmp_path, method, dtype):
    x = np.array([1, np.nan, 2, np.inf, -999, 6, -np.inf, -9.9, 11], dtype)
    present = np.array([1, 0, 1, 0, 0, 1, 0, 0, 1], bool)
    file = write_root(tmp_path / "a.root", {"x": x, "n": np.where(present, 3, -1).astype("i1")})
    pipeline = {
        "inputs": {"x": {"columns": "x", "missing": [-999, -9.9], "normalize": method, "clip": [0.1, 1]}},
        "targets": {"y": {"value": "x", "missing": [-999, -9.9]}, "n": {"value": "n", "missing": [-1, -999]}},
    }
    dc = convert(pipeline, file, tmp_path / "s.zarr")
    batch, good = dc.to_numpy(), x[present].astype(float)
    low, median, high = np.percentile(good, [16, 50, 84])
    center, spread = (good.mean(), good.std()) if method == "standard" else (median, max(median - low, high - median))
    np.testing.assert_allclose(
        batch["x"][:, 0], np.where(present, np.clip((x - center) / spread, 0.1, 1), 0), rtol=1e-6
    )
    np.testing.assert_array_equal(batch["y"], np.where(present, x, np.nan))
    np.testing.assert_array_equal(batch["n"], np.where(present, 3, np.nan))
    assert dc.stats.loc["x", "x"][["count", "missing"]].tolist() == [4, 5]


def test_a_column_without_values_is_named_and_delivered_as_zero(tmp_path):
    file = write_root(tmp_path / "a.root", {"x": np.full(3, np.nan)})
    with pytest.warns(DcdaskWarning, match="has a value for a.x"):
        dc = convert({"inputs": {"a": {"columns": "x", "normalize": "robust"}}}, file, tmp_path / "s.zarr")
    assert dc.to_numpy()["a"].tolist() == [[0]] * 3


def test_statistics_of_lists_follow_where_and_count_a_repeated_value_for_each_element(tmp_path):
    spec = {"columns": ["part_eta", "pt"], "where": "part_pt > 3", "length": 1, "normalize": "robust"}
    dc = convert({"inputs": {"part": spec}}, jet_files(tmp_path, [400]), tmp_path / "s.zarr")
    table = jets(400)
    kept = table["part_eta"][table["part_pt"] > 3]
    for name, values in {"part_eta": ak.flatten(kept), "pt": np.repeat(table["pt"], ak.num(kept))}.items():
        x = np.asarray(values, float)
        got = dc.stats.loc["part", name][["count", "mean", "std", "median"]]
        np.testing.assert_allclose(got, [len(x), x.mean(), x.std(), np.median(x)], rtol=1e-9)


def test_an_array_is_normalised_for_each_channel(tmp_path):
    x = np.random.default_rng(0).normal([0, 10, -5], [1, 2, 3], (50, 4, 3))
    dc = convert({"inputs": {"x": "x"}}, write_root(tmp_path / "a.root", {"x": x}), tmp_path / "s.zarr")
    np.testing.assert_allclose(dc.to_numpy()["x"], (x - x.mean(axis=(0, 1))) / x.std(axis=(0, 1)), atol=1e-6)


def test_new_sentinels_and_a_new_method_give_what_a_fresh_store_has(tmp_path):
    files = jet_files(tmp_path, [100, 60])
    pipeline = PIPELINE | {"inputs": {"jet": {"columns": ["kind", "pt"]}}}
    changes = ["inputs.jet.missing=[2]", "inputs.jet.normalize=robust"]
    convert(pipeline, files, tmp_path / "old.zarr")
    old, fresh = (convert(pipeline, files, tmp_path / name, set=changes) for name in ("old.zarr", "fresh.zarr"))
    assert (old.run.tasks_run, old.stats.loc["jet", "kind"]["max"]) == (0, 1)
    assert old.stats.equals(fresh.stats)


@pytest.mark.parametrize("pieces", [1, 3])
def test_means_norms_and_weighter_are_deepjetcores(data, tmp_path, pieces):
    expected = json.loads((data.parent / "expected" / "deepjetcore_ttbar.json").read_text())
    files = [data / "deepntuple" / "ntuple_ttbar.root"]
    if pieces > 1:  # by class, which DeepJetCore itself cannot take
        with uproot.open(files[0]) as file:
            table = file["deepntuplizer/tree"].arrays([*expected["mean"], *expected["keep"]], how=dict)
        shares = np.array_split(np.argsort(table["isB"] + 2 * table["isC"]), pieces)
        files = [
            write_root(tmp_path / f"{n}.root", {k: v[at] for k, v in table.items()}) for n, at in enumerate(shares)
        ]
    pipeline = {
        "inputs": {name: {"columns": name} for name in expected["mean"]},
        "labels": {"classes": list(expected["keep"])},
        "weights": {"method": "reference", "reference": "isB", "bins": expected["bins"]},
    }
    dc = convert(pipeline, files, tmp_path / "s.zarr")
    for name, keep in expected["keep"].items():
        np.testing.assert_allclose(dc.weighter.keep[name], keep, atol=1e-8)
    for name, mean in expected["mean"].items():
        line = dc.stats.loc[name, name]
        np.testing.assert_allclose([line["mean"], line["std"] or 1], [mean, expected["norm"][name]], rtol=1e-4)


def test_moments_of_a_long_column_with_runs_of_missing_values(tmp_path):
    x = 1e6 + np.arange(20_000) + np.random.default_rng(0).normal(size=20_000)
    y = np.where(np.arange(20_000) // 5000 % 2, x, np.nan)
    path = write_root(tmp_path / "a.root", {"x": x, "y": y})
    got = convert({"inputs": {"in": ["x", "y"]}}, path, tmp_path / "store").stats[["mean", "std", "min", "max"]]
    expected = [[f(values) for f in (np.nanmean, np.nanstd, np.nanmin, np.nanmax)] for values in (x, y)]
    np.testing.assert_allclose(got, expected, rtol=1e-12)
