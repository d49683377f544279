"""Which curve of a plot each row belongs to."""

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dcdask.columns import Array, Columns, row_count
from dcdask.errors import UsageError
from dcdask.view import View
from dcdask.view.formula import Formula

MOST_CURVES = 10  # as many as there are colours that everyone can tell apart
_MOST_VALUES = 100_000


@dataclass(frozen=True)
class Curves:
    """The largest few of some named groups, in their own order, and a last curve for all other rows."""

    own: tuple[str, ...]
    rest: str

    @classmethod
    def of(cls, sizes: Mapping[str, float], unnamed: str = "unlabelled") -> "Curves":
        largest = set(sorted(sizes, key=lambda name: -sizes[name])[:MOST_CURVES])
        rest = "all others" if len(sizes) > MOST_CURVES else unnamed if sizes else "all rows"
        return cls(tuple(name for name in sizes if name in largest), rest)

    @property
    def names(self) -> list[str]:
        return [*self.own, self.rest]

    def numbers(self, names: Sequence[str]) -> Array:
        """The curve of each name, and lastly that of the label -1."""
        places = {name: place for place, name in enumerate(self.own)}
        return np.array([*(places.get(name, len(places)) for name in names), len(places)], np.int64)


@dataclass(frozen=True, eq=False)
class Grouping:
    """Gives each row the number of its curve: by the place of the formula's value in `keys`, or by its label."""

    curves: Curves
    numbers: Array
    formula: Formula | None = None
    keys: Array | None = None

    @classmethod
    def by_class(cls, view: View, curves: Curves) -> "Grouping":
        return cls(curves, curves.numbers(view.classes), Formula(view, "label") if view.pipeline.labels else None)

    @classmethod
    def by(cls, view: View, text: str | None) -> "Grouping":
        """By class for `label`, by the values of any other expression, or all together for None."""
        if text is None:
            return cls(Curves.of({}), np.zeros(1, np.int64))
        if text == "label":
            return cls.by_class(view, class_curves((view, class_rows(view))))
        formula = Formula(view, text)
        sizes = view.fold(functools.partial(count_values, formula), _merge_values, formula.names)
        keys = sorted(sizes)
        names = [key if isinstance(key, str) else f"{text}: {key}" for key in keys]
        curves = Curves.of(dict(zip(names, map(sizes.__getitem__, keys), strict=True)), "missing")
        dtype = formula({name: view.fields[name].empty() for name in formula.names}).dtype
        return cls(curves, curves.numbers(names), formula, np.array(keys, dtype))

    @property
    def names(self) -> frozenset[str]:
        return self.formula.names if self.formula else frozenset()

    def __call__(self, columns: Columns) -> Array:
        if self.formula is None:
            return np.full(row_count(columns), self.numbers[-1])
        values = self.formula(columns)
        return self.numbers[values if self.keys is None else np.searchsorted(self.keys, values)]


def class_rows(view: View) -> dict[str, Array]:
    """For each split, the rows of each class and lastly the unlabelled ones."""
    if not view.pipeline.labels:
        return {split: np.array([*[0] * len(view.classes), rows]) for split, rows in view.splits.items()}
    count = functools.partial(count_classes, len(view.classes) + 1)
    return {split: view.split(split).fold(count, functools.partial(np.sum, axis=0), ["label"]) for split in view.splits}


def class_curves(*counted: tuple[View, Mapping[str, Array]]) -> Curves:
    """Curves for the classes of views with these `class_rows`."""
    sizes: Counter[str] = Counter()
    for view, rows in counted:
        if view.pipeline.labels:
            sizes.update(dict(zip(view.classes, np.sum(list(rows.values()), axis=0).tolist(), strict=False)))
    return Curves.of(sizes)


def count_classes(size: int, columns: Columns) -> Array:
    return np.bincount(columns["label"].values.astype(np.int64) % size, minlength=size)


def count_values(formula: Formula, columns: Columns) -> Counter[Any]:
    values, counts = np.unique(formula(columns), return_counts=True)
    return Counter({key: n for key, n in zip(values.tolist(), counts.tolist(), strict=True) if key == key})  # not NaN


def _merge_values(counters: Sequence[Counter[Any]]) -> Counter[Any]:
    total: Counter[Any] = Counter()
    for counter in counters:
        total.update(counter)
    if len(total) > _MOST_VALUES:
        raise UsageError(f'`by` has over {_MOST_VALUES:,} different values. Give one with few, such as "pt > 50".')
    return total
