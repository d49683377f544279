"""What a task read is freed when it ends, and not when the garbage collector next comes by."""

import gc
import tracemalloc

import awkward as ak
import numpy as np
import pytest
from helpers import convert, write_root


@pytest.mark.parametrize("name", ["a.root", "a.parquet"])
def test_no_array_outlives_a_conversion(tmp_path, name):
    columns = {"x": ak.unflatten(np.zeros(1_000_000), 1000)}
    write_root(tmp_path / "a.root", columns)
    ak.to_parquet(ak.Array(columns), tmp_path / "a.parquet")
    pipeline = {"define": {"y": "x + 1"}, "inputs": {"x": ["x", "y"]}}
    convert(pipeline, tmp_path / name, tmp_path / "warm")
    gc.disable()
    tracemalloc.start()
    try:
        convert(pipeline, tmp_path / name, tmp_path / "store")
        left = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
        gc.enable()
    assert left < 2_000_000
