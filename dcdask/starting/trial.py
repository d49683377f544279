"""One file's share of a check: a few entries through the whole pipeline, and many through its cuts and labels."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numcodecs import blosc

from dcdask.columns import Array, Column, Field, broadcast
from dcdask.conversion.recipe import Recipe
from dcdask.conversion.rows import Converted, convert_entries
from dcdask.conversion.survey import steps_of
from dcdask.conversion.tasks import OpenFile, Task, on_file, training_rows
from dcdask.errors import DataError
from dcdask.store.versions import SourceFile


@dataclass(frozen=True)
class Trial:
    """Counts are those of the first `looked` entries."""

    path: str
    error: DataError | None = None
    file: SourceFile | None = None
    looked: int = 0
    fields: dict[str, Field] = field(default_factory=dict)
    row_bytes: float = 0  # as stored
    void: frozenset[str] = frozenset()  # the columns that held missing values alone
    ledger: Sequence[int] = ()
    splits: Sequence[int] = ()
    classes: Counter[str] = field(default_factory=Counter)  # of the training rows
    weight_classes: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Trier:
    recipe: Recipe
    light: Recipe  # without inputs, targets and metadata
    few: int
    many: int

    @classmethod
    def of(cls, recipe: Recipe, few: int, many: int) -> "Trier":
        light = recipe.pipeline.changed(inputs={"source_entry": "source_entry"}, targets=None, metadata=None)
        return cls(recipe, Recipe(light), few, many)

    def __call__(self, path: str) -> Trial:
        try:
            return on_file(self.recipe, Task(0, path), self._try)
        except DataError as error:
            return Trial(path, error)

    def _try(self, source: OpenFile) -> Trial:
        file, found = source.file, source.file.survey
        if not file.entries:
            return Trial(source.path, file=replace(file, survey=found | {"sum": 0}))
        few = convert_entries(self.recipe, source.origin, [0, min(file.entries, self.few, found["step"])], False)
        for names in self.recipe.contents.inputs.values():  # the lists of an input must be of equal lengths
            broadcast([(name, few.columns[name]) for name in names])
        looked = min(file.entries, self.many)
        steps = steps_of(source.origin.table.boundaries(found["used"]), found, 0, looked)
        many = convert_entries(self.light, source.origin, steps, found["total"] is None)
        pipeline, training = self.light.pipeline, training_rows(self.light, many, ["label", "weight_class"])
        names = many.facts.get("class_names") or list((pipeline.labels and pipeline.labels.classes) or [])
        return Trial(
            source.path,
            file=replace(file, survey=found | {"sum": many.facts["sum"]}),
            looked=looked,
            fields={name: Field.of(column) for name, column in few.columns.items()},
            row_bytes=_row_bytes(few),
            void=frozenset(name for name, column in few.columns.items() if _is_void(column)),
            ledger=many.facts["ledger"],
            splits=many.split_rows,
            classes=_counted(training.get("label"), names),
            weight_classes=_counted(training.get("weight_class"), list(self.light.weights.classes or [])),
        )


def _counted(column: Column | None, names: Sequence[str]) -> Counter[str]:
    counts: Sequence[int] | Array = (
        np.bincount(column.values[column.values >= 0], minlength=len(names)) if column is not None else []
    )
    return Counter({names[at] if names else str(at): int(count) for at, count in enumerate(counts)})


def _is_void(column: Column) -> bool:
    return column.values.dtype.kind == "f" and column.values.size > 0 and not np.isfinite(column.values).any()


def _row_bytes(rows: Converted) -> float:
    """NaN where there is no row to tell."""
    columns = rows.columns.values()
    lengths = {id(column.offsets): np.diff(column.offsets) for column in columns if column.offsets is not None}
    total = sum(map(_packed, [*(column.values for column in columns), *lengths.values()]))
    return total / count if (count := sum(rows.split_rows)) else math.nan


def _packed(values: Array) -> int:
    """Bitshuffle acts only on a multiple of eight values."""
    flat = (
        np.frombuffer("".join(values).encode(errors="replace"), np.uint8) if values.dtype == object else values.ravel()
    )
    return len(blosc.compress(np.pad(flat, (0, -len(flat) % 8)), b"lz4", 1, blosc.BITSHUFFLE))
