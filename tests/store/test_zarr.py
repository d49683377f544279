"""A part is plain Zarr v3: other libraries read it, and zarr-python writes the same bytes."""

import json

import awkward as ak
import numpy as np
import pytest
import zarr
from helpers import PIPELINE, convert, jets, write_root
from stores import part_folder

from dcdask.hashing import digest
from dcdask.store import shards
from dcdask.store.storage import storage_at

DTYPES = ["bool", "int8", "uint8", "int16", "uint32", "int64", "uint64", "float16", "float32", "float64"]


def by_zarr(folder, array):
    return zarr.open_group(folder, mode="r")[array][...]


def by_tensorstore(folder, array):
    import tensorstore

    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": f"{folder}/{array}"}}
    return tensorstore.open(spec, read=True).result().read().result()


def by_xarray(folder, array):
    import xarray

    return xarray.open_zarr(folder, consolidated=False, chunks=None)[array].to_numpy()


@pytest.fixture(scope="module")
def part(tmp_path_factory):
    """A part of several chunks with scalars, lists, fixed arrays, text and a list that is always empty."""
    folder, columns = tmp_path_factory.mktemp("part"), jets(9000)
    columns["image"] = np.random.default_rng(0).integers(0, 999, (9000, 3, 2)).astype("i2")
    inputs = {"image": {"columns": ["image"]}, "none": {"columns": ["part_pt"], "where": "part_pt < 0"}}
    pipeline = PIPELINE | {
        "define": {"name": "where(kind == 0, 'b-jet', 'lättä')"},
        "inputs": PIPELINE["inputs"] | inputs,
        "metadata": ["id", "name"],
    }
    return part_folder(convert(pipeline, write_root(folder / "a.root", columns), folder / "s").store, 0), columns


@pytest.mark.parametrize("read", [by_zarr, by_tensorstore, by_xarray])
def test_another_library_reads_the_sources_values(part, read):
    folder, source = part
    places = json.loads((folder / "zarr.json").read_text())["attributes"]["columns"]

    def column(name):
        place = places[name]
        values = read(folder, place["array"])
        values = values[place["index"]] if sum(p["array"] == place["array"] for p in places.values()) > 1 else values
        return (ak.unflatten(values, read(folder, place["counts"])) if place["counts"] else values).tolist()

    for name in ("id", "pt", "eta", "part_pt", "part_eta", "image"):
        assert column(name) == source[name].tolist(), name
    assert column("label") == source["kind"].tolist()
    assert column("none.part_pt") == [[]] * 9000
    assert [bytes(text).decode() for text in column("name")] == np.where(source["kind"], "lättä", "b-jet").tolist()


def test_a_part_opens_through_the_stores_root(part):
    folder, source = part
    root = folder.parents[2]
    assert zarr.open_group(root, mode="r")[f"{folder.relative_to(root)}/label"][...].tolist() == source["kind"].tolist()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("shape", "length"), [((1, 100), 16), ((3, 64), 64), ((2, 21, 3, 2), 8)])
def test_the_packer_writes_the_chunks_that_zarr_python_writes(tmp_path, dtype, shape, length):
    values = np.random.default_rng(1).integers(1, 100, shape).astype(dtype)
    files = shards.pack(list(values), length, ["a", "b", "c", "d"][: len(shape)], {"columns": ["x"] * shape[0]})
    description, (key,) = files.pop("zarr.json")[0], files
    (tmp_path / "zarr.json").write_bytes(description)
    zarr.open_array(tmp_path, mode="r+")[...] = values[0] if shape[0] == 1 else values

    def chunks(shard):
        """zarr-python may order the chunks otherwise within a shard."""
        index = np.frombuffer(shard[-4 - 16 * -(-shape[1] // length) : -4], "<u8").reshape(-1, 2)
        return [shard[start : start + size] for start, size in index], len(shard)

    assert chunks(b"".join(files[key])) == chunks((tmp_path / key).read_bytes())


@pytest.mark.parametrize("shape", [(1, 50), (4, 50, 2)])
def test_every_range_and_choice_of_columns_is_read_back(tmp_path, shape):
    values, storage = np.arange(np.prod(shape), dtype="f4").reshape(shape), storage_at(tmp_path)
    files = shards.pack(list(values), 8, ["a", "b", "c"][: len(shape)], {"columns": ["x"] * shape[0]})
    storage.write({f"array/{key}": pieces for key, pieces in files.items()})
    array = shards.ShardedArray(storage, "array", digest(files["zarr.json"][0]))
    for start in range(51):
        for stop in range(start, 51):
            columns = [[0], [1, 2], [0, 3], [0, 1, 3]][(start + stop) % shape[0]]
            np.testing.assert_array_equal(shards.read([(array, start, stop)], columns), values[columns, start:stop])


def test_noise_is_stored_as_it_is_beside_compressed_chunks_and_zarr_reads_both(tmp_path):
    values = np.concatenate([np.random.default_rng(0).standard_normal(40_000, "f4"), np.ones(40_000, "f4")])
    files, storage = shards.pack([values], 40_000, ["a", "b"], {"columns": ["x"]}), storage_at(tmp_path)
    noise, _, ones, *_ = files["c.0"]
    assert noise[16:] == values[:40_000].tobytes()
    assert len(ones) < 4000
    storage.write({f"array/{key}": pieces for key, pieces in files.items()})
    array = shards.ShardedArray(storage, "array", digest(files["zarr.json"][0]))
    np.testing.assert_array_equal(shards.read([(array, 5, 70_000)], [0])[0], values[5:70_000])
    np.testing.assert_array_equal(zarr.open_array(tmp_path / "array")[...], values)
