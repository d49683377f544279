"""`log`, `tag`, `diff` and `remove`."""

import json

import numpy as np
import pytest
from formats.samples import write
from helpers import command, convert, jet_files, jets, write_root
from stores import WEIGHTED, assert_same_rows, everything, flip, manifest_of

import dcdask


def test_log_lists_each_version_with_what_changed(store, files):
    dcdask.tag(f"{store}@1", "paper")
    dcdask.remove(store, files[0])
    found = [(e.version, e.tags, e.rows, e.files, e.added, e.removed) for e in dcdask.log(store)]
    assert found == [(1, ["paper"], 70, 2, 2, 0), (2, [], 120, 3, 1, 0), (3, [], 90, 2, 0, 1)]
    assert [each["version"] for each in json.loads(command("log", f"{store}@2", "--json").out)["versions"]] == [2, 1]
    assert "version 1 (paper)" in command("log", store).out


def test_log_shows_a_damaged_version_among_the_others(store):
    dcdask.tag(store, "paper")
    flip(store / "versions/000001.json"), flip(store / "tags/paper.json")
    with pytest.warns(dcdask.DcdaskWarning, match="paper --force"):
        first, second = dcdask.log(store)
    assert ("--repair" in first.error, second.rows) == (True, 120)


def test_text_from_a_store_cannot_steer_the_terminal(store, files):
    dcdask.remove(store, files[0], command="x\x1b[2Jy")
    assert "x\\x1b[2Jy" in command("log", store).out


def test_a_tag_opens_its_version_and_moves_only_by_force(store):
    assert command("tag", f"{store}@1", "v1.0").status == command("tag", f"{store}@1", "v1.0").status == 0
    refused = command("tag", store, "v1.0")
    assert (refused.status, "--force" in refused.err, len(dcdask.open(f"{store}@v1.0"))) == (2, True, 70)
    assert dcdask.tag(store, "v1.0", force=True) == dcdask.open(store, "v1.0").version == 2
    assert command("tag", store, "v1.0", "--delete").status == 0
    with pytest.raises(dcdask.UsageError, match="no tag"):
        dcdask.open(f"{store}@v1.0")


@pytest.mark.parametrize("name", ["3", "../up", "a/b", "a@b", "", ".hidden", "x" * 101, "a\n"])
def test_a_tag_that_could_pass_for_a_number_or_a_path_is_refused(tmp_path, name):
    with pytest.raises(dcdask.UsageError, match="cannot be a tag"):
        dcdask.tag(tmp_path, name)


def test_diff_names_each_kind_of_change(store, files, tmp_path):
    moved = files[0].rename(tmp_path / "moved.root")
    write_root(files[1], jets(45, 1000))
    (new,) = jet_files(tmp_path / "more", [7], first_id=2000)
    convert(WEIGHTED, [files[1], moved, new], store, prune=True, set=["inputs.part.length=5"])
    found = dcdask.diff(store)
    assert (found.added, found.removed, found.changed) == ([str(new)], [str(files[2])], [str(files[1])])
    assert (found.moved, found.reordered, found.rebuilt) == ([(str(files[0]), str(moved))], True, [])
    assert (found.pipeline, found.rows["train"]) == ({"inputs.part.length": (4, 5)}, (120, 82))
    pt = np.concatenate([jets(30)["pt"], jets(45, 1000)["pt"], jets(7, 2000)["pt"]])
    assert found.stats["jet.pt"][1]["mean"] == pytest.approx(pt.mean())
    assert "inputs.part.length: 4 -> 5" in command("diff", f"{store}@2", f"{store}@3").out
    assert json.loads(command("diff", store, "--json").out)["differs"]


@pytest.mark.slow
def test_an_appended_store_does_not_differ_from_one_made_at_once(store, files, tmp_path):
    assert not dcdask.diff(store, convert(WEIGHTED, files, tmp_path / "once").store)
    assert command("diff", tmp_path / "once").status == 2


def test_diff_sees_classes_that_are_numbered_differently(tmp_path):
    pipeline, tables = {"inputs": {"x": "x"}, "labels": {"column": "kind"}}, []
    for name in "ba":
        tables.append(write(tmp_path / f"{name}.csv", f"x,kind\n1,{name}\n"))
        convert(pipeline, tables, tmp_path / "grown")
    found = dcdask.diff(tmp_path / "grown", convert(pipeline, tables, tmp_path / "once").store)
    assert (bool(found), found.labels) == (True, {"b": (0, 1), "a": (1, 0)})


def test_remove_takes_every_file_of_a_list_whatever_the_pipeline_would_choose(tmp_path):
    source = {"path_pattern": r"(?P<group>\w)\d.csv", "files": {"cap": {"most": 2, "per": "group"}}}
    tables = [write(tmp_path / f"a{n}.csv", f"x\n{n}\n") for n in range(3)] + [write(tmp_path / "b0.csv", "x\n9\n")]
    convert({"inputs": {"x": "x"}}, tables, tmp_path / "s")
    pipeline = {"source": source, "inputs": {"x": "x"}}
    assert len(convert(pipeline, tables[3], tmp_path / "s", append=True)) == 4
    left = dcdask.remove(tmp_path / "s", write(tmp_path / "bad.txt", "a0.csv\na1.csv\na2.csv\n"))
    assert left.files["path"].tolist() == [str(tables[3])]


def test_remove_reads_no_source_and_equals_a_store_made_without_the_file(store, files, tmp_path):
    whole, expected = everything(store), everything(convert(WEIGHTED, files[::2], tmp_path / "other").store)
    hidden = files[0].parent.rename(tmp_path / "hidden")
    assert json.loads(command("remove", store, files[1], "--json").out)["removed"] == [str(files[1])]
    assert_same_rows(store, expected)
    assert_same_rows(f"{store}@2", whole)
    hidden.rename(files[0].parent)
    assert not convert(WEIGHTED, files[::2], store).run.published


@pytest.mark.parametrize("name", ["jets_00000070_2.root", "in/jets_00000070_2.root", "*_2.root", "in/*70*", "bad.txt"])
@pytest.mark.slow
def test_remove_takes_a_name_a_pattern_or_a_list(store, files, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.txt").write_text(f"in/{files[2].name}\n")
    assert len(dcdask.remove(store, name)) == 70


@pytest.mark.slow
def test_remove_refuses_what_is_unknown_ambiguous_or_everything(store, files, tmp_path):
    convert(WEIGHTED, write_root(tmp_path / "b" / files[0].name, jets(5, 500)), store, append=True)
    for names, cause in [
        (["jets_0000070_2.root"], "Did you mean"),
        ([files[0].name], "several files"),
        ([tmp_path], "No row"),
        ([], "No file"),
    ]:
        assert cause in command("remove", store, *names).err
    assert "names a version" in command("remove", f"{store}@1", files[0]).err
    assert manifest_of(store).version == 3


@pytest.mark.slow
def test_test_data_keeps_the_training_statistics_when_a_file_is_removed(store, tmp_path):
    files = jet_files(tmp_path / "test", [20, 25], first_id=500)
    left = dcdask.remove(convert(store, files, tmp_path / "test.zarr").store, files[0])
    assert (left.splits, manifest_of(left.store).stats) == ({"test": 25}, manifest_of(store).stats)


@pytest.mark.slow
def test_remove_scales_a_samples_weights_over_the_files_that_remain(tmp_path, files):
    weights = {"value": "pt", "per_sample": {"total": "xsec", "sum": "pt"}}
    samples = {"low": {"match": "*_0.root", "xsec": 1}, "high": {"match": "*_[12].root", "xsec": 5}}
    pipeline = WEIGHTED | {"weights": weights, "samples": samples}
    batch = everything(dcdask.remove(convert(pipeline, files, tmp_path / "s").store, files[1]).store)
    assert batch["weight"][30:].sum() / batch["weight"][:30].sum() == pytest.approx(5)


@pytest.mark.slow
def test_packed_files_are_removed_whole_or_not_at_all_and_can_be_repaired(tmp_path):
    from PIL import Image

    for number, name in enumerate(["a/0", "a/1", "b/2"]):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), number).save(tmp_path / "in" / f"{name}.png")
    pipeline = {"source": {"format": "images"}, "inputs": {"image": {"columns": ["image"]}}}
    dc = convert(pipeline, tmp_path / "in", store := tmp_path / "s")
    assert "--prune" in command("remove", store, tmp_path / "in" / "a").err
    assert "No row" in command("remove", store, write(tmp_path / "all.txt", "in/a/0.png\nin/a/1.png\nin/b/2.png")).err
    expected = dc.to_numpy()["image"]
    flip(next(store.glob("parts/*/*/image/c.*")))
    assert dcdask.validate(store, repair=True, sources=True).solved[0].outcome == "rebuilt in place"
    np.testing.assert_array_equal(dcdask.open(store).to_numpy()["image"], expected)
