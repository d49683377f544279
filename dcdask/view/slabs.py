"""Reading rows: from a part, through a view's steps."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dcdask.columns import Array, Column, Columns, Field, concatenate
from dcdask.errors import DamagedStoreError
from dcdask.hashing import text_word
from dcdask.store import groups
from dcdask.store.parts import Part, cached_group
from dcdask.store.sealed import decoding, demand
from dcdask.store.shards import Empty, check_spans
from dcdask.store.storage import Storage
from dcdask.view.blocks import item_bytes
from dcdask.view.scratch import Scratch

# Columns that are the same throughout a slab, and so are not stored unless a part mixes files.
CONSTANT_FIELDS = {
    "source_file": Field("object"),
    "source_id": Field("uint64"),
    "split": Field("object"),
    "weight_scale": Field("float64"),
}
# Columns that views keep for themselves. No user's name holds a backtick.
PART_ROW = "`row"  # the row's number in its part; never stored
READ_ROW = "`read row"  # the row's number among those that are read together
ORIGIN = "`origin"  # in a mix: the number of the row's collection
SHARE = "`share"  # in a mix: the probability that an epoch keeps the row
_LENGTHS = "`lengths "
UNBOUNDED = 2**40
SEVERAL = "(several files)"  # the path and identity of a slab whose rows were copied from all over a view


def lengths_of(name: str) -> str:
    """A column that can be read from any view: the length of each of these lists. It decodes no elements."""
    return _LENGTHS + name


def measured_list(name: str) -> str | None:
    """The inverse of `lengths_of`; None for any other column."""
    return name.removeprefix(_LENGTHS) if name.startswith(_LENGTHS) else None


def most_bytes(fields: Mapping[str, Field], names: Collection[str]) -> int:
    """What these columns of one row take at most: UNBOUNDED with a list or a text. Views' own are numbers."""
    known = [fields[name] for name in names if name in fields and name not in CONSTANT_FIELDS]
    if any(field.is_list or field.is_text for field in known):
        return UNBOUNDED
    return sum(map(item_bytes, known)) + 8 * (len(names) - len(known))


class Step(ABC):
    """A pure function of columns. What it makes of a row depends on that row alone."""

    only_chooses = False  # it changes no row, and takes those of many slabs at once. Others get neighbours in one slab

    @property
    @abstractmethod
    def key(self) -> str:
        """Equal for steps that do the same."""

    @abstractmethod
    def needs(self, names: Collection[str]) -> set[str]:
        """The columns from which it can give `names`."""

    @abstractmethod
    def __call__(self, columns: Columns, names: Collection[str]) -> Columns: ...


@dataclass(frozen=True, eq=False)
class Shelf:
    """What the slabs of one version share."""

    storage: Storage
    opening: str
    fields: Mapping[str, Field]  # files may hold a column in different types: this one holds them all
    classes: Sequence[str]
    scratch: Scratch | None = None  # where the parts are temporary


@dataclass(frozen=True, eq=False, slots=True)
class Slab:
    """The rows of one split in one part, and the steps that a view puts them through."""

    shelf: Shelf
    part: Part
    path: str
    identity: str
    split: str
    weight_scale: float = 1.0
    steps: tuple[Step, ...] = ()

    def then(self, step: Step) -> "Slab":
        return replace(self, steps=(*self.steps, step))

    def needs(self, names: Collection[str]) -> list[Collection[str]]:
        """These columns, then those that each step needs for them, from the last step to the first."""
        wanted = [names]
        for step in reversed(self.steps):
            wanted.append(step.needs(wanted[-1]))
        return wanted

    def read(self, start: int, stop: int, names: Collection[str]) -> Columns:
        """These columns of what the steps make of the part's rows `start` to `stop`."""
        return read_rows([(self, start, stop)], names)

    def constant(self, name: str) -> Any:
        if name == "source_id":
            return text_word(self.identity)
        return {"source_file": self.path, "split": self.split, "weight_scale": self.weight_scale}[name]


Read = tuple[Slab, int, int]  # rows of its part, from start to stop


def read_rows(reads: Sequence[Read], names: Collection[str], empty: Empty = np.empty) -> Columns:
    """What the steps make of these rows. Several reads must share their shelf and steps, which must only choose."""
    slab = reads[0][0]
    wanted = slab.needs(names)
    columns = read_stored(reads, wanted.pop(), empty)
    for step in slab.steps:
        columns = step(columns, wanted.pop())
    return columns


def read_stored(reads: Sequence[Read], names: Collection[str], empty: Empty = np.empty) -> Columns:
    """The rows of slabs on one shelf, end to end and before any step. That costs little more than one of the reads."""
    slab = reads[0][0]
    try:
        return _together(slab.shelf, reads, names, empty)
    except DamagedStoreError as error:
        if len(reads) > 1:  # either the parts are not laid out alike, or this finds the damaged one
            return concatenate([read_stored([read], names) for read in reads])
        if slab.shelf.scratch:
            raise DamagedStoreError(f"{error} It is a temporary copy of rows: make the view again.") from None
        raise DamagedStoreError(
            f"{error} The part {slab.part.fingerprint} was made from {slab.path}. "
            f"Rebuild it with `dcdask validate --repair {slab.shelf.storage.url}`."
        ) from None


@contextlib.contextmanager
def stored_lists(reads: Sequence[Read], names: Collection[str]) -> Iterator[list[groups.Table]]:
    """Where these lists of numbers lie, for code that decodes them itself. `read_stored` copes with more than this."""
    shelf, spans = reads[0][0].shelf, _spans(reads)
    with decoding(shelf.storage, spans[0][0].folder):
        tables = groups.tables(spans, names)
        for members, ranges, offsets in tables:
            form = (offsets is not None, ranges[0][0].shape[2:], ranges[0][0].dtype)
            demand(all(shelf.fields[name].form == form for name in members.values()), "the manifest's types")
            check_spans(ranges, list(members))  # before memory is set aside for them
        yield tables


def _spans(reads: Sequence[Read]) -> list[groups.Span]:
    shelf = reads[0][0].shelf
    return [(cached_group(shelf.storage, slab.part, shelf.opening), start, stop) for slab, start, stop in reads]


def _together(shelf: Shelf, reads: Sequence[Read], names: Collection[str], empty: Empty) -> Columns:
    spans = _spans(reads)
    group, sizes = spans[0][0], [stop - start for _, start, stop in reads]
    with decoding(shelf.storage, group.folder):
        columns = groups.read(spans, [name for name in names if name in group.columns], empty)
        for name, column in columns.items():  # kernels trust these types, and a manifest could be forged
            field, values = shelf.fields[name], column.values
            if (column.offsets is not None, values.shape[1:], values.dtype) != field.form:
                demand(Field.of(column).kind == field.kind, f"the manifest's type for '{name}'")
                columns[name] = column.with_values(values.astype(field.dtype))
        if "label" in columns and shelf.classes:
            columns["label"] = Column(_labels(columns["label"].values, spans, shelf.classes))
        for name in set(names) - columns.keys():
            if name == PART_ROW:
                values = np.concatenate([np.arange(start, stop) for _, start, stop in reads])
            elif name == READ_ROW:
                values = np.arange(sum(sizes))
            elif measured := measured_list(name):
                values = groups.lengths(spans, measured)
            else:
                values = np.array([read[0].constant(name) for read in reads], CONSTANT_FIELDS[name].dtype).repeat(sizes)
            columns[name] = Column(values)
    return columns


def _labels(labels: Array, spans: Sequence[groups.Span], classes: Sequence[str]) -> Array:
    if any(group.class_names is not None for group, _, _ in spans):
        own = np.split(labels, np.cumsum([stop - start for _, start, stop in spans[:-1]], dtype=int))
        numbers = [
            class_numbers(classes if group.class_names is None else group.class_names, classes) for group, _, _ in spans
        ]
        labels = np.concatenate([table[part] for table, part in zip(numbers, own, strict=True)])
    demand(labels.min(initial=0) >= -1 and labels.max(initial=0) < len(classes), "labels of the version's classes")
    return labels


def class_numbers(own: Sequence[str], classes: Sequence[str]) -> Array:
    """For a part that numbers the class names that it met: the version's numbers. -1 stays -1."""
    numbers = {name: number for number, name in enumerate(classes)}
    return np.array([*(numbers[name] for name in own), -1], np.int64)
