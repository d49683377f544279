"""One epoch's sequence of rows, by arithmetic alone.

Each stream is a shuffled ring of blocks. A window takes its share of rows from every stream, and is
permuted. The sequence is the windows, one after another.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from dcdask.columns import Array, offsets_of, positions
from dcdask.view.blocks import ONE

Interval = tuple[int, int]
_BLOCKS, _WINDOW, _ROWS, _KEEP, _BATCHES = range(5)


@dataclass(frozen=True)
class Draw:
    """The randomness of one pass over the rows (`part` 0), or of one of its epochs.

    NumPy promises never to change RandomState or PCG64, so saved states stay valid.
    """

    seed: int
    number: int
    part: int = 0

    def _state(self, purpose: int, number: int = 0) -> np.random.RandomState:
        return np.random.RandomState(np.random.PCG64([self.number % 2**32, self.part, purpose, number, self.seed]))

    def streams(self) -> np.random.RandomState:
        return self._state(_BLOCKS)

    def window(self, number: int, rows: int) -> Array:
        return self._state(_WINDOW, number).permutation(rows)

    def batches(self, window: int, count: int) -> Array:
        return self._state(_BATCHES, window).permutation(count)

    def block(self, number: int, rows: int) -> Array:
        return self._state(_ROWS, number).permutation(rows)

    def kept(self, sums: Array) -> tuple[Array, Array]:
        """Systematic sampling over blocks with these sums of K: how many rows each keeps, and its phase.

        The first phase is one that makes the total the rounded sum, so that all epochs are equally long.
        """
        random = self._state(_KEEP)
        order = random.permutation(len(sums))
        whole, fraction = np.divmod(sums[order], ONE)
        before = offsets_of(fraction)
        turning = ONE - int(before[-1]) % ONE  # the phase from which the total is rounded up
        first = random.randint(*((0, turning) if turning > ONE // 2 else (turning, ONE)), dtype=np.int64)
        carried, phases = np.divmod(before + first, ONE)
        found = np.empty((2, len(sums)), np.int32)
        found[0, order], found[1, order] = whole + np.diff(carried), phases[:-1]
        return found[0], found[1]

    def kept_rows(self, number: int, probabilities: Array, phase: int) -> Array:
        """The rows that a block keeps, in random order. `probabilities` are in units of ONE."""
        rows = self.block(number, len(probabilities))
        passed = (offsets_of(probabilities[rows]) + phase) // ONE
        return rows[passed[1:] > passed[:-1]]


class Order:
    """The sequence for blocks that give `rows` each. Without a draw, it is their stored order, or its `reverse`.

    A draw shuffles the blocks in runs of `run`.
    """

    def __init__(
        self, rows: Array, streams: Array, windows: int, draw: Draw | None, reverse: bool = False, run: int = 1
    ) -> None:
        self.windows, self._draw, self._reverse = windows, draw, reverse
        random = draw.streams() if draw else None
        blocks = np.arange(len(rows))[:: -1 if reverse else 1]
        if random:
            blocks = (random.permutation(-(-len(rows) // run))[:, None] * run + np.arange(run)).ravel()
            blocks = blocks[blocks < len(rows)]
        self._blocks = blocks[np.argsort(streams[blocks], kind="stable")]
        self._before = offsets_of(rows[self._blocks])
        ends = self._before[offsets_of(np.bincount(streams))]
        self._first, self._size = ends[:-1], np.diff(ends)
        self._phase = self._turn = np.zeros_like(self._size)
        if random and windows > 1:
            self._phase = random.randint(windows, size=len(self._size), dtype=np.int64)
            self._turn = random.randint(np.maximum(self._size, 1), dtype=np.int64)
        self.total = int(self._before[-1])

    def _taken(self, window: int) -> Array:
        """How many rows of each stream lie in the windows before this one."""
        return (self._size * window + self._phase) // self.windows

    def start(self, window: int) -> int:
        return int(self._taken(window).sum())

    def pieces(self, window: int) -> Array:
        """Lines of (block, first, last): which of a block's rows the window holds, before it is permuted."""
        low, high = self._taken(window) + self._turn, self._taken(window + 1) + self._turn
        low, high = (
            np.concatenate([self._first + np.minimum(x, self._size), self._first + np.maximum(x - self._size, 0)])
            for x in (low, high)
        )
        low, high = low[low < high], high[low < high]
        first = np.searchsorted(self._before, low, side="right") - 1
        counts = np.searchsorted(self._before, high) - first
        at = np.repeat(first, counts) + positions(offsets_of(counts))
        start, stop = self._before[at], self._before[at + 1]
        low, high = np.maximum(np.repeat(low, counts), start), np.minimum(np.repeat(high, counts), stop)
        if self._reverse:
            return np.column_stack([self._blocks[at], stop - high, stop - low])[low < high][::-1]
        return np.column_stack([self._blocks[at], low - start, high - start])[low < high]

    def permutation(self, window: int) -> Array:
        rows = self.start(window + 1) - self.start(window)
        return self._draw.window(window, rows) if self._draw else np.arange(rows)[:: -1 if self._reverse else 1]

    def spans(self, intervals: Iterable[Interval]) -> Iterator[tuple[int, int, int]]:
        """These intervals of the sequence as (window, first, last)."""
        for low, high in intervals:
            window = low * self.windows // self.total
            while self.start(window) > low:
                window -= 1
            while low < high:
                start, stop = self.start(window), self.start(window + 1)
                if low < stop:
                    yield window, low - start, min(high, stop) - start
                    low = stop
                window += 1
