"""`dcdask report`."""

import contextlib
from dataclasses import asdict

from dcdask.cli.common import Json, Output, failures_as_json, print_json


def report(
    store: str,
    /,
    *,
    output: Output,
    compare: str | None = None,
    split: str | None = None,
    filter: str | None = None,
    scheduler: str | None = None,
    as_json: Json = False,
) -> None:
    """Write a page of plots and findings.

    Parameters
    ----------
    store
        STORE, STORE@3 or STORE@tag.
    output
        The page, such as report.html. It needs no other file.
    compare
        Overlay another store, a version of this one (@3, @tag), or one of its splits.
    split
        Only the rows of this split.
    filter
        Only the rows that pass this expression.
    scheduler
        The address of a running Dask scheduler, whose workers then read the rows.
    """
    from dcdask.api.collection import open_with
    from dcdask.api.display import open_compared
    from dcdask.execution import Threads
    from dcdask.execution.clusters import executor_for

    where = executor_for(scheduler=scheduler) if scheduler else contextlib.nullcontext(Threads())
    with failures_as_json(as_json), where as executor:
        dc = open_with(executor, store, None)
        dc = dc if filter is None else dc.filter(filter)
        shown = dc if split is None else dc[split]
        if compare is None or compare in [*dc.splits, *dc.pipeline.split_names]:
            made = shown.report(output, compare=dc[compare] if split and compare else compare)
        else:  # like with like, or the filter itself would be reported as a change
            other = open_compared(dc, compare)
            other = other[split] if split in other.splits else other
            made = shown.report(output, compare=other if filter is None else other.filter(filter))
    if as_json:
        print_json({"report": output, "findings": list(map(asdict, made.findings))})
    else:
        print(f"{made}\nWrote {output}.")
