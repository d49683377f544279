"""A source changes at each moment at which a conversion reads it, or in a way that keeps its UUID and size."""

import shutil
import uuid

import awkward as ak
import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
import uproot
from faults.scenes import sliced, some
from faults.steps import READS, Nth, at_each_step, steps_of
from helpers import PIPELINE, assert_same_batch, convert, jets, write_root
from stores import assert_same_rows, everything, flip

import dcdask
from dcdask.store.versions import Store


def write(path, columns):
    if path.suffix == ".root":
        return write_root(path, columns, basket=50).read_bytes()
    if path.suffix == ".csv":
        pd.DataFrame({name: columns[name] for name in ("id", "kind", "pt", "eta")}).to_csv(path, index=False)
        return path.read_bytes()
    pyarrow.parquet.write_table(ak.to_arrow_table(ak.Array(columns), extensionarray=False), path, row_group_size=50)
    return path.read_bytes()


def replace(path, data):
    path.with_suffix(".new").write_bytes(data)
    path.with_suffix(".new").replace(path)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("ending", [".root", ".parquet", pytest.param(".csv", marks=pytest.mark.faults)])
@sliced("fate", ["truncated", "replaced", "overwritten", "grown", "deleted"], "overwritten")
def test_a_source_that_changes_never_gives_a_mixture(tmp_path, ending, fate, whole, tally):
    (tmp_path / "in").mkdir()
    path, store = tmp_path / "in" / f"jets{ending}", tmp_path / "store"
    longer, pipeline = jets(250), PIPELINE | ({"inputs": {"jet": ["pt", "eta"]}} if ending == ".csv" else {})
    is_cut_text = (fate, ending) == ("truncated", ".csv")  # which is as good a table as any
    shorter = {name: values[:100] for name, values in longer.items()}
    new = write(path, shorter if is_cut_text else longer if fate == "grown" else jets(200, 1000))
    after = everything(convert(pipeline, path, tmp_path / "after").store)
    old = write(path, {name: values[:200] for name, values in longer.items()})
    before = everything(convert(pipeline, path, tmp_path / "before").store)
    change = {
        "truncated": lambda kind: path.write_bytes(new if is_cut_text else old[: len(old) // 2]),
        "replaced": lambda kind: replace(path, new),
        "deleted": lambda kind: path.unlink(),
    }.get(fate, lambda kind: path.write_bytes(new))
    for number in some(range(len(steps_of(path.parent, READS, lambda: convert(pipeline, path, store)))), whole):
        shutil.rmtree(store, ignore_errors=True)
        path.write_bytes(old)
        try:
            with at_each_step(path.parent, READS, Nth(number, change)):
                convert(pipeline, path, store)
        except dcdask.DataError as error:
            assert (str(path) in str(error), Store.at(store).versions()) == (True, []), number  # noqa: PT017
            tally["clear error"] += 1
        else:
            is_old = (got := everything(store))["id"].tolist() == before["id"].tolist()
            assert_same_batch(got, before if is_old else after)
            tally["the old rows" if is_old else "the new rows"] += 1
        for data, expected in (new, after), (old, before):  # nothing that was read meanwhile is kept under either name
            path.write_bytes(data)
            assert_same_rows(convert(pipeline, path, store).store, expected)


RAW = {"inputs": {"x": {"columns": ["x"], "normalize": "none"}}}


def write_tree(path, values, number):
    """A file with this UUID, whose size does not depend on the values."""
    with uproot.recreate(path, compression=None, uuid_function=lambda: uuid.UUID(int=number)) as file:
        file.mktree("tree", {"x": "f8"}).extend({"x": np.array(values)})
    return path


def test_a_tree_written_again_in_update_mode_is_converted_again_and_never_used_for_a_repair(tmp_path, monkeypatch):
    """As RDataFrame's Snapshot with `fOverwriteIfExists` leaves it: only the time in the tree's key tells."""
    path, store = write_tree(tmp_path / "a.root", [1, 2], 7), tmp_path / "s"
    first = convert(RAW, path, store)
    monkeypatch.setattr("uproot._util.datetime_to_code", lambda time: 2**31)
    write_tree(path, [3, 4], 7)
    flip(next(store.glob("parts/*/*/x/c.0")))
    assert "replaced" in dcdask.validate(store, repair=True).problems[0].outcome
    second = convert(RAW, path, store)
    assert second.files["identity"].tolist() == first.files["identity"].tolist()
    assert (second.to_numpy()["x"].ravel().tolist(), second.run.reasons) == ([3, 4], {"the file changed": 1})
    assert dcdask.diff(store).changed == [str(path)]


def test_files_that_root_wrote_as_reproducible_are_told_apart(tmp_path):
    files = [write_tree(tmp_path / f"{name}.root", [value], 0) for name, value in zip("ab", [1, 2], strict=True)]
    assert convert(RAW, files, tmp_path / "s").to_numpy()["x"].ravel().tolist() == [1, 2]
    write_tree(files[1], [3], 0)
    assert convert(RAW, files, tmp_path / "s").to_numpy()["x"].ravel().tolist() == [1, 3]
