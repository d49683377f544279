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
_BLOCKS, _WINDOW, _ROWS, _KEEP = range(4)


@dataclass(frozen=True)
class Draw:
    """An epoch's randomness. NumPy promises never to change RandomState, so saved states stay valid."""

    seed: int
    epoch: int

    def _state(self, purpose: int, number: int = 0) -> np.random.RandomState:
        words = [self.seed % 2**32, self.seed // 2**32 % 2**32, self.epoch % 2**32, purpose, number]
        return np.random.RandomState(words)

    def streams(self) -> np.random.RandomState:
        return self._state(_BLOCKS)

    def window(self, number: int, rows: int) -> Array:
        return self._state(_WINDOW, number).permutation(rows)

    def block(self, number: int, rows: int) -> Array:
        return self._state(_ROWS, number).permutation(rows)

    def kept(self, sums: Array) -> tuple[Array, Array]:
        """Systematic sampling over blocks with these sums of K: how many rows each keeps, and its phase."""
        whole, fraction = np.divmod(sums, ONE)
        carried, phases = np.divmod(offsets_of(fraction) + self._state(_KEEP).randint(ONE), ONE)
        return whole + np.diff(carried), phases[:-1]

    def kept_rows(self, number: int, probabilities: Array, phase: int) -> Array:
        """The rows that a block keeps, in random order. `probabilities` are in units of ONE."""
        rows = self.block(number, len(probabilities))
        return rows[np.diff((offsets_of(probabilities[rows]) + phase) // ONE) > 0]


class Order:
    """The sequence for blocks that give `rows` each. Without a draw, it is their stored order."""

    def __init__(self, rows: Array, streams: Array, windows: int, draw: Draw | None) -> None:
        self.windows, self._draw = windows, draw
        random = draw.streams() if draw else None
        blocks = random.permutation(len(rows)) if random else np.arange(len(rows))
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
        return np.column_stack([self._blocks[at], low - start, high - start])[low < high]

    def permutation(self, window: int) -> Array:
        rows = self.start(window + 1) - self.start(window)
        return self._draw.window(window, rows) if self._draw else np.arange(rows)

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
