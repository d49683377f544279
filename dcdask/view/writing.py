"""Rows into a part, cut into blocks; and the contents of many parts as one table."""

import functools
import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from dcdask.columns import Array, Column, Columns, Field, offsets_of
from dcdask.errors import DataError
from dcdask.pipeline.contents import ROW_BYTES
from dcdask.store.parts import Record, write_part
from dcdask.store.storage import Storage
from dcdask.view.blocks import Blocks, Mixture, class_counts
from dcdask.view.keeping import labels_of
from dcdask.view.slabs import PART_ROW, class_numbers
from dcdask.view.view import View

PART_BYTES = 64_000_000
BLOCK_BYTES = 1_500_000
BLOCK_ROWS = 8192


def write_rows(
    storage: Storage,
    fingerprint: str,
    columns: Columns,
    split_rows: Sequence[int],
    *,
    labelled: bool,
    side: Mapping[str, Array],
    facts: dict[str, Any],
) -> Record:
    """Write a part whose rows are in the order of their splits, with `split_rows` in each."""
    sizes = row_sizes(columns)
    columns = columns | {ROW_BYTES: Column(sizes)}
    bounds = offsets_of(np.array(split_rows))
    spans = [(split, a, b) for split, ends in enumerate(itertools.pairwise(bounds)) for a, b in _cut(sizes, *ends)]
    labels, before = labels_of(columns, labelled), offsets_of(sizes)
    counts = [class_counts(labels[a:b], block) for block, (_, a, b) in enumerate(spans)]
    about = {
        "fields": {name: asdict(Field.of(column)) for name, column in columns.items()},
        "names": facts.get("class_names"),
    }
    own = {
        "blocks": np.array([(*span, before[span[2]] - before[span[1]]) for span in spans], np.int64).reshape(-1, 4),
        "classes": np.concatenate([np.empty((0, 3), np.int64), *counts]),
        "about": np.frombuffer(json.dumps(about).encode(), np.uint8),
    }
    block_rows = max((b - a for _, a, b in spans), default=1)
    return write_part(storage, fingerprint, columns, block_rows=block_rows, side={**side, **own}, facts=facts)


def row_sizes(columns: Columns) -> Array:
    return functools.reduce(np.add, (column.row_bytes() for column in columns.values())).astype(np.int64)


def _cut(sizes: Array, start: int, stop: int) -> list[tuple[int, int]]:
    """Blocks of about equal size."""
    cost = offsets_of(np.maximum(sizes[start:stop], BLOCK_BYTES // BLOCK_ROWS or 1))
    edges = np.unique(np.searchsorted(cost, np.linspace(0, cost[-1], -(-cost[-1] // BLOCK_BYTES) + 1)))
    return list(itertools.pairwise((start + edges).tolist()))


def recut(view: View) -> View:
    """The same rows, with the blocks that steps have made too large cut smaller."""
    large = view.blocks.nbytes > 2 * BLOCK_BYTES
    if not large.any():
        return view
    inner = view.only(large).scan(functools.partial(_inner_edges, BLOCK_BYTES), [PART_ROW, ROW_BYTES])
    starts = [
        np.append(start, next(inner)) if is_large else [start]
        for start, is_large in zip(view.blocks.start, large, strict=True)
    ]
    counts = np.array(list(map(len, starts)))
    blocks, start = view.blocks[np.repeat(np.arange(len(counts)), counts)], np.concatenate(starts)
    stop = np.roll(start, -1)
    stop[np.cumsum(counts) - 1] = view.blocks.stop
    return replace(view, blocks=replace(blocks, start=start, stop=stop)).recounted()


def _inner_edges(nbytes: int, columns: Columns) -> Array:
    """The part's rows at which further blocks start. Rows that come from one of those stay together."""
    rows, before = columns[PART_ROW].values, offsets_of(columns[ROW_BYTES].values)[:-1]
    edges = np.unique(rows[1:][np.diff(before // nbytes) > 0])
    return edges[edges > rows[0]]


@dataclass(frozen=True, eq=False)
class Inventory:
    """What some parts hold, in the terms of one version."""

    fields: dict[str, Field]
    blocks: Blocks
    class_rows: Array  # (splits, classes + 1), with unlabelled rows last
    example: str  # a source file, for messages

    @classmethod
    def of(cls, side: Mapping[str, Array], number: int, path: str, splits: int, classes: Sequence[str]) -> Self:
        """From the side file of the version's part `number`."""
        about, (split, start, stop, nbytes), counts = _about(side), side["blocks"].T, side["classes"].copy()
        if (numbers := labels_in(side, classes)) is not None:
            counts[:, 1] = numbers[counts[:, 1]]
        class_rows = np.zeros((splits, len(classes) + 1), np.int64)
        np.add.at(class_rows, (split[counts[:, 0]], counts[:, 1]), counts[:, 2])
        places = {"slab": number * splits + split, "start": start, "stop": stop}
        blocks = Blocks(
            **vars(Mixture.of(counts, len(split), len(classes))),
            **{name: values.astype(np.int32) for name, values in places.items()},
            nbytes=nbytes,
        )
        return cls({name: Field.from_json(field) for name, field in about["fields"].items()}, blocks, class_rows, path)

    @classmethod
    def merge(cls, inventories: Sequence[Self]) -> Self:
        first = inventories[0]
        fields = dict(first.fields)
        for other in inventories[1:]:
            try:
                fields = {name: Field.common(name, [field, other.fields[name]]) for name, field in fields.items()}
            except DataError as error:
                raise DataError(
                    f"{first.example} and {other.example} do not fit together: {error} "
                    "Give the column one type with `define`, or convert the files into separate stores."
                ) from None
        blocks = Blocks.concatenate([each.blocks for each in inventories])
        return replace(
            first, fields=fields, blocks=blocks, class_rows=np.sum([e.class_rows for e in inventories], axis=0)
        )


def _about(side: Mapping[str, Array]) -> dict[str, Any]:
    return json.loads(side["about"].tobytes())


def labels_in(side: Mapping[str, Array], classes: Sequence[str]) -> Array | None:
    """The version's number for each of a part's labels; None where they are the same."""
    names = _about(side)["names"]
    return None if names is None else class_numbers(names, classes)
