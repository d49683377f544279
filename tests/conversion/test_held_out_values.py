"""A value in `splits.values` that matches no row would leave the rows that were meant in `train`."""

import numpy as np
import pandas as pd
import pytest
from helpers import convert

import dcdask


@pytest.fixture
def files(tmp_path):
    for number, name in enumerate("abc"):
        run = np.arange(10) % 2 + 2 * number
        table = {"x": run / 2, "rat": [f"rat{n}" for n in run], "code": [f"{n:03d}" for n in run], "run": run}
        pd.DataFrame(table).to_parquet(tmp_path / f"{name}.parquet")
    return sorted(tmp_path.glob("*.parquet"))


def holding_out(by, values, **more):
    return {"inputs": {"x": "x"}, "splits": {"by": by, "values": {"test": values}, **more}}


@pytest.mark.parametrize("stats_only", [False, True])
@pytest.mark.parametrize(
    ("by", "good", "bad"),
    [("rat", "rat3", "Rat4"), ("code", "004", 3), ("run", 4, "3"), ("source_file", "a.parquet", "c.parqet")],
)
def test_a_value_that_no_row_has_is_refused(files, tmp_path, by, good, bad, stats_only):
    with pytest.raises(dcdask.DataError, match=f"splits.values: no row has {bad!r} in '{by}'"):
        convert(holding_out(by, [good, bad]), files, tmp_path / "store", stats_only=stats_only)


def test_values_count_over_appends_and_an_optional_split_may_wait_for_some(files, tmp_path):
    waiting = convert(holding_out("rat", ["rat0", "rat5"], optional="test"), files[:2], tmp_path / "store")
    whole = convert(holding_out("rat", ["rat0", "rat5"]), files[2], tmp_path / "store", append=True)
    assert (len(waiting["test"]), len(whole["test"]), whole.run.tasks_run) == (5, 10, 1)
