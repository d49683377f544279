"""Which rows of the sequence each rank's batches hold, where all batches have one size: by arithmetic alone."""

import bisect
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dcdask.columns import Array
from dcdask.errors import UsageError
from dcdask.loader.layout import Layout
from dcdask.loader.order import Interval


@dataclass(frozen=True)
class Deal:
    """A way of dealing out the rows that are left, and the steps taken under it."""

    world_size: int
    batch_size: int | None
    max_padded: int | None
    max_elements: int | None
    drop_last: bool
    even: bool
    steps: int = 0

    def is_like(self, other: "Deal") -> bool:
        return replace(self, steps=other.steps) == other

    def uneven(self, rows: int) -> UsageError:
        return UsageError(
            f"{rows:,} rows cannot give {self.world_size} ranks the same number of batches of this size without "
            "repeating a row. Pass drop_last=True to leave out the remainder, or even=False to let the ranks differ."
        )


class Share(NamedTuple):
    """Some rows of a window in the order wanted, and the places among them at which a batch begins."""

    window: int
    rows: Array
    starts: Array


class Cut:
    """Ranks take equal, contiguous shares of what the `earlier` cut has left of the sequence."""

    def __init__(self, layout: Layout, deal: Deal, earlier: "Cut | None") -> None:
        self._layout, self._deal, self._size = layout, deal, deal.batch_size or 1
        self._intervals = earlier._left() if earlier else [(0, layout.total)]
        self._before = [0, *itertools.accumulate(high - low for low, high in self._intervals)]
        self._rows = self._before[-1]
        if deal.even and self.steps(0) > self._rows // deal.world_size:
            raise deal.uneven(self._rows)

    @property
    def batch_rows(self) -> float:
        return min(self._size, self._layout.total)

    def _edge(self, rank: int) -> int:
        return self._rows * rank // self._deal.world_size

    def steps(self, rank: int) -> int:
        """How many batches the rank gets under this deal."""
        deal, share = self._deal, self._edge(rank + 1) - self._edge(rank)
        if deal.drop_last:
            return (self._rows // deal.world_size if deal.even else share) // self._size
        return -(-(-(-self._rows // deal.world_size) if deal.even else share) // self._size)

    def _position(self, rank: int, step: int) -> int:
        """Where a batch begins among the rows dealt. Batches are full until each later one needs a row left for it."""
        step = min(step, steps := self.steps(rank))
        return min(self._edge(rank) + step * self._size, self._edge(rank + 1) - (steps - step))

    def _left(self) -> list[Interval]:
        ranks = range(self._deal.world_size)
        spans = (self._select(self._position(rank, self._deal.steps), self._edge(rank + 1)) for rank in ranks)
        return list(itertools.chain.from_iterable(spans))

    def _select(self, low: int, high: int) -> list[Interval]:
        """The intervals of the sequence at these positions among the rows dealt."""
        found = []
        for at in range(bisect.bisect_right(self._before, low) - 1, bisect.bisect_left(self._before, high)):
            shift = self._intervals[at][0] - self._before[at]
            found.append((max(low, self._before[at]) + shift, min(high, self._before[at + 1]) + shift))
        return found if low < high else []

    def shares(self, rank: int, first: int, stop: int) -> Iterator[Callable[[], Share]]:
        """What makes each window's share of these steps, for the thread that will read it."""
        at = self._position(rank, first)
        spans = self._layout.order.spans(self._select(at, self._position(rank, stop)))
        for window, lines in itertools.groupby(spans, key=lambda span: span[0]):
            own = [(low, high) for _, low, high in lines]
            yield functools.partial(self._share, rank, window, own, at)
            at += sum(high - low for low, high in own)

    def _share(self, rank: int, window: int, spans: Sequence[Interval], at: int) -> Share:
        sequence, steps = self._layout.sequence(window), self.steps(rank)
        rows = np.concatenate([sequence[low:high] for low, high in spans])
        position = functools.partial(self._position, rank)
        step = np.arange(*(bisect.bisect_left(range(steps), end, key=position) for end in (at, at + len(rows))))
        starts = np.minimum(self._edge(rank) + step * self._size, self._edge(rank + 1) - (steps - step))
        return Share(window, rows, starts - at)
