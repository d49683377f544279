"""A source changes at each moment at which a conversion reads it."""

import shutil

import awkward as ak
import pyarrow.parquet
import pytest
from faults.scenes import sliced, some
from faults.steps import READS, Nth, at_each_step, steps_of
from helpers import PIPELINE, assert_same_batch, convert, jets, write_root
from stores import assert_same_rows, everything

import dcdask
from dcdask.store.versions import Store


def write(path, columns):
    if path.suffix == ".root":
        return write_root(path, columns, basket=50).read_bytes()
    pyarrow.parquet.write_table(ak.to_arrow_table(ak.Array(columns), extensionarray=False), path, row_group_size=50)
    return path.read_bytes()


def replace(path, data):
    path.with_suffix(".new").write_bytes(data)
    path.with_suffix(".new").replace(path)


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("ending", [".root", ".parquet"])
@sliced("fate", ["truncated", "replaced", "overwritten", "grown", "deleted"], "overwritten")
def test_a_source_that_changes_never_gives_a_mixture(tmp_path, ending, fate, whole, tally):
    (tmp_path / "in").mkdir()
    path, store = tmp_path / "in" / f"jets{ending}", tmp_path / "store"
    longer = jets(250)
    new = write(path, longer if fate == "grown" else jets(200, 1000))
    after = everything(convert(PIPELINE, path, tmp_path / "after").store)
    old = write(path, {name: values[:200] for name, values in longer.items()})
    before = everything(convert(PIPELINE, path, tmp_path / "before").store)
    change = {
        "truncated": lambda kind: path.write_bytes(old[: len(old) // 2]),
        "replaced": lambda kind: replace(path, new),
        "deleted": lambda kind: path.unlink(),
    }.get(fate, lambda kind: path.write_bytes(new))
    for number in some(range(len(steps_of(path.parent, READS, lambda: convert(PIPELINE, path, store)))), whole):
        shutil.rmtree(store, ignore_errors=True)
        path.write_bytes(old)
        try:
            with at_each_step(path.parent, READS, Nth(number, change)):
                convert(PIPELINE, path, store)
        except dcdask.DataError as error:
            assert (str(path) in str(error), Store.at(store).versions()) == (True, []), number  # noqa: PT017
            tally["clear error"] += 1
        else:
            is_old = (got := everything(store))["id"].tolist() == before["id"].tolist()
            assert_same_batch(got, before if is_old else after)
            tally["the old rows" if is_old else "the new rows"] += 1
        for data, expected in (new, after), (old, before):  # nothing that was read meanwhile is kept under either name
            path.write_bytes(data)
            assert_same_rows(convert(PIPELINE, path, store).store, expected)
