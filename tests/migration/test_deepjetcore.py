"""DeepJetCore's collections, its standard jobs, what it could do, and what it got wrong."""

import itertools
import os
import pickle

import awkward as ak
import numpy as np
import pytest
import uproot
from helpers import PIPELINE, command, convert, ids, jet_files, jets, write_root

import dcdask
from dcdask import transforms

FINE = ["isB", "isBB", "isGBB", "isLeptonicB", "isLeptonicB_C", "isC", "isCC", "isGCC", "isUD", "isS", "isG"]
WEIGHTED = PIPELINE | {"weights": {"method": "reference", "reference": "a", "bins": {"pt": [30, 50, 80, 300]}}}
# Three lists and the start of a class instance, as Python 2 writes them
PYTHON2 = (
    b"(lp0\nS'a.meta'\np1\naS'b.meta'\np2\na.(lp0\nL400L\naI12\na.(lp0\nS'%s'\np1\naVroot://eos.example//b.root\np2\na."
    b"I412\n.ccopy_reg\n_reconstructor\np0\n(cTrainData_deepCSV\nTrainData_deepCSV\np1\nc__builtin__\nobject\n"
)


def test_a_python_2_collection_gives_a_list_that_converts(tmp_path):
    (file,) = jet_files(tmp_path / "café", [20])
    (tmp_path / "data.dc").write_bytes(PYTHON2 % str(file).encode().replace(b"\xc3\xa9", rb"\xc3\xa9"))
    assert dcdask.import_config(tmp_path / "data.dc").files == [str(file), "root://eos.example//b.root"]
    assert command("import", tmp_path / "data.dc", "-o", tmp_path / "files.txt").status == 0
    assert command("import", tmp_path / "data.dc").out == (tmp_path / "files.txt").read_text()
    (tmp_path / "part.txt").write_text((tmp_path / "files.txt").read_text().splitlines()[0])
    assert len(convert(PIPELINE, tmp_path / "part.txt", tmp_path / "s.zarr")) == 20


class Runs:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def collection(path, *values):
    path.write_bytes(b"".join(pickle.dumps(value, 0) for value in values))
    return path


def test_a_later_collection_has_no_row_counts_and_its_objects_stay_unread(tmp_path):
    path = collection(tmp_path / "c.djcdc", ["a.djctd"] * 3, ["a.root", "/b.root", "a.root"], Runs(tmp_path / "made"))
    imported = dcdask.import_config(path)
    assert imported.files == [str(tmp_path / "a.root"), "/b.root"]
    assert "listed once" in imported.differences[1]
    assert "2 of the 2 files are not found" in imported.differences[2]
    assert not (tmp_path / "made").exists()


def test_a_snapshot_without_a_finished_file_still_names_its_sources(tmp_path):
    assert dcdask.import_config(collection(tmp_path / "snapshot.dc", [], [], ["/a.root"])).files == ["/a.root"]


def test_what_is_no_collection_is_refused_and_runs_nothing(tmp_path):
    runs = Runs(tmp_path / "made")
    for values in [(runs,), (["a"], [1], [runs]), (["a"], [1]), (["a"], [1], ["x.root\ny.root"]), ([], [], []), ()]:
        done = command("import", collection(tmp_path / "c.dc", *values), "-o", tmp_path / "files.txt")
        assert (done.status, "c.dc" in done.err) == (1, True), values
    assert [path.name for path in tmp_path.iterdir()] == ["c.dc"]


@pytest.mark.parametrize(
    ("name", "groups", "shapes"),
    [
        ("deepflavour", [0, 1, 1, 2, 2, 3, 3, 3, 4, 4, 5], [(15,), (25, 16), (25, 6), (4, 12)]),
        ("deepcsv", [0, 1, 1, 0, 0, 2, 2, 2, 3, 3, 3], [(12,), (6, 7), (4, 1), (1, 8)]),
    ],
)
def test_the_standard_jobs(tmp_path, name, groups, shapes):
    rng, rows, pipeline = np.random.default_rng(0), 600, dcdask.load_pipeline(name)
    fine, table = rng.integers(0, 12, rows), {}
    for spec in pipeline.inputs.values():
        counts = rng.integers(0, 8, rows) if spec.length else None
        for column in spec.columns:
            values = rng.normal(size=rows if counts is None else counts.sum()).astype("f4")
            table[column.name] = values if counts is None else ak.unflatten(values, counts)
    table |= {flag: (fine == at).astype("i4") for at, flag in enumerate([*FINE, "isUndefined"])}
    table |= {"jet_pt": rng.uniform(20, 30, rows), "jet_eta": rng.uniform(0, 0.4, rows)}
    dc = convert(name, write_root(tmp_path / "a.root", table, "deepntuplizer/tree"), tmp_path / "s.zarr")
    batch, hard, fine = dc.to_numpy(), (table["jet_pt"] >= 25)[fine < 11] * 1, fine[fine < 11]
    assert [batch[key].shape[1:] for key in pipeline.inputs] == shapes
    np.testing.assert_array_equal(batch["label"], np.take(groups, fine))
    counts = np.histogram2d(fine, hard, [range(12), range(3)])[0]
    keep = (counts[0] / counts) / (counts[0] / counts).max(axis=1, keepdims=True)
    np.testing.assert_allclose(batch["weight"], keep[fine, hard] / keep[fine, hard].mean(), rtol=1e-6)


@pytest.fixture(scope="module")
def dc(tmp_path_factory):
    folder = tmp_path_factory.mktemp("jets")
    return convert(WEIGHTED, jet_files(folder, [150, 100]), folder / "s.zarr")


def test_collections_are_added_split_and_validated_and_lose_a_file(dc, tmp_path):
    more = convert(WEIGHTED, jet_files(tmp_path, [30, 20], first_id=250), tmp_path / "s.zarr")
    assert (dc + more.with_stats(dc)).metadata()["id"].tolist() == list(range(300))
    assert dcdask.validate(more.store, workers=0)
    assert dcdask.remove(more.store, more.files["path"][0]).metadata()["id"].tolist() == list(range(280, 300))


def test_an_endless_generator_of_lists_with_a_drawn_input_and_replaced_truth(dc):
    def all_real(batch, rng):
        return batch | {"label": np.ones_like(batch["label"])}

    steps = [transforms.uniform_input("mass", 100, 200), all_real, transforms.one_hot(dc.classes)]
    loader = dc.batches(
        100, shuffle=True, transform=[*steps, transforms.xyw(["jet", "part", "mass"], ["label"], ["weight"])]
    )
    batches = list(itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), 7))
    assert [len(w) for _, _, (w,) in batches] == [100, 100, 50, 100, 100, 50, 100]
    assert all(np.ptp(x[2]) == 0 and 100 <= x[2].min() <= 200 and y[:, 1].all() for x, (y,), _ in batches)
    assert len({float(x[2][0, 0]) for x, _, _ in batches}) == 7


def test_ragged_rows_are_batched_by_an_element_budget(dc, tmp_path):
    ragged = convert(dc.pipeline, dc.files["path"], tmp_path / "s.zarr", set=["inputs.part.length=null"])
    batches = list(ragged.batches(shuffle=True, max_elements=50, ragged=True, metadata="id"))
    assert max(len(batch["part"]) for batch in batches) <= 50
    assert sorted(ids(batches)) == list(range(250))


def test_predictions_become_friend_trees_with_custom_names(dc, tmp_path):
    dcdask.predict(dc, lambda batch: batch["jet"], tmp_path / "out", names=["first", "second"], workers=0)
    friends = [uproot.open(path) for path in sorted(tmp_path.glob("out/**/*.root"))]
    got = np.concatenate([friend[friend.keys()[0]]["second"].array(library="np") for friend in friends])
    np.testing.assert_array_equal(got, dc.to_numpy()["jet"][:, 1])


def test_the_weighter_has_control_plots(dc):
    pytest.importorskip("matplotlib")
    assert dc.weighter.plot().size >= 2


def test_files_of_one_name_in_two_folders_both_count(tmp_path):
    files = [write_root(tmp_path / folder / "x.root", jets(10, 10 * n)) for n, folder in enumerate("ab")]
    assert convert(PIPELINE, files, tmp_path / "s.zarr").metadata()["id"].tolist() == list(range(20))


@pytest.mark.slow
def test_a_killed_worker_does_not_hang_the_run(tmp_path):
    def fragile(pt, marker=str(tmp_path / "killed")):
        if len(pt) and not os.path.exists(marker):
            os.mkdir(marker)
            os._exit(1)
        return pt

    dcdask.register(fragile)
    pipeline = PIPELINE | {"select": "fragile(pt) > 0"}
    assert len(convert(pipeline, jet_files(tmp_path, [3] * 5), tmp_path / "s.zarr", workers=1)) == 15
    assert (tmp_path / "killed").exists()


def test_means_come_from_the_whole_list_and_a_class_may_be_absent_from_a_file(tmp_path):
    dc = convert(WEIGHTED, jet_files(tmp_path, [100] * 3, kinds=[0, 1, 2]), tmp_path / "s.zarr")
    assert dc.stats.loc["jet", "pt"]["mean"] == pytest.approx(dc.metadata()["pt"].to_numpy(float).mean())
    assert (dc.to_numpy()["weight"] > 0).all()


def test_underflow_counts_in_the_first_bin(dc):
    rows = dc.metadata()
    assert (rows["pt"] < 30).any()
    assert (
        dc.weighter.counts["a"].tolist() == np.histogram(rows["pt"][rows["label"] == 0], [0, 50, 80, 1e9])[0].tolist()
    )


def test_padding_is_zero_and_has_a_mask(dc):
    batch, lengths = dc.to_numpy(), ak.num(dc.to_awkward("part_pt")["part_pt"])
    np.testing.assert_array_equal(batch["part_mask"].sum(axis=1), np.minimum(lengths, 4))
    np.testing.assert_array_equal(batch["part"].any(axis=2), batch["part_mask"])


def test_splitting_one_file_gives_disjoint_rows(tmp_path):
    train, val = convert(PIPELINE, jet_files(tmp_path, [200]), tmp_path / "s.zarr").random_split(0.8, by="source_entry")
    assert sorted([*train.metadata()["id"], *val.metadata()["id"]]) == list(range(200))
    assert 20 < len(val) < 60


def test_rows_are_shuffled_across_files(tmp_path):
    dc = convert(PIPELINE, jet_files(tmp_path, [300] * 3, kinds=[0, 1, 2]), tmp_path / "s.zarr")
    batches = list(dc.batches(90, shuffle=True, metadata="id"))
    assert min(np.bincount(batch["label"], minlength=3).min() for batch in batches) > 12
    assert np.mean(np.diff(ids(batches)) == 1) < 0.02


def test_integers_are_not_cast_to_float32(tmp_path):
    pipeline = PIPELINE | {"inputs": {"n": {"columns": "id", "dtype": "int64"}}, "targets": {"y": "id + 1"}}
    batch = convert(pipeline, jet_files(tmp_path, [3], first_id=2**55), tmp_path / "s.zarr").to_numpy(metadata="id")
    assert (
        batch["n"][:, 0].tolist() == batch["id"].tolist() == (batch["y"] - 1).tolist() == [2**55 + n for n in range(3)]
    )
