"""Sorting more rows than memory holds: tasks deal them onto piles on disk, by a whole number that is their place.

Each row is written and read once, up to `WAYS` piles, and once more for each further factor of `WAYS`. The calling
process sees no row, only a few numbers for each fragment.
"""

import functools
import itertools
import operator
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from dcdask.columns import Array, Column, Columns, concatenate, offsets_of, stretches, take
from dcdask.execution import Executor
from dcdask.execution.allocator import keep_freed_memory
from dcdask.pipeline.contents import ROW_BYTES
from dcdask.store.storage import Storage
from dcdask.view.spilling import Fill, Fragment, Spill
from dcdask.view.writing import row_sizes

TASK_BYTES = 32_000_000  # of rows that a task holds at once
INDEX_BYTES = 32  # that it needs for each row besides its values
WAYS = 256  # piles that a task deals onto: more would make fragments too small to be worth a read
PLACE = "`place"
FOLDER = "piles"


def shares(nbytes: float) -> int:
    """Among how many tasks to share rows of this size."""
    return int(nbytes // TASK_BYTES) + 1


def spans(sizes: Array, tasks: int = 1) -> list[slice]:
    """Runs of items with these sizes, each of about as much as that many tasks hold."""
    return stretches(sizes, tasks * TASK_BYTES)


def loaded(fragments: Sequence[Fragment]) -> Columns:
    return concatenate([fragment.filled() for fragment in fragments])


@dataclass(frozen=True, eq=False)
class Pile:
    """The rows with places from `low` up to `high`, in the order in which they were dealt."""

    low: int
    high: int
    weight: int
    spills: Sequence[Spill]
    number: int

    def batches(self) -> list[list[Fragment]]:
        """Its fragments, as many at a time as a task holds."""
        spills = [spill for spill in self.spills if spill.weights[self.number]]
        weights = np.array([spill.weights[self.number] for spill in spills])
        return [[spill.fragment(self.number) for spill in spills[span]] for span in spans(weights)]


class Dealer:
    """Deals places from `low` up to `high` onto about `count` piles, of equal width but for further `cuts`."""

    def __init__(self, storage: Storage, low: int, high: int, count: int, cuts: Iterable[int] = ()) -> None:
        self.storage, self.folder = storage, f"{FOLDER}/{uuid.uuid4().hex}"
        self.width, self.cuts = max(-((low - high) // min(count, WAYS)), 1), np.array(list(cuts), np.int64)
        self.edges = np.union1d(np.append(np.arange(low, high, self.width), high), self.cuts)

    def deal(self, places: Array, columns: Columns, rows: Array | None = None, fill: Fill | None = None) -> Spill:
        """Deal these `rows` of the columns, or all, in a task. With `fill`, ROW_BYTES has their sizes in full."""
        keep_freed_memory()
        keys = (places - self.edges[0]) // self.width + np.searchsorted(self.cuts, places, side="right")
        order = np.argsort(keys.astype(np.min_scalar_type(keys.max())), kind="stable")
        places, rows = places[order], order if rows is None else rows[order]
        bounds = np.searchsorted(places, self.edges)  # those below an edge all come first
        sizes = columns[ROW_BYTES].values if fill else row_sizes(columns)
        fragments = (
            take(columns, rows[a:b]) | {PLACE: Column(places[a:b])} if b > a else None
            for a, b in itertools.pairwise(bounds.tolist())
        )
        weights = np.diff(offsets_of(sizes[rows] + INDEX_BYTES)[bounds])
        return Spill.write(self.storage, self.folder, fragments, weights, fill)

    def piles(self, executor: Executor, spills: Iterable[Spill], pieces: Callable[[Pile], int]) -> list[Pile]:
        """The piles that have rows, in order. One that should be in several `pieces` is dealt again."""
        spills, found = list(spills), []
        weights = sum((spill.weights for spill in spills), np.zeros(len(self.edges) - 1, np.int64))
        for number in np.flatnonzero(weights).tolist():
            low, high = self.edges[number : number + 2].tolist()
            pile = Pile(low, high, int(weights[number]), spills, number)
            if high - low == 1 or pieces(pile) == 1:
                found.append(pile)
            else:
                finer = Dealer(self.storage, low, high, pieces(pile))
                dealt = executor.stream(functools.partial(deal_again, finer), pile.batches())
                found += finer.piles(executor, itertools.chain.from_iterable(dealt), pieces)
        if found and not any(pile.spills is spills for pile in found):
            delete(executor, self.storage, self.folder)
        return found


def delete(executor: Executor, storage: Storage, folder: str = FOLDER) -> None:
    executor.call(operator.methodcaller("delete", folder), storage)


def deal_again(dealer: Dealer, fragments: Sequence[Fragment]) -> list[Spill]:
    alike = itertools.groupby(fragments, key=lambda fragment: fragment.fill)
    held = ((concatenate([fragment.read() for fragment in own]), fill) for fill, own in alike)
    return [dealer.deal(columns.pop(PLACE).values, columns, fill=fill) for columns, fill in held]


def singly(pile: Pile) -> int:
    """As `pieces`: a pile for each place."""
    return pile.high - pile.low
