"""The block table: a few numbers for each run of rows that is read at once."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from dcdask.columns import Array, Field

GROUPS = 32  # beyond this many, classes share the columns of `shares`
ONE = 2**30  # keep probabilities are summed in these units, so that every sum is exact


@dataclass(frozen=True, eq=False)
class Table:
    """Arrays with a line for each block."""

    def __getitem__(self, index: Array | slice) -> Self:
        return type(self)(**{name: array[index] for name, array in vars(self).items()})

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        return cls(**{f.name: np.concatenate([getattr(table, f.name) for table in tables]) for f in fields(cls)})


@dataclass(frozen=True, eq=False)
class Mixture(Table):
    """How much each block holds (rows, or keep probability in units of ONE), and of which classes."""

    total: Array
    dominant: Array
    shares: Array

    @classmethod
    def of(cls, counts: Array, blocks: int, classes: int) -> Self:
        """From lines of (block, label, amount), where no pair of block and label occurs twice."""
        block, label, amount = counts.T
        total, dominant = np.zeros(blocks, np.int64), np.zeros(blocks, np.int16)
        np.add.at(total, block, amount)
        rising = np.argsort(amount, kind="stable")
        dominant[block[rising]] = label[rising]
        shares = np.zeros((blocks, min(classes + 1, GROUPS)))
        np.add.at(shares, (block, (label + 1) % GROUPS), amount)
        return cls(total, dominant, (shares / np.maximum(total, 1)[:, None]).astype(np.float16))


def class_counts(labels: Array, block: int, amounts: Array | None = None) -> Array:
    """One block's lines for `Mixture.of`."""
    sums = np.bincount(labels + 1, amounts).astype(np.int64)
    present = np.flatnonzero(sums)
    return np.column_stack([np.full(len(present), block), present - 1, sums[present]])


@dataclass(frozen=True, eq=False)
class Blocks(Mixture):
    """`start` and `stop` count the part's rows; `total` and `nbytes` describe what the slab's steps leave."""

    slab: Array
    start: Array
    stop: Array
    nbytes: Array

    @classmethod
    def none(cls) -> Self:
        empty = np.empty(0, np.int64)
        return cls(**vars(Mixture.of(empty.reshape(0, 3), 0, 0)), slab=empty, start=empty, stop=empty, nbytes=empty)

    def __len__(self) -> int:
        return len(self.slab)

    @property
    def rows(self) -> Array:
        return self.total


def item_bytes(field: Field) -> int:
    """The memory for one value or element; for text, that of a short one."""
    return 64 if field.is_text else np.dtype(field.dtype).itemsize * math.prod(field.shape)


def fixed_point(probabilities: Array) -> Array:
    return np.rint(probabilities * ONE).astype(np.int64)
