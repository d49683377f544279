"""Which positions of the sequence each rank's batches hold, by arithmetic alone."""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dcdask.errors import UsageError
from dcdask.loader.order import Interval


@dataclass(frozen=True)
class Deal:
    """A way of dealing out the rows that are left, and the steps taken under it."""

    world_size: int
    batch_size: int
    drop_last: bool
    even: bool
    steps: int = 0

    def is_like(self, other: "Deal") -> bool:
        return replace(self, steps=other.steps) == other


class Cut:
    """Ranks take equal, contiguous shares of `intervals`.

    `usual` is the row count to take the number of batches from, where the real one is within 1 of it
    and varies by epoch: training frameworks ask for the length only once.
    """

    def __init__(self, intervals: Sequence[Interval], deal: Deal, usual: int | None = None) -> None:
        self.deal, self._intervals = deal, intervals
        self._before = [0, *itertools.accumulate(high - low for low, high in intervals)]
        self.rows = self._before[-1]
        self._counted = self.rows
        if usual is not None and self._is_possible(usual):
            self._counted = usual
        elif not self._is_possible(self.rows):
            raise UsageError(
                f"{self.rows:,} rows cannot give {deal.world_size} ranks the same number of batches of up to "
                f"{deal.batch_size} without repeating a row. Pass drop_last=True to leave out the remainder, "
                "or even=False to let the ranks differ."
            )

    @classmethod
    def after(cls, rows: int, deals: Sequence[Deal], usual: int | None = None) -> "Cut":
        """The cut of the last deal, over what the earlier ones left."""
        cut = cls([(0, rows)], deals[0], usual)
        for deal in deals[1:]:
            ranks = range(cut.deal.world_size)
            cut = cls(
                [
                    span
                    for rank in ranks
                    for span in cut._select(cut.position(rank, cut.deal.steps), cut._edge(rank + 1))
                ],
                deal,
            )
        return cut

    def _edge(self, rank: int) -> int:
        return self.rows * rank // self.deal.world_size

    def _steps(self, rows: int, rank: int) -> int:
        ranks, size = self.deal.world_size, self.deal.batch_size
        share = rows * (rank + 1) // ranks - rows * rank // ranks
        if self.deal.drop_last:
            return (rows // ranks if self.deal.even else share) // size
        return -(-(-(-rows // ranks) if self.deal.even else share) // size)

    def _is_possible(self, rows: int) -> bool:
        least = self.deal.batch_size if self.deal.drop_last else 1
        ranks = range(self.deal.world_size)
        return all(self._steps(rows, rank) * least <= self._edge(rank + 1) - self._edge(rank) for rank in ranks)

    def steps(self, rank: int) -> int:
        """How many batches the rank gets under this deal."""
        return self._steps(self._counted, rank)

    def position(self, rank: int, step: int) -> int:
        """Where a batch begins among the rows dealt. Batches are full until each later one needs a row left for it."""
        start, steps = self._edge(rank), self.steps(rank)
        step = min(step, steps)
        return min(start + step * self.deal.batch_size, self._edge(rank + 1) - (steps - step))

    def remaining(self, rank: int) -> list[Interval]:
        """The intervals of the sequence that the rank's batches still to come hold."""
        return self._select(self.position(rank, self.deal.steps), self.position(rank, self.steps(rank)))

    def _select(self, low: int, high: int) -> list[Interval]:
        found = []
        for at in range(bisect.bisect_right(self._before, low) - 1, bisect.bisect_left(self._before, high)):
            shift = self._intervals[at][0] - self._before[at]
            found.append((max(low, self._before[at]) + shift, min(high, self._before[at + 1]) + shift))
        return found if low < high else []
