"""One epoch's windows: which pieces of which blocks each holds, and in which order it gives their rows."""

import functools

import numpy as np

from dcdask.columns import Array
from dcdask.loader.budget import Budget
from dcdask.loader.lengths import Measures
from dcdask.loader.order import Draw, Order
from dcdask.loader.pieces import Piece

_RUNS = 16  # of neighbouring blocks in a window, where groups must stay together


class Layout:
    """An epoch is one window of a pass over all rows. That cut depends on neither `memory` nor the world size."""

    def __init__(self, budget: Budget, epoch: int, windows: int) -> None:
        self.budget, self.options, self.windows = budget, budget.options, windows
        number, part = divmod(epoch, self.options.epochs_per_pass)
        self.of_pass, self.draw = Draw(self.options.seed, number), Draw(self.options.seed, number, 1 + part)
        self._rows, self._phases = budget.view.blocks.rows, None
        if budget.keep:
            self._rows, self._phases = self.of_pass.kept(budget.keep.total)
        self._lines, self._sizes = None, self._rows
        if (parts := self.options.epochs_per_pass) > 1:
            self._lines = self._order(self._rows, budget.streams(parts).of_block, parts, self.of_pass).pieces(part)
            self._sizes = self._lines[:, 2] - self._lines[:, 1]
        self.total = int(self._sizes.sum())

    def _order(self, rows: Array, streams: Array, windows: int, draw: Draw) -> Order:
        run = max(len(rows) // (_RUNS * windows), 1) if self.options.group_by else 1
        return Order(
            rows, streams, windows, draw if self.options.shuffle else None, self.options.order == "reverse", run
        )

    @functools.cached_property
    def order(self) -> Order:
        streams = self.budget.streams(self.windows * self.options.epochs_per_pass).of_block
        streams = streams if self._lines is None else streams[self._lines[:, 0]]
        return self._order(self._sizes, streams, self.windows, self.draw)

    def pieces(self, window: int) -> list[Piece]:
        """In the order in which the window numbers its rows."""
        block, first, last = self.order.pieces(window).T
        if self._lines is not None:
            block, shift, _ = self._lines[block].T
            first, last = first + shift, last + shift
        view, rows = self.budget.view, self._rows[block]
        mixed = self.budget.is_mixed[block] & (last - first < rows)
        phases = np.zeros_like(block) if self._phases is None else self._phases[block]
        own = view.blocks[block]
        lines = (own.start, own.stop, block, rows, first, last, mixed, phases, own.rows, own.nbytes)
        slabs = (view.slabs[number] for number in own.slab.tolist())
        return list(map(Piece, slabs, *(line.tolist() for line in lines)))

    def measures(self, window: int) -> Measures:
        """Of the window's rows, of which it must have one."""
        pieces = self.pieces(window)
        whole = self.budget.lengths.of([piece.block for piece in pieces])
        return Measures.concatenate(
            [own.take(piece.index(self.of_pass, own.keep)) for piece, own in zip(pieces, whole, strict=True)]
        )

    def sequence(self, window: int, measures: Measures | None = None) -> Array:
        """The numbers of the window's rows, in the epoch's order. Pass its measures if they are at hand."""
        index = self.order.permutation(window)
        if self.options.order != "laplace" or not len(index):
            return index
        length = (measures or self.measures(window)).length[index].astype(np.int64)
        count = max(len(index) // self.options.bin_rows, 1)
        bins = np.arange(len(index)) * count // len(index)
        falling = (bins + window * count) % 2 == 1
        return index[rising(bins * (2 * int(length.max()) + 1) + np.where(falling, -length, length))]


def rising(keys: Array) -> Array:
    """The stable order of some integers. NumPy sorts narrow ones by radix, many times as fast."""
    low, high = int(keys.min()), int(keys.max())
    return np.argsort((keys - low).astype(np.uint16) if high - low < 2**16 else keys, kind="stable")
