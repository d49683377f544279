"""Reading rows: from a part, through a view's steps."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dcdask.columns import Array, Column, Columns, Field, constant
from dcdask.errors import DamagedStoreError
from dcdask.hashing import text_word
from dcdask.store.parts import Part, cached_group
from dcdask.store.sealed import decoding, demand
from dcdask.store.storage import Storage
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
ORIGIN = "`origin"  # in a mix: the number of the row's collection
SHARE = "`share"  # in a mix: the probability that an epoch keeps the row
_LENGTHS = "`lengths "
SEVERAL = "(several files)"  # the path and identity of a slab whose rows were copied from all over a view


def lengths_of(name: str) -> str:
    """A column that can be read from any view: the length of each of these lists. It decodes no elements."""
    return _LENGTHS + name


def measured_list(name: str) -> str | None:
    """The inverse of `lengths_of`; None for any other column."""
    return name.removeprefix(_LENGTHS) if name.startswith(_LENGTHS) else None


class Step(ABC):
    """A pure function of columns. What it makes of a row depends on that row alone."""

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

    def read(self, start: int, stop: int, names: Collection[str]) -> Columns:
        """These columns of what the steps make of the part's rows `start` to `stop`."""
        wanted = [names]
        for step in reversed(self.steps):
            wanted.append(step.needs(wanted[-1]))
        try:
            columns = self._stored(start, stop, wanted.pop())
        except DamagedStoreError as error:
            if self.shelf.scratch:
                raise DamagedStoreError(f"{error} It is a temporary copy of rows: make the view again.") from None
            raise DamagedStoreError(
                f"{error} The part {self.part.fingerprint} was made from {self.path}. "
                f"Rebuild it with `dcdask validate --repair {self.shelf.storage.url}`."
            ) from None
        for step in self.steps:
            columns = step(columns, wanted.pop())
        return columns

    def _stored(self, start: int, stop: int, names: Collection[str]) -> Columns:
        group = cached_group(self.shelf.storage, self.part, self.shelf.opening)
        with decoding(self.shelf.storage, self.part.folder):
            columns = group.read(start, stop, [name for name in names if name in group.columns])
            for name, column in columns.items():  # kernels trust these types, and a manifest could be forged
                field, values = self.shelf.fields[name], column.values
                if (column.offsets is not None, values.shape[1:], values.dtype) != field.form:
                    demand(Field.of(column).kind == field.kind, f"the manifest's type for '{name}'")
                    columns[name] = column.with_values(values.astype(field.dtype))
            if "label" in columns and self.shelf.classes:
                columns["label"] = Column(self._labels(columns["label"].values, group.class_names))
            for name in set(names) - columns.keys():
                if name == PART_ROW:
                    columns[name] = Column(np.arange(start, stop))
                elif measured := measured_list(name):
                    columns[name] = Column(group.lengths(start, stop, measured))
                else:
                    columns[name] = constant(self._constant(name), stop - start, CONSTANT_FIELDS[name].dtype)
        return columns

    def _labels(self, stored: Array, own_classes: Sequence[str] | None) -> Array:
        classes = self.shelf.classes
        labels = stored if own_classes is None else class_numbers(own_classes, classes)[stored]
        demand(labels.min(initial=0) >= -1 and labels.max(initial=0) < len(classes), "labels of the version's classes")
        return labels

    def _constant(self, name: str) -> Any:
        if name == "source_id":
            return text_word(self.identity)
        return {"source_file": self.path, "split": self.split, "weight_scale": self.weight_scale}[name]


def class_numbers(own: Sequence[str], classes: Sequence[str]) -> Array:
    """For a part that numbers the class names that it met: the version's numbers. -1 stays -1."""
    numbers = {name: number for number, name in enumerate(classes)}
    return np.array([*(numbers[name] for name in own), -1], np.int64)
