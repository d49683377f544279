"""The reader in docs/format.md, on every kind of column and of store that dcdask writes today."""

import awkward as ak
import numpy as np
import pyarrow.parquet
import pytest
from helpers import PIPELINE, convert, jet_files, jets
from PIL import Image

import dcdask
from dcdask.arrays import to_awkward

NUMBERS = ["bool", *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)), "f2", "f4", "f8"]
WORDS = np.array(["", "é", "a\0b", '"], ["', "größer"], object)


def values(rng, dtype, *shape):
    """Any bit pattern: the extremes of integers, and NaN among floats."""
    count = int(np.prod(shape))
    bits = rng.random(count) < 0.5 if dtype == "bool" else np.frombuffer(rng.bytes(8 * count), dtype)[:count]
    return np.where(np.isnan(bits), np.nan, bits).reshape(shape) if bits.dtype.kind == "f" else bits.reshape(shape)


def columns_of_every_kind(rows):
    rng = np.random.default_rng(0)
    counts, others = rng.integers(0, 4, (2, rows))
    columns = {dtype: values(rng, dtype, rows) for dtype in NUMBERS}
    columns |= {f"list {dtype}": ak.unflatten(values(rng, dtype, counts.sum()), counts) for dtype in NUMBERS}
    return columns | {
        "second f4": values(rng, "f4", rows),
        "second list f4": ak.unflatten(values(rng, "f4", counts.sum()), counts),
        "shorter list": ak.unflatten(values(rng, "f4", others.sum()), others),
        "empty list": ak.unflatten(np.empty(0, "i4"), np.zeros(rows, int)),
        "image": values(rng, "uint8", rows, 8, 8, 3),
        "second image": values(rng, "uint8", rows, 8, 8, 3),
        "vector": values(rng, "f8", rows, 1),
        "boxes": ak.unflatten(values(rng, "f4", counts.sum(), 4), counts),
        "text": ak.Array(rng.choice(WORDS, rows).tolist()),
        "texts": ak.unflatten(ak.Array(rng.choice(WORDS, counts.sum()).tolist()), counts),
        "../odd/name": np.arange(rows),
    }


def assert_column(rows, name, expected):
    """`repr` tells True from 1, and holds NaN equal."""
    found = [row[name].tolist() if isinstance(row[name], np.ndarray | np.generic) else row[name] for row in rows]
    assert (name, repr(found) == repr(expected.to_list())) == (name, True)


def assert_reads_what_dcdask_does(reader, dc):
    for split in dc.splits:
        rows, view = list(reader.read_rows(dc.store, split)), dc[split].view
        for name, column in view.read(view.fields.keys() - {"split"}).items():
            assert_column(rows, name, to_awkward(column))


def test_every_kind_of_column_has_the_sources_values(reader, tmp_path):
    columns = columns_of_every_kind(1500)
    dc = convert({"inputs": {"n": "source_entry"}, "metadata": list(columns)}, columns, tmp_path / "store")
    rows = list(reader.read_rows(dc.store, "train"))
    for name, expected in columns.items():
        assert_column(rows, name, ak.Array(expected))
    descriptions = [path.read_text() for path in tmp_path.glob("store/parts/*/*/*/zarr.json")]
    assert max(len(reader.json.loads(text)["attributes"]["chunk_crc32c"]) for text in descriptions) > 1


def test_files_of_other_number_types_and_classes_and_without_rows(reader, tmp_path):
    tables = [{"x": np.array([1, 2], "u1"), "y": ["b", "c"]}, {"x": [0.0], "y": ["b"]}, {"x": [-0.5], "y": ["a"]}]
    for number, table in enumerate(tables):
        pyarrow.parquet.write_table(pyarrow.table(table), tmp_path / f"{number}.parquet")
    pipeline = {"select": "x != 0", "inputs": {"x": "x"}, "labels": {"column": "y"}}
    dc = convert(pipeline, tmp_path / "*.parquet", tmp_path / "store")
    assert [(row["x"], row["label"]) for row in reader.read_rows(dc.store, "train")] == [(1, 1), (2, 2), (-0.5, 0)]
    assert_reads_what_dcdask_does(reader, dc)


def test_small_files_packed_into_one_part(reader, tmp_path):
    for number in range(30):
        (folder := tmp_path / "in" / "ab"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), (number, 0, 0)).save(folder / f"{number}.png")
    assert_reads_what_dcdask_does(reader, convert("images", tmp_path / "in", tmp_path / "store"))


@pytest.mark.parametrize("order", ["sequential", "random"])
def test_saved_views(reader, tmp_path, small_blocks, order):
    grid = {"eta": "part_eta", "phi": "part_eta", "pixels": 3, "half_width": 1}
    pipeline = PIPELINE | {
        "inputs": PIPELINE["inputs"] | {"image": {"columns": "part_pt", "grid": grid}},
        "weights": {"method": "flat", "bins": {"pt": [0, 50, 900]}, "value": "pt", "classes": {"all": "True"}},
        "splits": {"by": "id", "fractions": {"train": 0.7, "val": 0.3}},
    }
    a = convert(pipeline, jet_files(tmp_path / "in", [40, 30]), tmp_path / "a")
    b = convert(pipeline, jets(20, 100), tmp_path / "b")
    mixed = dcdask.mix({"a": a, "b": b}, shares={"a": 1, "b": 1}, redraw=True, order=order)
    for dc in a, mixed.segments(2, 1).save(tmp_path / "saved"):
        assert_reads_what_dcdask_does(reader, dc)
