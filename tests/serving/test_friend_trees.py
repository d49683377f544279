"""Friend trees line up with their sources. The expected values are computed from the sources, with uproot."""

import shutil

import awkward as ak
import numpy as np
import pytest
import uproot
from helpers import PIPELINE, convert, jet_files, jets, write_root

import dcdask
from dcdask import DataError, UsageError

RAW = {"jet": {"columns": ["pt", "eta"], "normalize": "none"}}
SPLIT = {"by": "id", "fractions": {"train": 0.6, "test": 0.4}}
CUT = PIPELINE | {"inputs": RAW, "select": "pt > 40", "splits": SPLIT}
PARTICLES = {
    "source": {"rows": "part"},
    "select": "part_pt > 3 and eta > -1",
    "inputs": {"jet": {"columns": ["part_pt", "pt"], "normalize": "none"}},
    "metadata": ["id"],
    "splits": SPLIT,
}


def scores(batch):
    first, second = batch["jet"].T
    return np.column_stack([first, second, first * second])


def friend_of(done, source):
    with uproot.open(done.files[str(source)]) as file:
        return file["predictions"].arrays()


def entries_of(source, tree="tree"):
    with uproot.open(source) as file:
        return file[tree].arrays()


@pytest.mark.parametrize("batch_size", [7, 512])
def test_entries_line_up_under_cuts_and_splits_with_an_empty_file(tmp_path, small_blocks, monkeypatch, batch_size):
    monkeypatch.setattr("dcdask.serving.friends._BASKET", 64)
    files = jet_files(tmp_path, [0, 700, 1, 90])
    dc = convert(CUT, files, tmp_path / "store")
    done = dcdask.predict(dc, scores, tmp_path / "out", batch_size=batch_size)
    assert dc.files.parts.max() > 1
    assert (done.rows, done.columns) == (len(dc), ["prob_a", "prob_b", "prob_c"])
    for path in files:
        source, friend = entries_of(path), friend_of(done, path)
        assert friend.fields == done.columns
        assert friend.prob_a.type.content == ak.types.NumpyType("float32")
        for name, values in ("prob_a", source.pt), ("prob_b", source.eta), ("prob_c", source.pt * source.eta):
            np.testing.assert_array_equal(friend[name], np.where(source.pt > 40, values, np.nan))


def test_rows_outside_the_view_are_nan(tmp_path):
    files = jet_files(tmp_path, [60, 40])
    view = convert(CUT, files, tmp_path / "store")["test"].filter("id < 60")
    done = dcdask.predict(view, scores, tmp_path / "out")
    kept = np.isin(np.arange(60), view.metadata().id)
    assert 0 < kept.sum() < 30
    np.testing.assert_array_equal(friend_of(done, files[0]).prob_a, np.where(kept, entries_of(files[0]).pt, np.nan))
    assert np.isnan(friend_of(done, files[1]).prob_a.to_numpy()).tolist() == [True] * 40


def test_each_entry_gets_a_list_as_long_as_its_collection(tmp_path, small_blocks, monkeypatch):
    monkeypatch.setattr("dcdask.serving.friends._BASKET", 64)
    files = jet_files(tmp_path, [300, 0, 25])
    dc = convert(PARTICLES, files, tmp_path / "store")
    done = dcdask.predict(dc, scores, tmp_path / "out", names=["x", "y", "z"], metadata=["id"])
    for path in files:
        source, friend = entries_of(path), friend_of(done, path)
        passed = (source.part_pt > 3) & (source.eta > -1)
        assert friend.npart.tolist() == ak.num(friend.z).tolist() == ak.num(source.part_pt).tolist()
        expected = ak.where(passed, source.part_pt * source.pt, np.nan)
        np.testing.assert_array_equal(ak.flatten(friend.z), ak.flatten(expected))
        assert friend.id.tolist() == ak.where(passed, source.id, -1).tolist()


@pytest.mark.parametrize("folder", ["nanoaod", "rntuple", "parquet"])
def test_nanoaod_jets_line_up_in_each_format(data, tmp_path, folder):
    files = sorted((data / folder).glob("nano_dy*"))
    pipeline = {
        "source": {"rows": "Jet"},
        "select": "Jet_pt > 30",
        "inputs": {"jet": {"columns": "Jet_eta", "normalize": "none"}},
    }
    done = dcdask.predict(convert(pipeline, files, tmp_path / "store"), lambda batch: batch["jet"], tmp_path / "out")
    *empty, full = sorted((friend_of(done, path) for path in files), key=len)
    with uproot.open(data / "nanoaod" / "nano_dy.root") as file:
        source = file["Events"].arrays(["Jet_pt", "Jet_eta"])
    assert (sum(map(len, empty)), ak.num(full.output).tolist()) == (0, ak.num(source.Jet_pt).tolist())
    expected = ak.where(source.Jet_pt > 30, source.Jet_eta, np.nan)
    np.testing.assert_array_equal(ak.flatten(full.output), ak.flatten(expected))


def test_metadata_keeps_its_type_and_marks_cut_rows(tmp_path):
    columns = jets(40) | {"event": np.arange(40, dtype="u8") + 2**63, "good": np.ones(40, bool)}
    path = write_root(tmp_path / "a.root", columns)
    pipeline = CUT | {"metadata": ["event", "good"], "targets": {"twice": "2 * pt"}, "weights": {"value": "pt"}}
    dc = convert(pipeline, path, tmp_path / "store")
    asked = ["event", "good", "label", "twice", "weight", "split", "source_entry"]
    friend = friend_of(dcdask.predict(dc, scores, tmp_path / "out", metadata=asked), path)
    kept = columns["pt"] > 40
    assert set(friend.fields) == {*asked, "prob_a", "prob_b", "prob_c"}
    assert friend.event.tolist() == [2**63 + n if kept[n] else 2**64 - 1 for n in range(40)]
    assert friend.good.tolist() == kept.tolist()
    assert friend.label.tolist() == np.where(kept, columns["kind"], -1).tolist()
    assert friend.source_entry.tolist() == np.where(kept, np.arange(40), -1).tolist()
    assert [name in ("train", "test") for name in friend.split.tolist()] == kept.tolist()
    np.testing.assert_array_equal(friend.twice, np.where(kept, 2 * columns["pt"], np.nan))
    np.testing.assert_allclose(friend.weight[kept] / columns["pt"][kept], dc.weighter.factor, rtol=1e-6)


def test_equal_file_names_in_different_folders_stay_apart(tmp_path):
    files = [write_root(tmp_path / name / "x.root", jets(9, first)) for name, first in [("a", 0), ("b/c", 9)]]
    pipeline = PIPELINE | {"inputs": RAW}
    done = dcdask.predict(convert(pipeline, files, tmp_path / "store"), scores, tmp_path / "out")
    assert list(done.files.values()) == [str(tmp_path / "out" / place) for place in ("a/x.root", "b/c/x.root")]
    for path in files:
        assert friend_of(done, path).prob_a.tolist() == entries_of(path).pt.tolist()


def test_the_friend_of_another_source_is_not_replaced(tmp_path):
    stores = [
        convert(CUT, write_root(tmp_path / name / "x.root", jets(30, first)), tmp_path / f"{name}.zarr")
        for name, first in [("a", 0), ("b", 30)]
    ]
    dcdask.predict(stores[0], scores, tmp_path / "out")
    before = (tmp_path / "out" / "x.root").read_bytes()
    with pytest.raises(UsageError, match="another source file"):
        dcdask.predict(stores[1], scores, tmp_path / "out")
    assert (tmp_path / "out" / "x.root").read_bytes() == before


def test_a_source_is_never_replaced_by_its_friend(tmp_path):
    (path,) = jet_files(tmp_path, [30])
    before = path.read_bytes()
    with pytest.raises(UsageError, match="not a file of dcdask's predictions"):
        dcdask.predict(convert(CUT, path, tmp_path / "store"), scores, tmp_path)
    assert path.read_bytes() == before


def test_sources_are_needed_only_for_the_lengths_of_lists(tmp_path):
    (path,) = jet_files(tmp_path / "data", [30])
    flat, listed = convert(CUT, path, tmp_path / "flat"), convert(PARTICLES, path, tmp_path / "listed")
    shutil.rmtree(tmp_path / "data")
    assert len(friend_of(dcdask.predict(flat, scores, tmp_path / "one"), path)) == 30
    with pytest.raises(DataError, match="no such file.*number of part"):
        dcdask.predict(listed, scores, tmp_path / "two")
    write_root(path, jets(30, seed=1))
    with pytest.raises(DataError, match="has changed"):
        dcdask.predict(listed, scores, tmp_path / "two")
    assert not (tmp_path / "two").exists()


def test_collision_data_keeps_the_class_names(tmp_path):
    columns = jets(30)
    trained = convert(CUT, jet_files(tmp_path, [60]), tmp_path / "store")
    path = write_root(tmp_path / "data.root", {name: columns[name] for name in ("pt", "eta")})
    done = dcdask.predict(convert(trained, path, tmp_path / "data.zarr", no_truth=True), scores, tmp_path / "out")
    np.testing.assert_array_equal(friend_of(done, path).prob_b, np.where(columns["pt"] > 40, columns["eta"], np.nan))


def test_a_saved_sum_of_views_lines_up(tmp_path):
    files = jet_files(tmp_path, [50, 50])
    dc = convert(CUT, files, tmp_path / "store")
    done = dcdask.predict((dc["test"] + dc["train"]).save(tmp_path / "saved"), scores, tmp_path / "out")
    for path in files:
        source = entries_of(path)
        np.testing.assert_array_equal(friend_of(done, path).prob_a, np.where(source.pt > 40, source.pt, np.nan))


@pytest.mark.parametrize(
    ("out", "options", "message"),
    [
        ("out", {"metadata": ["part_pt"]}, "'part_pt' is not one number.*parquet"),
        ("one.root", {}, "Give a folder"),
        ("out", {"tree": "a/b"}, "cannot name"),
    ],
)
def test_what_a_tree_cannot_hold_is_refused(dc, tmp_path, out, options, message):
    with pytest.raises(UsageError, match=message):
        dcdask.predict(dc, scores, tmp_path / out, **options)
    assert list(tmp_path.iterdir()) == []
