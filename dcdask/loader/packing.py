"""Which rows each rank's batches hold, where a batch ends at a budget of elements, a bucket or a group.

Every rank fills the batches of the whole epoch, one window at a time, and keeps only their number in each
window. Ranks take equal, contiguous ranges of batches. A window is packed again when its rows are wanted.
"""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from dcdask.columns import Array, offsets_of, positions
from dcdask.loader.cut import Deal, Share
from dcdask.loader.layout import Layout, rising
from dcdask.loader.lengths import Measures

_UNBOUNDED = 2**62
_NONE = np.empty(0, np.int64)


class Packing:
    """Deals out what the `earlier` packing has left of each window."""

    def __init__(self, layout: Layout, deal: Deal, earlier: "Packing | None") -> None:
        self._layout, self._deal, self._earlier, self._options = layout, deal, earlier, layout.options
        self._limits = np.array(
            [limit or _UNBOUNDED for limit in (deal.batch_size, deal.max_padded, deal.max_elements)]
        )
        self._is_shuffled = self._options.shuffle and bool(self._options.buckets or self._options.group_by)
        self._open = np.zeros((layout.windows + 1, 4), np.int64)  # the batch that runs into a window, and its group
        rows, batches = np.zeros((2, layout.windows), np.int64)
        for window in range(layout.windows):
            index, starts, self._open[window + 1] = self._filled(window)
            rows[window], batches[window] = len(index), np.count_nonzero(starts)
        count, ranks = int(batches.sum()), deal.world_size
        self.batch_rows = float(rows.sum() / max(count, 1))
        dealt = count if not deal.even else ranks * (count // ranks if deal.drop_last else -(-count // ranks))
        if dealt > rows.sum():
            raise deal.uneven(int(rows.sum()))
        self._splits = np.diff(np.minimum(offsets_of((rows - batches)[::-1]), max(dealt - count, 0)))[::-1]
        self._before = offsets_of(batches + self._splits)
        self._edges = np.arange(ranks + 1) * dealt // ranks

    def steps(self, rank: int) -> int:
        """How many batches the rank gets under this deal."""
        return int(self._edges[rank + 1] - self._edges[rank])

    def _rows(self, window: int, measures: Measures) -> Array:
        return self._earlier._left(window, measures) if self._earlier else self._layout.sequence(window, measures)

    def _measures(self, window: int) -> Measures:
        order = self._layout.order
        return self._layout.measures(window) if order.start(window) < order.start(window + 1) else Measures(_NONE)

    def _filled(self, window: int, measures: Measures | None = None) -> tuple[Array, Array, Array]:
        """The window's rows, which of them begin a batch, and the batch that is left open."""
        from dcdask.loader.greedy import fill

        measures = measures or self._measures(window)
        index, batch = self._rows(window, measures), self._open[window].copy()
        starts = np.zeros(len(index), bool)
        if not len(index):
            return index, starts, batch
        if self._options.buckets or self._options.group_by:
            key, kind = self._keys(measures.take(index))
            order = rising(key)
            index, kind = index[order], kind[order]
            starts[1:] = kind[1:] != kind[:-1]
        starts[0] = self._is_shuffled or bool(self._options.buckets)
        if measures.group is not None:
            starts[0] |= measures.group[index[0]] != batch[3]
            batch[3] = measures.group[index[-1]]
        fill(measures.length[index].astype(np.int64), self._limits, batch, starts)
        return index, starts, batch

    def _keys(self, measures: Measures) -> tuple[Array, Array]:
        """What rows are sorted by, and what the rows of a batch must share: their group and their bucket."""
        buckets, length = self._options.buckets, measures.length
        group = np.zeros(len(length), np.int64)
        if measures.group is not None:  # numbered by first rows, so that unshuffled groups keep their order
            _, first, number = np.unique(measures.group, return_index=True, return_inverse=True)
            group = first[number]
        if buckets is True:
            return group * (int(length.max()) + 1) + length, group
        edges = np.array(buckets or [])
        if buckets and isinstance(buckets, int):
            edges = np.sort(length)[np.arange(1, buckets) * len(length) // buckets]
        kind = group * (len(edges) + 1) + np.searchsorted(edges, length)
        return kind, kind

    def _packed(self, window: int, measures: Measures) -> tuple[Array, Array, Array]:
        """The window's rows as they are handed out, which of them begin a batch, and the number of each one's."""
        index, starts, _ = self._filled(window, measures)
        for _ in range(self._splits[window]):  # halving the largest batches makes the ranks even
            bounds = np.flatnonzero(np.concatenate([[True], starts, [True]])) - 1
            largest = np.argmax(np.diff(bounds))
            starts[(bounds[largest] + bounds[largest + 1]) // 2] = True
        if self._is_shuffled:
            firsts = np.flatnonzero(starts)
            order = self._layout.draw.batches(window, len(firsts))
            sizes = np.diff(firsts, append=len(index))[order]
            within = positions(offsets_of(sizes))
            index, starts = index[np.repeat(firsts[order], sizes) + within], within == 0
        return index, starts, self._before[window] - 1 + np.cumsum(starts)

    def _left(self, window: int, measures: Measures) -> Array:
        """The window's rows that this deal's steps have not handed out."""
        taken = self._is_taken(np.arange(max(self._before[window] - 1, 0), self._before[window + 1]))
        if not taken.any():
            return self._rows(window, measures)
        if taken.all():
            return _NONE
        index, _, batch = self._packed(window, measures)
        return index[~self._is_taken(batch)]

    def _is_taken(self, batches: Array) -> Array:
        rank = np.searchsorted(self._edges, batches, side="right") - 1
        return (batches < self._edges[-1]) & (batches - self._edges[rank] < self._deal.steps)

    def shares(self, rank: int, first: int, stop: int) -> Iterator[Callable[[], Share]]:
        """What makes each window's share of these steps, for the thread that will read it."""
        low, high = (int(self._edges[rank]) + min(step, self.steps(rank)) for step in (first, stop))
        if low < high:
            begin, end = np.searchsorted(self._before, [low, high], side="right")
            for window in range(begin - 1, min(end, self._layout.windows)):
                yield functools.partial(self._share, window, low, high)

    def _share(self, window: int, low: int, high: int) -> Share:
        index, starts, batch = self._packed(window, self._measures(window))
        own = slice(*np.searchsorted(batch, [low, high]))
        return Share(window, index[own], np.flatnonzero(starts[own]))
