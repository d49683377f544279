"""Which rows a store holds: the ledger, splits and order."""

import json
import os

import numpy as np
import pytest
from helpers import PIPELINE, assert_same_batch, command, convert, jet_files, jets, write_root

import dcdask

SPLIT = PIPELINE | {"splits": {"by": "id", "fractions": {"train": 0.7, "val": 0.2, "test": 0.1}}}


def splits_of(dc):
    return dict(zip(*dc.metadata()[["id", "split"]].to_numpy().T, strict=True))


def test_the_ledger_accounts_for_every_row(tmp_path):
    labels = {"classes": {"a": "kind == 0", "b": "kind == 1"}, "unmatched": "drop"}
    pipeline = PIPELINE | {"select": ["pt > 30", "abs(eta) < 1"], "labels": labels}
    ledger = convert(pipeline, jet_files(tmp_path, [200, 0, 90]), tmp_path / "store").ledger
    assert list(ledger) == ["read", "pt > 30", "abs(eta) < 1", "unmatched", "kept"]
    for line, columns in zip(ledger.to_numpy(), [jets(200), jets(0), jets(90, 200)], strict=True):
        left = np.cumprod([columns["pt"] > 30, abs(columns["eta"]) < 1, columns["kind"] < 2], axis=0).sum(axis=1)
        assert line.tolist() == [len(columns["pt"]), *-np.diff([len(columns["pt"]), *left]), left[-1]]


def test_a_split_is_the_documented_hash_of_the_key(tmp_path):
    def mixed(word):
        word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        word = (word ^ word >> 27) * 0x94D049BB133111EB % 2**64
        return word ^ word >> 31

    golden = 0x9E3779B97F4A7C15
    found = splits_of(convert(SPLIT, jet_files(tmp_path, [500]), tmp_path / "store"))
    for key, split in found.items():
        share = (mixed(((mixed(golden) ^ key) + golden) % 2**64) >> 11) / 2**53
        assert split == ("train" if share < 0.7 else "val" if share < 0.9 else "test")


@pytest.mark.parametrize("by", ["id", "source_entry"])
def test_a_split_survives_adding_reordering_moving_and_touching_files(tmp_path, by):
    files, change = jet_files(tmp_path, [100, 80, 60]), [f"splits.by={by}"]
    before = splits_of(convert(SPLIT, files[:2], tmp_path / "a", set=change))
    files[0] = files[0].rename(tmp_path / "renamed.root")
    os.utime(files[1], (0, 0))
    assert before.items() <= splits_of(convert(SPLIT, files[::-1], tmp_path / "b", set=change)).items()


def test_a_split_does_not_depend_on_the_width_of_its_key(tmp_path):
    files = {t: write_root(tmp_path / f"{t}.root", jets(120) | {"id": np.arange(120, dtype=t)}) for t in ("i1", "u8")}
    assert splits_of(convert(SPLIT, files["i1"], tmp_path / "a")) == splits_of(
        convert(SPLIT, files["u8"], tmp_path / "b")
    )


def test_statistics_come_from_train_alone_and_before_length(tmp_path):
    dc = convert(SPLIT, jet_files(tmp_path, [300]), tmp_path / "store")
    values = np.concatenate(jets(300)["part_pt"][dc["train"].metadata().id.to_numpy()].to_list())
    line = dc["test"].stats.loc["part", "part_pt"]
    np.testing.assert_allclose(line[["count", "mean", "std"]], [len(values), values.mean(), values.std()], rtol=1e-12)


def test_stored_order_is_that_of_the_list_then_the_entries(tmp_path, small_blocks):
    files = jet_files(tmp_path, [250, 30, 140])
    dc = convert(SPLIT, [files[2], files[0], files[1]], tmp_path / "store")
    for split in dc.splits:
        frame = dc[split].metadata()
        assert frame.id.tolist() == [each for each in [*range(280, 420), *range(280)] if each in set(frame.id)]
        assert (frame.id - frame.source_entry).tolist() == [int(path.split("_")[-2]) for path in frame.source_file]
        np.testing.assert_array_equal(dc[split].to_numpy(metadata="id")["id"], frame.id)


def test_files_are_found_in_folders_globs_and_lists(tmp_path, monkeypatch):
    files = jet_files(tmp_path / "my data" / "sub", [3, 4, 5])
    lines = ["# 2018", f"sub/{files[0].name}  ", "", f'"{files[1]}"', "sub/*_2.root"]
    (tmp_path / "my data" / "files.TXT").write_text("\r\n".join(lines), "utf-8-sig")
    monkeypatch.chdir(tmp_path)
    for given in "my data", "my data/*/*.root", "my data/files.TXT", tmp_path / "my data" / "sub":
        assert convert(PIPELINE, given, "store").files.path.tolist() == list(map(str, files))


@pytest.mark.parametrize("place", [0, 1, 2])
def test_an_empty_file_changes_nothing_wherever_it_stands(data, tmp_path, place):
    files = [data / "nanoaod" / "nano_dy.root", data / "nanoaod" / "nano_tt_v12.root"]
    without = convert("nanoaod", files, tmp_path / "store")
    files.insert(place, data / "nanoaod" / "nano_dy_empty.root")
    dc = convert("nanoaod", files, tmp_path / "store")
    assert_same_batch(dc.to_numpy(), without.to_numpy())
    assert (dc.stats.equals(without.stats), len(dc.files)) == (True, 3)


def test_columns_of_nan_and_infinity_are_named_and_the_json_stays_strict(tmp_path):
    file = write_root(tmp_path / "a.root", {"void": np.full(3, np.nan), "wild": np.array([1, np.inf, 3])})
    with pytest.warns(dcdask.DcdaskWarning, match="void"):
        dc = convert({"inputs": {"x": ["void", "wild"]}}, file, tmp_path / "store")
    assert dc.to_numpy()["x"].tolist() == [[0, -1], [0, 0], [0, 1]]
    assert "x.void 3, x.wild 1" in command("info", tmp_path / "store").out
    texts = [command("info", tmp_path / "store", "--json").out, *(f.read_text() for f in tmp_path.rglob("*.json"))]
    for text in texts:
        json.loads(text, parse_constant=pytest.fail)


def test_wide_integers_keep_every_digit(tmp_path):
    events = np.array([2**63 + 1, 2**53 + 1, 5], "u8")
    file = write_root(tmp_path / "a.root", {"x": np.arange(3.0), "event": events})
    dc = convert({"inputs": {"x": "x"}, "targets": {"same": "event"}, "metadata": "event"}, file, tmp_path / "store")
    batch = dc.to_numpy(metadata="event")
    assert batch["event"].tolist() == batch["same"].tolist() == dc.metadata().event.tolist() == events.tolist()


def test_classes_from_a_name_column_keep_their_numbers_on_append(tmp_path):
    pipeline = {"inputs": {"x": "x"}, "labels": {"column": "name"}}
    a = write_root(tmp_path / "a.root", {"x": np.arange(3.0), "name": ["top", "qcd", "top"]})
    b = write_root(tmp_path / "b.root", {"x": np.arange(2.0), "name": ["higgs", "top"]})
    assert convert(pipeline, a, tmp_path / "store").classes == ["qcd", "top"]
    dc = convert(pipeline, b, tmp_path / "store", append=True)
    assert (dc.classes, dc.to_numpy()["label"].tolist()) == (["qcd", "top", "higgs"], [1, 0, 1, 2, 1])
