"""A DataFrame as the other side of a join."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from dcdask.columns import Column
from dcdask.errors import DataError, UsageError
from dcdask.hashing import digest, fingerprint
from dcdask.pipeline import Contents, Pipeline
from dcdask.pipeline.model import PROVENANCE
from dcdask.stats import Stats
from dcdask.view.gathering import of_columns
from dcdask.view.schemas import Renaming, renaming
from dcdask.view.view import View

_INPUT = "(row)"  # a pipeline needs an input. No join takes this one.


def frame_view(
    like: View, frame: Any, on: Collection[str], keys: Renaming | None, targets: bool
) -> tuple[View, dict[str, str]]:
    """A view of the frame's key columns and chosen columns, with the new names of the latter.

    They are its metadata and, with `targets`, those that hold numbers are its targets too.
    """
    if not frame.columns.is_unique or not len(frame):
        raise UsageError("The DataFrame to join needs rows, and a name of its own for each column.")
    frame = frame.reset_index([name for name in frame.index.names if name in on and name not in frame.columns])
    frame = frame.rename(columns=str)
    renaming(list(dict.fromkeys(on)), frame.columns, "The DataFrame")
    offered = [name for name in frame.columns if name not in PROVENANCE]
    names = renaming([name for name in offered if name not in on] if keys is None else keys, offered, "The DataFrame")
    columns = {name: _column(frame[name], name) for name in [*on, *names]}
    delivered = {name: f"`{name}`" for name in names if targets and not columns[name].is_text}
    sections = {"inputs": {_INPUT: _INPUT}, "targets": delivered, "metadata": list(columns)}
    pipeline = Pipeline.from_dict(sections, "The DataFrame")
    stored = Contents(pipeline).metadata
    columns = {stored.get(name, name): column for name, column in columns.items()}
    content = fingerprint([(name, _digest(column)) for name, column in columns.items()])
    view = of_columns(like, columns | {_INPUT: Column(np.zeros(len(frame), np.uint8))}, content)
    return replace(view, pipeline=pipeline, classes=[], stats=Stats({}, {}, [], None)), names


def _column(series: Any, name: str) -> Column:
    import awkward as ak
    import pyarrow as pa

    from dcdask.arrays import from_awkward

    try:
        values = pa.chunked_array(pa.table({name: pa.array(series)})[name]).combine_chunks()
    except (pa.ArrowException, OverflowError) as error:
        raise DataError(f"The DataFrame's column '{name}' has no single type ({error}). Give it one.") from None
    plain = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    return from_awkward(ak.from_arrow(plain), name)


def _digest(column: Column) -> list[str]:
    values = fingerprint(column.values.tolist()) if column.is_text else digest(column.values.tobytes())
    return [values, column.values.dtype.name, "" if column.offsets is None else digest(column.offsets.tobytes())]
