"""The few numbers of each row that arranging and packing need, read without the values of its lists."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from dcdask.columns import Array, Columns, offsets_of, row_count
from dcdask.errors import UsageError
from dcdask.execution import Executor
from dcdask.hashing import row_hash
from dcdask.loader.options import LoaderOptions
from dcdask.pipeline.outputs import outputs, stored_name
from dcdask.view import View
from dcdask.view.keeping import Keeping
from dcdask.view.slabs import PART_ROW, lengths_of
from dcdask.view.view import fold_blocks

_JOB_BYTES = 64_000_000  # of the rows, whose values are not read
_MOST = 2**31 - 1


class Measures(NamedTuple):
    """For each row. What was not asked for is None."""

    length: Array
    group: Array | None = None
    keep: Array | None = None

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        length, *rest = (None if own[0] is None else np.concatenate(own) for own in zip(*parts, strict=True))
        return cls(np.asarray(length), *rest)

    def take(self, index: Array | slice) -> "Measures":
        return Measures(self.length[index], *(None if own is None else own[index] for own in self[1:]))


@dataclass(frozen=True, eq=False)
class Ruler:
    """Measures rows. A row's length is that of the longest of `lists`, each cut to the length given with it."""

    lists: Sequence[tuple[str, int]]
    group: str | None = None
    keeping: Keeping | None = None

    def __call__(self, columns: Columns) -> Measures:
        length = np.zeros(row_count(columns), np.int32)
        for name, most in self.lists:
            length = np.maximum(length, np.minimum(columns[lengths_of(name)].values, most).astype(np.int32))
        group = None
        if self.group:
            values = columns[self.group].values
            group = (values if values.dtype.kind in "iub" else row_hash([values], 0)).astype(np.int64)
        return Measures(length, group, self.keeping(columns).astype(np.int32) if self.keeping else None)

    def over(self, view: View) -> Measures:
        """Of all rows, of which there must be one. Neighbouring blocks are read together."""
        names = {PART_ROW, *(lengths_of(name) for name, _ in self.lists), *filter(None, [self.group])}
        names |= self.keeping.names if self.keeping else set()
        measure = functools.partial(fold_blocks, self, Measures.concatenate, names)
        return Measures.concatenate(list(view.executor.stream(measure, view.jobs(_JOB_BYTES))))


def lists_of(view: View, options: LoaderOptions) -> list[tuple[str, int]]:
    """The stored lists that a row's length is taken from, and the length that a batch cuts each to."""
    keys = {output.key: output for output in outputs(view.pipeline, view.fields)}
    lists = []
    for name in options.length_of or [key for key, output in keys.items() if output.is_list and output.role == "input"]:
        stored = keys[name].columns if name in keys else [stored_name(view.pipeline, view.fields, name)]
        column = next((each for each in stored if view.fields[each].is_list), None)
        if column is None:
            raise UsageError(f"length_of names '{name}', which is not a list. Name an input or a target of lists.")
        lists.append((column, (name in keys and keys[name].length) or _MOST))
    if not lists:
        raise UsageError(
            "These options go by the length of rows, but no input holds lists. Name a list with length_of, "
            "or give a plain batch size."
        )
    return list(dict.fromkeys(lists))


def group_of(view: View, options: LoaderOptions) -> str | None:
    """The stored column of `group_by`."""
    if options.group_by is None:
        return None
    name = stored_name(view.pipeline, view.fields, options.group_by)
    if view.fields[name].is_list or view.fields[name].shape:
        raise UsageError(f"group_by names {view.fields[name].describe()}. Name a column with one value for each row.")
    return name


class Lengths:
    """A view's measures. Those of as many first blocks as fit a tenth of `memory` are read only once."""

    def __init__(self, view: View, options: LoaderOptions, keeping: Keeping | None, reader: Executor) -> None:
        by_length = options.has_budget or options.buckets or options.order == "laplace"
        self._ruler = Ruler(lists_of(view, options) if by_length else [], group_of(view, options), keeping)
        self._view = replace(view, executor=reader)
        most = options.memory_bytes // 10 // (4 + 8 * bool(options.group_by) + 4 * bool(keeping))
        self._held = int(np.searchsorted(np.cumsum(view.blocks.rows), most, side="right"))

    @functools.cached_property
    def _known(self) -> tuple[Measures, Array]:
        return self._read(slice(self._held))

    def _read(self, blocks: Array | slice) -> tuple[Measures, Array]:
        view = self._view.only(blocks)
        return self._ruler.over(view), offsets_of(view.blocks.rows)

    def of(self, blocks: Sequence[int]) -> list[Measures]:
        """The measures of each of these blocks."""
        lacking = np.unique([block for block in blocks if block >= self._held])
        fresh = self._read(lacking) if len(lacking) else self._known
        found = []
        for block in blocks:
            (measures, before), at = (
                (self._known, block) if block < self._held else (fresh, lacking.searchsorted(block))
            )
            found.append(measures.take(slice(before[at], before[at + 1])))
        return found
