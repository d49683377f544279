"""Each row's lists cut into pieces, which become rows."""

import functools
import itertools
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from dcdask.columns import Array, Column, Columns, Field, Rows, Runs, offsets_of, owners, positions
from dcdask.errors import UsageError, listing, warn
from dcdask.hashing import fingerprint
from dcdask.pipeline import Contents
from dcdask.pipeline.contents import ROW_BYTES
from dcdask.pipeline.outputs import stored_name
from dcdask.view.blocks import item_bytes
from dcdask.view.choosing import at_most
from dcdask.view.slabs import Step, lengths_of, measured_list
from dcdask.view.view import View
from dcdask.view.writing import recut

START = "segment_start"


@dataclass(frozen=True)
class Segments(Step):
    size: int
    step: int
    tails: bool
    cut: tuple[str, ...]  # in any one row, those of these lists that are not empty are equally long
    leads: tuple[str, ...]  # enough of them to tell that length
    element_bytes: int
    parent: str | None  # where the rows are segments already: the new name for their own start

    @property
    def key(self) -> str:
        return fingerprint("segments", self.size, self.step, self.tails, self.cut)

    def needs(self, names: Collection[str]) -> set[str]:
        own = {*names} - {START, self.parent or START}
        return {*map(lengths_of, self.leads), *own, *[START] * bool(self.parent)}

    def __call__(self, columns: Columns, names: Collection[str]) -> Columns:
        lengths = np.max([columns[lengths_of(name)].values for name in self.leads], axis=0)
        last = lengths - (1 if self.tails else self.size)  # where a segment may still start
        numbered = offsets_of(np.maximum(last // self.step + 1, 0))
        row, start = owners(numbered), positions(numbered) * self.step
        repeated, pieces, result = Rows(row), {}, {}
        for name in names:
            if name in self.cut:
                column = columns[name]
                if id(column.offsets) not in pieces:
                    pieces[id(column.offsets)] = self._runs(column, row, start)
                result[name] = pieces[id(column.offsets)].of(column)
            elif measured_list(name) in self.cut:
                result[name] = Column(np.clip(columns[name].values[row] - start, 0, self.size))
            elif name == START:
                result[name] = Column(start + columns[START].values[row] if self.parent else start)
            elif name == ROW_BYTES:
                rest = np.maximum(columns[name].values - lengths * self.element_bytes, 0)
                result[name] = Column(rest[row] + np.minimum(lengths[row] - start, self.size) * self.element_bytes + 8)
            else:
                result[name] = repeated.of(columns[START if name == self.parent else name])
        return result

    def _runs(self, column: Column, row: Array, start: Array) -> Runs:
        assert column.offsets is not None
        lengths = np.diff(column.offsets)[row]
        return Runs(column.offsets[row] + np.minimum(start, lengths), np.clip(lengths - start, 0, self.size))


def segmented(view: View, size: int, step: int, keys: Sequence[str] | None, tails: bool) -> View:
    """A segment starts at every multiple of `step` inside a row's lists. `keys` names the lists to cut."""
    contents, fields = Contents(view.pipeline), view.fields
    if START in fields and START not in view.row_key:
        raise UsageError(f"The store has a column '{START}' of its own. Rename it in the pipeline.")
    cut, leads = _aligned(view, contents, keys)
    if empty := len(at_most(view, leads, 0)):
        warn(f"{empty:,} of {len(view):,} rows have no elements in {listing(leads)}, and give no segment.")
    names = (f"{START}_{depth}" for depth in itertools.count(1))
    parent = next(name for name in names if name not in fields) if START in fields else None
    element_bytes = sum(item_bytes(fields[name]) for name in cut)
    inputs = view.pipeline.to_dict()["inputs"]
    for name, spec in view.pipeline.inputs.items():
        if spec.length and set(contents.inputs[name]) & set(cut):
            inputs[name]["length"] = min(spec.length, size)
    new = parent or START
    return recut(
        view.then(
            Segments(size, step, tails, cut, leads, element_bytes, parent),
            pipeline=view.pipeline.changed(inputs=inputs),
            fields={**fields, new: Field("int64")},
            row_key=(*view.row_key, new),
        )
    )


def _aligned(view: View, contents: Contents, keys: Sequence[str] | None) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The lists to cut, and those of them to read for a row's length."""
    by_key = {name: [stored] for name, stored in contents.targets.items()} | {
        name: contents.inputs[name] for name in view.pipeline.inputs
    }
    named = [name for key in keys or () for name in by_key.get(key) or [stored_name(view.pipeline, view.fields, key)]]
    first = [name for key in view.pipeline.inputs for name in by_key[key]]
    lists = [name for name in dict.fromkeys(named if keys else [*first, *view.fields]) if view.fields[name].is_list]
    if not lists:
        where = f"None of {listing(keys)} is a list" if keys else "This collection has no list"
        raise UsageError(f"{where}, so there is nothing to cut into segments. Fixed arrays are not cut.")
    if not len(view):
        return tuple(lists), (lists[0],)
    measures = list(map(lengths_of, lists))
    compare = functools.partial(_compare, measures, np.array([[view.fields[name].arrangement] for name in lists]))
    both, unequal, alone = view.fold(compare, functools.partial(np.sum, axis=0), measures)
    cut: list[int] = []
    for number, name in enumerate(lists):
        clash = next((other for other in cut if unequal[number, other]), None)
        if clash is None:
            cut.append(number)
        elif keys or 2 * unequal[number, clash] < both[number, clash]:
            raise UsageError(
                f"'{name}' and '{lists[clash]}' do not line up in {unequal[number, clash]:,} of {len(view):,} rows, so "
                "they cannot be cut together. Filter those rows out, or name only the lists to cut with keys=[...]."
            )
    leads: list[int] = []
    for number in sorted(cut, key=lambda each: -both[each, each]):
        if all(alone[number, lead] for lead in leads):
            leads.append(number)
    return tuple(lists[number] for number in cut), tuple(lists[number] for number in leads)


def _compare(measures: Sequence[str], arrangements: Array, columns: Columns) -> Array:
    """For each pair of lists, the rows in which both have elements; those do not line up; only the first has any."""
    kinds = [(columns[name].values.tobytes(), *own) for name, own in zip(measures, arrangements, strict=True)]
    distinct, kind = np.unique([kinds.index(own) for own in kinds], return_inverse=True)  # most lists come in groups
    lengths, arrangements = np.array([columns[measures[n]].values for n in distinct]), arrangements[distinct]
    counts = []
    for own, arrangement in zip(lengths, arrangements, strict=True):
        both = (own > 0) & (lengths > 0)
        unequal = both & ((own != lengths) | (arrangement != arrangements))
        counts.append([each.sum(axis=1) for each in (both, unequal, (own > 0) & ~both)])
    return np.array(counts).swapaxes(0, 1)[:, kind][:, :, kind]
