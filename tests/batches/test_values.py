"""Normalising, clipping and padding, against a plain loop over rows, for random pipelines."""

import subprocess
import sys

import awkward as ak
import numpy as np
import pytest
from helpers import PIPELINE, convert, jet_files, write_root

import dcdask
from dcdask.loader.buffers import Buffers

ROWS = 300


def random_column(rng, name, dtype, counts, channels):
    values = rng.normal(3, 4, (ROWS if counts is None else counts.sum(), *channels))
    values = (values.astype("i8") if dtype == "u1" else values).astype(dtype)
    if values.dtype.kind == "f":
        values[rng.random(values.shape) < 0.1] = rng.choice([np.nan, np.inf, -np.inf])
    spec = {"name": name, "normalize": {"center": rng.normal(), "scale": 0.5}, "pad": int(rng.integers(-2, 1))}
    spec |= {"clip": [-1, 2.5]} if rng.random() < 0.5 else {}
    return values, spec | {"missing": rng.integers(0, 6, rng.integers(3)).tolist()}


def expected_values(values, spec):
    with np.errstate(invalid="ignore"):
        scaled = (values.astype("f8") - spec["normalize"]["center"]) * spec["normalize"]["scale"]
    scaled = np.clip(scaled, *spec.get("clip", [None, None]))
    return np.where(np.isfinite(values) & ~np.isin(values, spec["missing"]), scaled, 0).reshape(len(values), -1)


@pytest.mark.parametrize("seed", range(24))
def test_random_inputs(tmp_path, monkeypatch, seed):
    monkeypatch.setattr("dcdask.store.shards.CHUNK_BYTES", 700)  # so that lists lie across chunks
    monkeypatch.setattr("dcdask.store.shards._READ_BYTES", 2000)
    monkeypatch.setattr("dcdask.view.writing.BLOCK_BYTES", 10_000)
    rng = np.random.default_rng(seed)
    length = (70, 64, 16)[seed % 3]  # whole lines of the cache are written another way
    counts = rng.integers(0, 90, ROWS) * (rng.random(ROWS) < 0.8) if seed % 4 else None
    kinds = [
        (rng.choice(["f4", "f4", "i2", "f8", "u1"]), (3,) * (rng.random() < 0.2)) for _ in range(rng.integers(1, 5))
    ]
    made = [random_column(rng, f"c{n}", dtype, counts, channels) for n, (dtype, channels) in enumerate(kinds)]
    table = {spec["name"]: values if counts is None else ak.unflatten(values, counts) for values, spec in made}
    ak.to_parquet(ak.Array(table), tmp_path / "a.parquet")
    spec = {"columns": [spec for _, spec in made], "dtype": "float64" if seed % 5 == 0 else "float32"}
    expected = np.concatenate([expected_values(*each) for each in made], axis=1)
    if counts is not None:
        spec |= {"length": length, "layout": rng.choice(["channels_first", "channels_last"]).item()}
        pads = [own["pad"] for values, own in made for _ in range(values[0].size)]
        if wrap := seed % 4 == 3:
            spec |= {"pad": "wrap", "columns": [{k: v for k, v in own.items() if k != "pad"} for _, own in made]}
        rows, expected = (
            np.split(expected, np.cumsum(counts)[:-1]),
            np.tile(np.array(pads) * (not wrap), (ROWS, length, 1)).astype("f8"),
        )
        for out, row in zip(expected, rows, strict=True):
            filled = length if wrap and len(row) else min(len(row), length)
            out[:filled] = row[np.arange(filled) % max(len(row), 1)]
        expected = expected.transpose(0, 2, 1) if spec["layout"] == "channels_first" else expected
    dc = convert({"inputs": {"x": spec}}, tmp_path / "a.parquet", tmp_path / "store")
    some = dc.filter("source_entry % 3 > 0").batches(64, shuffle=True, metadata="source_entry", drop_share=0.2)
    for batch in [*dc.batches(64, shuffle=True, metadata="source_entry"), *some, dc.to_numpy(metadata="source_entry")]:
        np.testing.assert_allclose(batch["x"], expected[batch["source_entry"]], rtol=1e-6, atol=1e-7)
        if counts is not None:
            np.testing.assert_array_equal(batch["x_mask"], np.arange(length) < counts[batch["source_entry"], None])


def test_integer_inputs_keep_every_digit_and_are_clipped(tmp_path):
    file = write_root(tmp_path / "a.root", {"wide": np.array([2**60 + 1, -999, 7]), "f": np.array([np.nan, 9, -3])})
    columns = [{"name": "wide", "missing": [-999]}, {"name": "f", "clip": [1, 5]}]
    dc = convert({"inputs": {"x": {"columns": columns, "dtype": "int64"}}}, file, tmp_path / "store")
    assert dc.to_numpy()["x"].tolist() == [[2**60 + 1, 0], [0, 5], [7, 1]]


@pytest.mark.parametrize(("value", "dtype"), [(1e100, "float32"), (1e6, "float16"), (300, "uint8")])
def test_a_value_that_the_dtype_cannot_hold_is_an_error(tmp_path, value, dtype):
    file = write_root(tmp_path / "a.root", {"x": np.array([1, value])})
    pipeline = {"inputs": {"x": {"columns": "x", "normalize": "none", "dtype": dtype}}}
    with pytest.raises(dcdask.DataError, match="'x'"):
        convert(pipeline, file, tmp_path / "store").to_numpy()


@pytest.mark.parametrize("method", ["empty", "packed"])
def test_memory_is_used_again_only_when_no_view_of_it_is_left(method):
    make = getattr(Buffers(), method)
    first = make((300, 1000), "f4")
    first[:] = 1
    views, address = [first[5:, ::2].T, memoryview(first[7])], first.ctypes.data
    del first
    while views:
        for _ in range(20):
            make((300, 1000), "f4")[:] = 2
        assert (np.asarray(views[-1]) == 1).all()
        views.pop()
    held = [make((300, 1000), "f4") for _ in range(20)]
    assert address in [each.ctypes.data for each in held]


@pytest.mark.slow
def test_loading_imports_no_awkward_and_the_users_own_numba_code_still_can(tmp_path):
    convert(PIPELINE, jet_files(tmp_path, [20]), tmp_path / "store")
    code = """
import sys, dcdask
next(iter(dcdask.open("store").batches(4, shuffle=True)))
assert not {"awkward", "uproot", "pandas", "dask", "zarr"} & sys.modules.keys()
import awkward, numba
assert numba.njit(lambda lists: lists[1][0])(awkward.Array([[1], [2, 3]])) == 2
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.parametrize("layout", ["channels_first", "channels_last"])
def test_files_whose_lists_have_unlike_types_or_are_empty_load_together(tmp_path, layout):
    lists = [([[1.5, -9], []], "f4", [[7, 8], []], "i4"), ([[], []], "f4", [[], []], "i4"), ([[3]], "f8", [[4]], "i2")]
    files = [
        write_root(
            tmp_path / f"{n}.root",
            {"x": ak.enforce_type(x, f"var * {np.dtype(a)}"), "y": ak.enforce_type(y, f"var * {np.dtype(b)}")},
        )
        for n, (x, a, y, b) in enumerate(lists)
    ]
    spec = {"columns": ["x", "y"], "normalize": "none", "missing": [-9], "length": 2, "layout": layout}
    (batch,) = convert({"inputs": {"p": spec}}, files, tmp_path / "store").batches(9, shuffle=False)
    expected = np.zeros((5, 2, 2))
    expected[0], expected[4, 0] = [[1.5, 7], [0, 8]], [3, 4]
    np.testing.assert_array_equal(batch["p"], expected.transpose(0, 2, 1) if layout == "channels_first" else expected)
