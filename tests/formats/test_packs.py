"""Many small files share a part, and the parts outlive changes to the list."""

import base64
import shutil
import zlib

import numpy as np
import pytest
from formats.samples import file_names, image_pipeline, noise, save_image
from helpers import convert

import dcdask
from dcdask import UsageError
from dcdask.sources.listed import Listed

PIPELINE = image_pipeline(labels=True)


@pytest.fixture(autouse=True)
def small_packs(monkeypatch):
    monkeypatch.setattr("dcdask.sources.packs.PACK_FILES", 4)


def photos(root, numbers, classes=("cat", "dog")):
    return [save_image(root / classes[n % len(classes)] / f"{n:02d}.png", noise(n, (4, 4, 3))) for n in numbers]


def assert_holds(dc, numbers):
    found = [int(name[:2]) for name in file_names(dc)]
    assert sorted(found) == sorted(numbers)
    np.testing.assert_array_equal(dc.to_numpy()["image"], [noise(n, (4, 4, 3)) for n in found])


@pytest.mark.parametrize("append", [False, True])
def test_added_images_leave_the_old_packs_and_class_numbers(tmp_path, append):
    photos(tmp_path / "in", range(0, 24, 2), ("cat", "cat", "dog"))
    assert convert(PIPELINE, tmp_path / "in", tmp_path / "s").run.tasks_run == 3
    assert not convert(PIPELINE, tmp_path / "in", tmp_path / "s").run.published
    added = photos(tmp_path / "in", [1, 5, 9], ("cat", "ant", "dog"))
    dc = convert(PIPELINE, added if append else tmp_path / "in", tmp_path / "s", append=append)
    assert (dc.run.tasks_run, dc.run.tasks_reused, list(dc.classes)) == (1, 3, ["cat", "dog", "ant"])
    assert_holds(dc, [*range(0, 24, 2), 1, 5, 9])
    assert sorted(file_names(dc)[-3:]) == ["01.png", "05.png", "09.png"]


def test_a_changed_image_redoes_its_pack_and_a_touched_one_nothing(tmp_path):
    paths = photos(tmp_path / "in", range(8))
    convert(PIPELINE, tmp_path / "in", tmp_path / "s")
    paths[0].touch()
    assert convert(PIPELINE, tmp_path / "in", tmp_path / "s").run.tasks_run == 0
    save_image(paths[0], noise(50, (4, 4, 3)))
    dc = convert(PIPELINE, tmp_path / "in", tmp_path / "s")
    assert dc.run.reasons == {"the file changed": 1}
    np.testing.assert_array_equal(dc.head(1)["image"][0], noise(50, (4, 4, 3)))


def test_an_image_that_leaves_the_list_needs_append_or_prune(tmp_path):
    paths = photos(tmp_path / "in", range(8))
    convert(PIPELINE, paths, tmp_path / "s")
    with pytest.raises(UsageError, match="1 file.*00.png.*--prune"):
        convert(PIPELINE, paths[1:], tmp_path / "s")
    assert not convert(PIPELINE, paths[1:], tmp_path / "s", append=True).run.published
    dc = convert(PIPELINE, paths[1:], tmp_path / "s", prune=True)
    assert dc.run.tasks_run == 1
    assert_holds(dc, range(1, 8))


def test_a_new_pipeline_redoes_packs_that_are_not_listed(tmp_path):
    photos(tmp_path / "in", range(6))
    convert(PIPELINE, tmp_path / "in", tmp_path / "s")
    added = photos(tmp_path / "more", [6])
    dc = convert(PIPELINE | {"metadata": "class_name"}, added, tmp_path / "s", append=True)
    assert_holds(dc, range(7))
    assert dc.metadata()["class_name"].tolist() == ["cat"] * 3 + ["dog"] * 3 + ["cat"]


def test_splits_follow_each_image_however_it_is_packed_or_moved(tmp_path):
    pipeline = PIPELINE | {"splits": {"by": "source_entry", "fractions": {"train": 0.5, "test": 0.5}}}
    paths = photos(tmp_path / "in", range(12))
    test = set(file_names(convert(pipeline, tmp_path / "in", tmp_path / "s")["test"]))
    assert set(file_names(convert(pipeline, paths[:0:-1], tmp_path / "t")["test"])) == test - {"00.png"}
    moved = convert(pipeline, shutil.move(tmp_path / "in", tmp_path / "away"), tmp_path / "s")
    assert set(file_names(moved["test"])) == test
    assert all("/away/" in path for path in moved.metadata()["source_file"])


def test_patterns_samples_and_listed_splits_act_on_each_member(tmp_path):
    photos(tmp_path / "in", range(4))
    sections = {
        "samples": {"first": "*0.png", "rest": "*[123].png"},
        "metadata": ["number", "sample"],
        "splits": {"by": "source_file", "values": {"test": ["dog/03.png"]}},
    }
    dc = convert(image_pipeline(path_pattern=r"(?P<number>\d+).png") | sections, tmp_path / "in", tmp_path / "s")
    assert dc.metadata()[["number", "sample", "split"]].to_numpy().tolist() == [
        ["00", "first", "train"],
        ["02", "rest", "train"],
        ["01", "rest", "train"],
        ["03", "rest", "test"],
    ]


def test_a_limit_is_spread_over_all_images(tmp_path):
    photos(tmp_path / "in", range(4))
    assert convert(PIPELINE, tmp_path / "in", tmp_path / "s", limit=2).to_numpy()["label"].tolist() == [0, 1]
    assert_holds(convert(PIPELINE, tmp_path / "in", tmp_path / "s"), range(4))


def test_equal_images_are_allowed(tmp_path, monkeypatch):
    monkeypatch.setattr("dcdask.sources.packs.PACK_FILES", 1)
    paths = [save_image(tmp_path / "in" / f"{n}.png", noise(0)) for n in range(3)]
    assert file_names(convert(image_pipeline(), paths, tmp_path / "s")) == ["0.png", "1.png", "2.png"]
    assert len(convert(image_pipeline(), save_image(tmp_path / "3.png", noise(0)), tmp_path / "s", append=True)) == 4


def test_a_lost_pack_is_repaired_from_what_the_version_keeps(tmp_path):
    photos(tmp_path / "in", range(6))
    convert(PIPELINE, tmp_path / "in", tmp_path / "s")
    shutil.rmtree(next((tmp_path / "s" / "parts").iterdir()))
    dcdask.validate(tmp_path / "s", repair=True)
    assert_holds(dcdask.open(tmp_path / "s"), range(6))


@pytest.mark.parametrize("content", [b"[[1]]", b'[["a", {"data": 1}]]', b"[" * 100_000, b"{"], ids=range(4))
def test_a_forged_list_of_members_is_refused(content):
    with pytest.raises(dcdask.DamagedStoreError, match="not as dcdask writes it"):
        Listed.of("a", {"listed": {"members": base64.b64encode(zlib.compress(content)).decode()}})


def test_views_of_packs_save_and_add(tmp_path):
    first = convert(PIPELINE, photos(tmp_path / "a", range(6)), tmp_path / "s")
    second = convert(PIPELINE, photos(tmp_path / "b", range(6, 8)), tmp_path / "t")
    (first.filter("label == 0") + second.with_stats(first)).save(tmp_path / "u")
    assert_holds(dcdask.open(tmp_path / "u"), [0, 2, 4, 6, 7])


@pytest.mark.slow
def test_packs_convert_on_a_cluster_and_skip_bad_members(tmp_path, client):
    paths = photos(tmp_path / "in", range(8))
    paths[5].write_text("no image")
    dc = convert(PIPELINE, paths, tmp_path / "s", client=client, workers=None, skip_bad=True)
    assert_holds(dc, [0, 1, 2, 3, 4, 6, 7])


def test_copies_of_an_image_share_a_split_also_when_added_later(tmp_path):
    originals = photos(tmp_path / "in", range(20))
    for round_number in range(2):
        for path in originals:
            shutil.copy(path, path.with_stem(f"{path.stem} copy {round_number}"))
        dc = convert("images", tmp_path / "in", tmp_path / "s", set=["source.resize=[4, 4]"])
        train, test = ({name[:2] for name in file_names(dc[split])} for split in ("train", "test"))
        assert (len(train), len(test), train & test) == (16, 4, set())


def test_folders_named_val_and_test_stay_apart(tmp_path):
    for number, split in enumerate(["train", "val", "test"]):
        photos(tmp_path / "in" / split, range(10 * number, 10 * number + 4 - number))
    dc = convert("images", tmp_path / "in", tmp_path / "s", set=["source.resize=[4, 4]"])
    assert dc.splits == {"train": 4, "val": 3, "test": 2}


def test_a_moved_folder_that_grew_is_not_appended_twice_and_keeps_its_splits(tmp_path):
    small = {"set": ["source.resize=[4, 4]", "inputs.image.dtype=uint8"]}
    for numbers in (range(6), range(6, 11)):
        photos(tmp_path / "in", numbers)
        before = convert("images", tmp_path / "in", tmp_path / "s", **small)
    photos(shutil.move(tmp_path / "in", tmp_path / "away"), [11])
    after = convert("images", tmp_path / "away", tmp_path / "s", append=True, **small)
    assert_holds(after, range(12))
    assert set(file_names(after["test"])) - {"11.png"} == set(file_names(before["test"]))


def test_other_images_with_the_names_of_deleted_ones_are_appended(tmp_path):
    convert(PIPELINE, photos(tmp_path / "a", range(2)), tmp_path / "s")
    shutil.rmtree(tmp_path / "a")
    others = [save_image(path, noise(9, (4, 4, 3))) for path in photos(tmp_path / "b", range(2))]
    assert len(convert(PIPELINE, others, tmp_path / "s", append=True)) == 4


@pytest.mark.parametrize("select", [[], ["class_name == 'cat'"]], ids=["all", "cut"])
def test_a_moved_folder_with_a_changed_image_is_not_appended_twice(tmp_path, select):
    pipeline = PIPELINE | {"select": select}
    for batch, seed in ("kept", 20), ("in", 0):  # both have the same names
        for number, path in enumerate(photos(tmp_path / batch, range(8), ["cat"] * 3 + ["dog"])):
            save_image(path, noise(seed + number, (4, 4, 3)))
        convert(pipeline, tmp_path / batch, tmp_path / "s", append=True)
    away = shutil.move(tmp_path / "in", tmp_path / "away")
    save_image(away / "cat/01.png", noise(50, (4, 4, 3)))
    dc = convert(pipeline, away, tmp_path / "s", append=True)
    expected = convert(pipeline, [tmp_path / "kept", away], tmp_path / "t")
    assert dc.metadata()["source_file"].tolist() == expected.metadata()["source_file"].tolist()
    np.testing.assert_array_equal(dc.to_numpy()["image"], expected.to_numpy()["image"])


@pytest.mark.parametrize("fate", ["copied", "moved and one deleted", "one moved"])
def test_images_that_append_would_hold_twice_are_refused_and_prune_settles_it(tmp_path, fate):
    old = photos(tmp_path / "in", range(4))
    convert(PIPELINE, old, tmp_path / "s")
    new = photos(tmp_path / "away", {"copied": range(4), "one moved": [1]}.get(fate, range(3)))
    for path in {"copied": [], "one moved": old[1:2]}.get(fate, old):
        path.unlink()
    with pytest.raises(dcdask.DataError, match="twice.*--prune"):
        convert(PIPELINE, new, tmp_path / "s", append=True)
    assert_holds(convert(PIPELINE, new, tmp_path / "s", prune=True), [int(path.stem) for path in new])


def test_a_bad_first_image_is_not_blamed_on_the_others(tmp_path):
    paths = photos(tmp_path / "in", range(3))
    paths[0].write_text("no image")
    (tmp_path / "boxes.txt").write_text("".join(f"{path} [0, 0, 2, 2]\n" for path in paths))
    pipeline = {"source": {"format": "images"}, "inputs": {"boxes": "boxes"}}
    assert file_names(convert(pipeline, tmp_path / "boxes.txt", tmp_path / "s", skip_bad=True)) == ["01.png", "02.png"]


def test_the_ledger_and_the_files_account_for_every_image(tmp_path):
    paths = photos(tmp_path / "in", range(7), ("cat", "dog", "dog"))
    paths[6].write_text("no image")
    dc = convert(PIPELINE | {"select": "source_file != '" + str(paths[0]) + "'"}, paths, tmp_path / "s", skip_bad=True)
    assert dc.ledger.to_numpy().tolist() == [[3, 1, 0, 2], [3, 0, 0, 3]]
    assert dc.files[["path", "entries", "rows"]].to_numpy().tolist() == [
        [f"{paths[0]} and 2 more", 3, 2],
        [f"{paths[3]} and 2 more", 3, 3],
    ]
    assert dc.filter("label == 0").files["rows"].tolist() == [0, 1]
