"""Every file of a store is damaged in every way, one at a time."""

import re
import shutil

import pytest
from faults.scenes import slice_and_whole, some
from helpers import convert, jet_files
from stores import WEIGHTED, assert_same_rows, contents, everything, flip

import dcdask


def swap(path, twin):
    mine, theirs = path.read_bytes(), twin.read_bytes()
    path.write_bytes(theirs), twin.write_bytes(mine)


HARMS = {
    "flipped": lambda path, twin: flip(path, bits=1),
    "flipped at the start": lambda path, twin: flip(path, 0),
    "flipped at the end": lambda path, twin: flip(path, -1, 1),
    "cut in half": lambda path, twin: path.write_bytes(path.read_bytes()[: path.stat().st_size // 2]),
    "emptied": lambda path, twin: path.write_bytes(b""),
    "grown": lambda path, twin: path.write_bytes(path.read_bytes() + b"\n"),
    "deleted": lambda path, twin: path.unlink(),
    "swapped with its twin": swap,
}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Two tagged versions, of parts with equally many rows. Gives the store, and the rows under each name."""
    folder = tmp_path_factory.mktemp("damage")
    files, rows = jet_files(folder, [30, 30]), {}
    for tag, own in {"one": files[:1], "two": files}.items():
        rows[f"@{tag}"] = rows[""] = everything(convert(WEIGHTED, own, folder / "store").store)
        dcdask.tag(folder / "store", tag)
    return folder / "store", rows


def kind_of(key):
    return re.sub(r"[0-9a-f]{6,}|one|two", "*", key) if not key.endswith("done.json") else "record"


def twin_of(key, files):
    """Another part's or version's file of the same kind, with other bytes."""
    return next((other for other in files if kind_of(other) == kind_of(key) and files[other] != files[key]), None)


@slice_and_whole
@pytest.mark.parametrize("harm", HARMS)
def test_damage_gives_an_error_or_the_right_rows_and_is_found_and_mended(original, tmp_path, harm, whole, tally):
    (template, rows), store = original, tmp_path / "store"
    files = dict(sorted(contents(template).items()))
    for key in some((key for key in files if twin_of(key, files) or HARMS[harm] is not swap), whole):
        shutil.rmtree(store, ignore_errors=True)
        shutil.copytree(template, store)
        HARMS[harm](store / key, store / (twin_of(key, files) or key))
        ending = "right batches"
        for name, expected in rows.items():
            try:
                assert_same_rows(f"{store}{name}", expected)
            except dcdask.DcdaskError:
                ending = "clear error"
        tally[ending] += 1
        dispensable = harm == "deleted" and (key.endswith((".copy", "done.json")) or key.startswith("tags/"))
        assert dcdask.validate(store).ok == dispensable, key
        if key.startswith("tags/"):  # only its owner knows what a tag named
            dcdask.tag(f"{store}@1", "one", force=True), dcdask.tag(f"{store}@2", "two", force=True)
        assert dcdask.validate(store, repair=True), key
        assert {name for name, _ in contents(store).items() ^ files.items() if kind_of(name) != "record"} == set(), key
