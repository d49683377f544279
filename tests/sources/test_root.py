"""ROOT and Parquet files of every layout give the values that uproot and pyarrow read."""

import contextlib
import itertools

import awkward as ak
import numpy as np
import pytest
import uproot
from helpers import PIPELINE, assert_same_batch, convert, jets, write_root

import dcdask
from dcdask.arrays import to_awkward
from dcdask.sources.baskets import NotPlainError, PlainBranch


def stored(path, names, store, **source):
    """The columns as a store gives them back."""
    pipeline = {"source": source, "inputs": {"entry": "source_entry"}, "metadata": list(names)}
    return convert(pipeline, path, store).to_awkward(list(names))


def assert_read(path, tree, names, store):
    got = stored(path, names, store, tree=tree)
    with uproot.open(path) as file:
        for name in names:
            assert got[name].to_list() == file[tree][name].array().to_list(), name


@pytest.mark.parametrize("codec", ["lz4", "lzma", "zlib", "zstd"])
def test_every_codec(data, tmp_path, codec):
    assert_read(data / "compression" / f"uproot-HZZ-{codec}.root", "events", ["Jet_Px", "Jet_ID", "MET_px"], tmp_path)


def test_every_scalar_fixed_array_counted_array_and_string(data, tmp_path):
    path = data / "root_types" / "uproot-sample-6.20.04-zlib.root"
    with uproot.open(path) as file:
        names = file["sample"].keys()
    assert len(names) == 35
    assert_read(path, "sample", names, tmp_path)


def test_vectors_over_several_baskets(data, tmp_path):
    assert_read(data / "root_types" / "tree_with_vector_multiple_baskets.root", "t1", ["b1"], tmp_path)


def test_split_objects(data, tmp_path):
    assert_read(data / "delphes" / "uproot-issue513.root", "Delphes", ["Jet.PT", "Jet.Flavor", "Track.Eta"], tmp_path)


def test_rows_of_a_split_collection(data, tmp_path):
    path = data / "delphes" / "uproot-issue513.root"
    with uproot.open(path) as file:
        expected = ak.flatten(file["Delphes"]["Jet.PT"].array()).to_list()
    assert stored(path, ["Jet.PT"], tmp_path, rows="Jet")["Jet.PT"].to_list() == expected


def test_a_leaf_list(data, tmp_path):
    path = data / "root_types" / "uproot-leaflist.root"
    got = stored(path, ["leaflist.x", "leaflist.y", "leaflist.z"], tmp_path)
    with uproot.open(path) as file:
        expected = file["tree/leaflist"].array()
    assert [got[f"leaflist.{leaf}"].to_list() for leaf in "xyz"] == [expected[leaf].to_list() for leaf in "xyz"]


def test_a_list_of_lists_is_refused_by_name_and_the_other_branches_are_read(data, tmp_path):
    path = data / "root_types" / "uproot-issue-816.root"
    with uproot.open(path) as file:
        tree = next(name for name, kind in file.classnames(cycle=False).items() if kind == "TTree")
        types = file[tree].typenames()
    nested = next(name for name, kind in types.items() if kind.count("vector") == 2)
    with pytest.raises(dcdask.DataError, match=f"uproot-issue-816.root.*'{nested}'.*data model"):
        stored(path, [nested], tmp_path / "a", tree=tree)
    assert_read(path, tree, [name for name, kind in types.items() if kind == "std::vector<float>"][:5], tmp_path / "b")


def test_the_highest_cycle_is_read(data, tmp_path):
    assert (
        len(convert({"inputs": {"x": "source_entry"}}, data / "root_layout" / "tree_cycles_hist.root", tmp_path)) == 6
    )


def test_several_trees_are_listed_and_one_in_a_folder_can_be_named(data, tmp_path):
    path = data / "root_layout" / "uproot-nesteddirs.root"
    with pytest.raises(dcdask.DataError, match="one/two/tree.*one/tree.*source.tree"):
        stored(path, [], tmp_path / "a")
    assert_read(path, "one/two/tree", ["Int32", "Str", "SliceFloat64", "ArrayInt32"], tmp_path / "b")


def test_an_rntuple_of_many_clusters_read_in_small_ranges(data, tmp_path, monkeypatch):
    path = data / "rntuple" / "test_multiple_cluster_groups_rntuple_v1-0-0-0.root"
    monkeypatch.setattr("dcdask.conversion.survey._entry_bytes", lambda *_: (64_000_000 / 37, 300_000))
    assert_read(path, "ntuple", ["one", "int_vector"], tmp_path)
    assert dcdask.open(tmp_path).files.parts.sum() >= 12
    assert len(dcdask.open(tmp_path)) == 1000


def test_only_the_branches_in_use_are_read(tmp_path):
    path = write_root(tmp_path / "a.root", jets(2000) | {"unused": np.arange(2000.0)})
    with uproot.open(path) as file:
        at = int(file["tree/unused"].member("fBasketSeek")[0]) + 100
    content = path.read_bytes()
    path.write_bytes(content[:at] + bytes(300) + content[at + 300 :])
    assert len(convert(PIPELINE, path, tmp_path / "a")) == 2000
    with pytest.raises(dcdask.DataError, match="'unused' cannot be read"):
        stored(path, ["unused"], tmp_path / "b")


@pytest.mark.parametrize("group_rows", [33, 1000])
def test_parquet_row_groups_and_rntuples_give_the_rows_of_a_tree(tmp_path, small_blocks, group_rows):
    columns = jets(400)
    ak.to_parquet(ak.Array(columns), tmp_path / "a.parquet", row_group_size=group_rows)
    with uproot.recreate(tmp_path / "ntuple.root") as file:
        file.mkrntuple("tree", ak.Array(columns))
    expected = convert(PIPELINE, write_root(tmp_path / "a.root", columns), tmp_path / "tree").to_numpy(metadata="id")
    for name in "a.parquet", "ntuple.root":
        got = convert(PIPELINE, tmp_path / name, tmp_path / f"{name}.zarr").to_numpy(metadata="id")
        assert_same_batch(got, expected, atol=1e-6)


def test_parquet_structs_and_nulls(tmp_path):
    rows = [{"Jet": [{"pt": 1.0}, {"pt": None}], "n": None, "s": "é"}, {"Jet": None, "n": 3, "s": None}]
    ak.to_parquet(ak.Array(rows), tmp_path / "a.parquet")
    got = stored(tmp_path / "a.parquet", ["Jet.pt", "n", "s"], tmp_path / "store")
    assert str(got.to_list()) == "[{'Jet.pt': [1.0, nan], 'n': nan, 's': 'é'}, {'Jet.pt': [], 'n': 3.0, 's': ''}]"


@pytest.mark.parametrize(
    "name",
    [
        "compression/uproot-HZZ-zlib.root",
        "delphes/uproot-issue513.root",
        "nanoaod/nano_tt_v12.root",
        "root_types/uproot-issue-816.root",
        "root_types/uproot-sample-6.20.04-zlib.root",
        "root_types/tree_with_vector_multiple_baskets.root",
    ],
)
def test_ranges_read_straight_from_baskets_are_those_of_uproot(data, name):
    rng, compared = np.random.default_rng(0), 0
    with (data / name).open("rb") as raw, uproot.open(data / name) as file:
        tree = next(file[key] for key, kind in file.classnames().items() if kind == "TTree")
        branches = [b for b in tree.values() if "fBits" not in b.name]  # uproot cannot read those
        for branch in branches[:: len(branches) // 100 + 1]:
            edges = sorted([0, *rng.integers(0, tree.num_entries, 3).tolist(), tree.num_entries])
            with contextlib.suppress(NotPlainError):
                plain, whole = PlainBranch(branch, raw), branch.array()
                for start, stop in itertools.pairwise(edges):
                    got = to_awkward(plain.read(start, stop))
                    assert ak.array_equal(got, whole[start:stop], equal_nan=True, check_parameters=False), branch.name
                    compared += 1
    assert compared
