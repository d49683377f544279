"""HDF5, .npy and .npz, and data in memory."""

import awkward as ak
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from formats.samples import noise, raw, write
from helpers import convert

from dcdask import DataError, UsageError, transforms
from dcdask.sources import memory


def test_hdf5_plain_structured_and_ragged_data_sets(tmp_path):
    jets = np.array([(1.5, 7, b"b"), (2.5, 8, b"c")], [("pt", ">f4"), ("n", "i2"), ("kind", "S3")])
    tracks = np.array([[(1, True), (2, False)], [(3, True), (4, True)]], [("d0", "f4"), ("valid", "?")])
    with h5py.File(path := tmp_path / "t.h5", "w") as file:
        file["jets"], file["tracks"], file["version"], file["scale"] = jets, tracks, 3, [1.0]
        file.create_dataset("raw/grid", data=np.arange(24.0).reshape(2, 3, 4), compression="gzip")
        file["name"] = ["é", "b"]
        file.create_dataset("hits", (2,), h5py.vlen_dtype("i4"))[:] = [np.arange(3), np.arange(1)]
    names = ["jets.pt", "jets.kind", "raw.grid", "name", "hits", "good"]
    assert raw(path, tmp_path / "s", names, sections={"define": {"good": "sum(tracks.d0 * tracks.valid)"}}) == {
        "jets.pt": [1.5, 2.5],
        "jets.kind": ["b", "c"],
        "raw.grid": np.arange(24.0).reshape(2, 3, 4).tolist(),
        "name": ["é", "b"],
        "hits": [[0, 1, 2], [0]],
        "good": [1, 7],
    }


def test_hdf5_groups_of_different_lengths_need_a_choice(tmp_path):
    with h5py.File(path := tmp_path / "t.hdf5", "w") as file:
        file["train/x"], file["test/x"] = np.arange(5), np.arange(2)
    with pytest.raises(DataError, match="'test.x' has 2 rows, and 'train.x' has 5.*source.group"):
        raw(path, tmp_path / "s", ["test.x"])
    with pytest.raises(DataError, match="no group 'tets'. Did you mean 'test'"):
        raw(path, tmp_path / "s", ["x"], {"group": "tets"})
    assert raw(path, tmp_path / "s", ["x"], {"group": "/test"}) == {"x": [0, 1]}


def test_hdf5_reads_no_other_file(tmp_path):
    secret = write(tmp_path / "secret", b"12345678")
    with h5py.File(path := tmp_path / "t.h5", "w") as file:
        file.create_dataset("x", (8,), "u1", external=[(str(secret), 0, 8)])
    with pytest.raises(DataError, match="lie in other files"):
        raw(path, tmp_path / "s", ["x"])
    with pytest.raises(DataError, match="not an HDF5 file"):
        raw(write(path, "text" * 500), tmp_path / "s", ["x"])


def clusters(folder, sizes):
    """Pixel (0, 0) of each image holds its number."""
    first = 0
    for number, size in enumerate(sizes):
        ids, images = np.arange(first, first + size), noise(number, (size, 4, 5, 3))
        images[:, 0, 0, 0], first = ids, first + size
        sidecar = pd.DataFrame({"image_id": [f"{n:06d}.jpg" for n in ids], "Young": ids % 2 * 2 - 1, "Bald": -ids})
        write(folder / f"images-{number:03d}.csv", sidecar[sidecar.columns[:: (-1) ** number]].to_csv(index=False))
        np.save(folder / f"images-{number:03d}.npy", images)
    return folder


def test_clusters_keep_their_attributes_and_shuffle_within_and_across(tmp_path):
    folder = clusters(tmp_path / "in", [30, 30, 7])
    dc = convert("clusters", folder, tmp_path / "s", set=["inputs.image.normalize=none"])
    loader = dc.batches(16, shuffle=True, metadata="image_id")
    batches = list(loader)
    ids = np.concatenate([batch["image"][:, 0, 0, 0] for batch in batches]).astype(int)
    assert [len(batch["image"]) for batch in batches] == [16, 16, 16, 16, 3]
    assert sorted(ids) == list(range(67))
    assert list(ids[ids < 30]) != list(range(30))
    attributes = np.concatenate([batch["attributes"] for batch in batches])
    np.testing.assert_array_equal(attributes, np.column_stack([-ids, ids % 2 * 2 - 1]))
    assert [name for batch in batches for name in batch["image_id"]] == [f"{n:06d}.jpg" for n in ids]
    x, y = next(iter(dc.sample(frac=0.5).batches(4, shuffle=False, transform=transforms.xx("image"))))
    assert x.shape == (4, 4, 5, 3)
    np.testing.assert_array_equal(x, y)


def test_a_glob_that_matches_sidecars_too_lists_each_cluster_once(tmp_path):
    folder = clusters(tmp_path / "in", [3, 2])
    assert (
        raw(folder / "*", tmp_path / "a", ["Bald"])
        == raw(folder, tmp_path / "b", ["Bald"])
        == {"Bald": [0, -1, -2, -3, -4]}
    )


def test_a_sidecar_of_another_length_is_refused(tmp_path):
    folder = clusters(tmp_path / "in", [3])
    write(folder / "images-000.csv", "image_id,Bald\na,1\nb,1\n")
    with pytest.raises(DataError, match=r"images-000.npy: it has 3 rows, and \S+images-000.csv has 2"):
        convert("clusters", folder, tmp_path / "s")
    write(folder / "images-000.csv", "image_id,Bald\na,1\nb,x\nc,1\n")
    with pytest.raises(DataError, match=r"sidecar \S+images-000.csv, line 3 has 'x'"):
        convert("clusters", folder, tmp_path / "s")


def test_a_changed_sidecar_redoes_its_cluster_alone(tmp_path):
    folder = clusters(tmp_path / "in", [2, 2])
    convert("clusters", folder, tmp_path / "s")
    assert convert("clusters", folder, tmp_path / "s").run.tasks_run == 0
    write(folder / "images-001.csv", "image_id,Bald,Young\na,8,1\nb,9,1\n")
    dc = convert("clusters", folder, tmp_path / "s")
    assert (dc.run.tasks_run, dc.to_numpy()["attributes"][:, 0].tolist()) == (1, [0, -1, 8, 9])


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_arrays_of_any_layout_keep_their_values(tmp_path, small_blocks, save, order):
    values = np.asarray(np.arange(3600).reshape(300, 4, 3), ">i4", order)
    path = tmp_path / ("a.npy" if save is np.save else "a.npz")
    save(path, values) if save is np.save else save(path, data=values, other=np.arange(3))
    assert raw(path, tmp_path / "s", ["data"])["data"] == values.tolist()


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_pickled_and_truncated_arrays_are_refused(tmp_path):
    np.save(path := tmp_path / "a.npy", np.array([Trap(tmp_path / "ran")]), allow_pickle=True)
    with pytest.raises(DataError, match="pickled Python objects"):
        raw(path, tmp_path / "s", ["data"])
    assert not (tmp_path / "ran").exists()
    np.save(path, np.arange(100))
    with pytest.raises(DataError, match="truncated"):
        raw(write(path, path.read_bytes()[:-1]), tmp_path / "s", ["data"])


def test_a_dataframe_converts_whatever_its_column_types(tmp_path):
    frame = pd.DataFrame(
        {
            "x": [1.5, 2.5],
            "n": pd.array([1, None], "Int64"),
            "kind": pd.Categorical(["b", "a"]),
            "hits": [[1, 2], []],
            "grid": [np.ones((2, 2)), np.zeros((2, 2))],
            "when": pd.to_datetime(["1970-01-01 00:01", "1970-01-02 00:00"]),
            "mixed": [1, "a"],
        },
        index=pd.Index(["p", "q"], name="key"),
    )
    found = raw(frame, tmp_path / "s", ["key", "x", "n", "kind", "hits", "grid", "when"])
    np.testing.assert_array_equal(found.pop("n"), [1, np.nan])
    assert found == {
        "key": ["p", "q"],
        "x": [1.5, 2.5],
        "kind": ["b", "a"],
        "hits": [[1, 2], []],
        "grid": [[[1, 1], [1, 1]], [[0, 0], [0, 0]]],
        "when": [60, 86400],
    }
    with pytest.raises(DataError, match="'mixed' is not one kind of value"):
        raw(frame, tmp_path / "t", ["mixed"])


@pytest.mark.parametrize(
    "data",
    [
        {"x": np.arange(3)},
        {"x": [0, 1, 2]},
        np.array([(0,), (1,), (2,)], [("x", "i4")]),
        ak.Array({"x": [0, 1, 2]}),
        pa.table({"x": [0, 1, 2]}),
        [pd.DataFrame({"x": [0, 1]}), pd.DataFrame({"x": [2]})],
    ],
)
def test_arrays_in_memory_convert(tmp_path, data):
    assert raw(data, tmp_path / "s", ["x"]) == {"x": [0, 1, 2]}


def test_arrays_of_unequal_lengths_are_refused(tmp_path):
    with pytest.raises(UsageError, match="'x' has 3 rows, and 'y' has 2"):
        raw({"x": np.arange(3), "y": np.arange(2)}, tmp_path / "s", ["x"])


def test_data_in_memory_is_known_by_its_content(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "PIECE_BYTES", 300)
    pipeline, store = {"inputs": {"x": "data"}}, tmp_path / "s"
    dc = convert(pipeline, np.zeros(100), store)
    assert (dc.run.tasks_run, dc.metadata()["source_entry"].tolist()) == (3, list(range(100)))
    assert not convert(pipeline, np.zeros(100), store).run.published
    with pytest.raises(UsageError, match="--append"):
        convert(pipeline, np.ones(5), store)
    assert len(convert(pipeline, np.ones(5), store, append=True)) == 105
    with pytest.raises(DataError, match="given in memory"):
        convert(pipeline | {"select": "data < 9"}, np.ones(5), store, append=True)


def test_dask_collections_convert_a_partition_at_a_time(tmp_path):
    import dask.array as da
    import dask.dataframe as dd

    frame = dd.from_pandas(pd.DataFrame({"x": np.arange(9), "kind": list("abc") * 3}), npartitions=3)
    pipeline = {"inputs": {"x": {"columns": "x", "dtype": "int64"}}, "labels": {"column": "kind"}}
    dc = convert(pipeline, frame[frame.x > 0], tmp_path / "s")
    assert (dc.run.tasks_run, dc.to_numpy()["x"].ravel().tolist()) == (3, list(range(1, 9)))
    assert not convert(pipeline, frame[frame.x > 0], tmp_path / "s").run.published
    arrays = {"x": da.arange(10, chunks=4), "y": np.arange(10) * 2}
    assert raw(arrays, tmp_path / "t", ["x", "y"]) == {"x": list(range(10)), "y": list(range(0, 20, 2))}


@pytest.mark.slow
def test_frames_convert_on_a_cluster(tmp_path, client):
    import dask.dataframe as dd

    frame = pd.DataFrame({"x": np.arange(9)})
    for name, data in {"pandas": frame, "dask": client.persist(dd.from_pandas(frame, npartitions=3))}.items():
        assert raw(data, tmp_path / name, ["x"], client=client, workers=None) == {"x": list(range(9))}


def test_sidecars_with_other_attributes_are_refused(tmp_path):
    folder = clusters(tmp_path / "in", [2, 2])
    write(folder / "images-001.csv", "image_id,bald,Young\na,8,1\nb,9,1\n")
    with pytest.raises(DataError, match=r"images-000.npy and \S+images-001.npy .* 'attributes'"):
        convert("clusters", folder, tmp_path / "s")
