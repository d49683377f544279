"""What the block table counts: the kind of each row, and its chance of being in an epoch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from dcdask.columns import Array, Columns, Field, row_count
from dcdask.stats.weighter import Weighing, Weighter
from dcdask.view.blocks import fixed_point
from dcdask.view.slabs import ORIGIN, PART_ROW, SHARE


@dataclass(frozen=True)
class Kinds:
    """Numbers rows by what each batch should have its share of: their class and, in a mix, their origin."""

    labelled: bool
    classes: int
    origins: int

    @classmethod
    def of(cls, labelled: bool, classes: int, fields: Mapping[str, Field]) -> Self:
        origins = fields[ORIGIN].span[1] + 1 if ORIGIN in fields else 1
        return cls(labelled, classes, origins if origins * (classes + 1) < 2**15 else 1)

    @property
    def count(self) -> int:
        """Not counting the kind -1."""
        return self.origins * (self.classes + 1) - 1

    @property
    def names(self) -> set[str]:
        return {PART_ROW, *["label"] * self.labelled, *[ORIGIN] * (self.origins > 1)}

    def __call__(self, columns: Columns) -> Array:
        labels = labels_of(columns, self.labelled)
        return labels + (self.classes + 1) * columns[ORIGIN].values if self.origins > 1 else labels


@dataclass(frozen=True, eq=False)
class Keeping:
    """A row's keep probability: the weighter's K, times its origin's share in a mix, times `fraction`."""

    weighing: Weighing
    weighter: Weighter | None
    shared: bool = False
    fraction: float = 1.0

    @property
    def names(self) -> set[str]:
        return {PART_ROW, *(self.weighing.names if self.weighter else ()), *[SHARE] * self.shared}

    def __call__(self, columns: Columns) -> Array:
        """In units of ONE."""
        keep = np.full(row_count(columns), self.fraction)
        if self.weighter:
            keep *= self.weighter.probabilities(self.weighing, columns)
        return fixed_point(keep * columns[SHARE].values if self.shared else keep)


def labels_of(columns: Columns, labelled: bool) -> Array:
    return columns["label"].values if labelled else np.full(row_count(columns), -1)
