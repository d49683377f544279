"""How `memory` is spent: on three windows (ending, current, being read), and on batches made ahead."""

import math

import numpy as np

from dcdask.columns import Array
from dcdask.errors import UsageError
from dcdask.execution import Executor, Threads
from dcdask.loader.lengths import Lengths
from dcdask.loader.options import MOST_RANKS, LoaderOptions
from dcdask.loader.streams import Streams, streams_of
from dcdask.pipeline.contents import ROW_BYTES
from dcdask.pipeline.outputs import outputs
from dcdask.sizes import format_bytes
from dcdask.store.shards import CHUNK_BYTES
from dcdask.view import View
from dcdask.view.blocks import ONE

_WINDOW_ROWS = 2**20
_UNSHUFFLED_BYTES = 32_000_000
_VARIANCE = 1.15
_REREADING = 16  # how many times over an epoch may decode its rows


class Budget:
    """The sizes here do not depend on `metadata=`, `threads` or `client`, and so neither does the order."""

    def __init__(self, view: View, options: LoaderOptions) -> None:
        self.view, self.options, self.reader = view, options, _reader(view, options)
        self.keeping = view.keeping(options.resample, 1 - options.drop_share)
        self.keep = self.keeping and view.kept(self.keeping)
        self.lengths = Lengths(view, options, self.keeping, self.reader)
        self._sizes, self._mixes = _prepared_size(view), options.shuffle and not options.group_by
        rows, row_bytes = self._rows()
        self.total_rows = float(rows.sum()) / options.epochs_per_pass  # of an epoch
        self.total_bytes = float((rows * row_bytes).sum()) / options.epochs_per_pass
        # The blocks whose rows must be permuted before a window takes a part of them.
        self.is_mixed: Array = np.logical_and(self._mixes, ((self.keep or view.blocks).shares < 1).all(axis=1))
        self._streams: dict[int, Streams] = {}

    def _rows(self) -> tuple[Array, Array]:
        """For each block: the rows expected from it, and the bytes of one when it is prepared."""
        blocks, (growth, extra) = self.view.blocks, self._sizes
        return self.keep.total / ONE if self.keep else blocks.rows, blocks.nbytes / blocks.rows * growth + extra

    @property
    def window_bytes(self) -> int:
        fifth = max(self.options.memory_bytes // 5, 1)
        return fifth if self.options.shuffle else min(fifth, _UNSHUFFLED_BYTES)

    def windows(self, world_size: int) -> int:
        """A multiple of the world size, so that ranks share next to no window."""
        needed = min(max(self.total_bytes / self.window_bytes, self.total_rows / _WINDOW_ROWS), self.total_rows)
        return max(math.ceil(needed / world_size), 1) * world_size

    def streams(self, windows: int) -> Streams:
        """For a pass that is cut into this many windows."""
        if windows == 1 or not self._mixes or not self.total_rows:
            return Streams(np.zeros(len(self.view.blocks), np.uint8))
        if windows not in self._streams:
            self._streams[windows] = streams_of(self.keep or self.view.blocks, *self._rows(), windows)
        return self._streams[windows]

    def check(self, windows: int, batch_rows: float) -> None:
        """Refuse windows that do not fit `memory`, or in which rows cannot be mixed."""
        options, rows, nbytes = self.options, self.total_rows / windows, self.total_bytes / windows
        if windows > self.total_rows + MOST_RANKS + 1:
            raise UsageError("This state has more windows than there are rows. Pass what `state_dict()` returned.")
        if nbytes > 1.25 * self.window_bytes and rows > 1:
            raise UsageError(
                f"This state was saved with a larger `memory` than {options.memory}, and its epoch's order depends on "
                f'that. Pass memory="{format_bytes(5.1 * nbytes)}" or more.'
            )
        if not options.shuffle or self.total_bytes <= self.window_bytes:
            return
        streams, blocks = self.streams(windows * options.epochs_per_pass), self.view.blocks
        block_bytes = np.where(self.is_mixed, blocks.nbytes, np.minimum(blocks.nbytes, CHUNK_BYTES))
        reread = (np.bincount(streams.of_block, block_bytes) / np.bincount(streams.of_block)).sum()
        allowed_rows = self.total_rows * self.window_bytes / self.total_bytes
        exempt = options.buckets or options.order == "laplace"
        shortfall = max(
            batch_rows / allowed_rows,
            0 if exempt else (streams.variance_ratio(batch_rows, max(rows, batch_rows)) - 1) / (_VARIANCE - 1),
            reread / _REREADING / self.window_bytes,
            2 * int(blocks.nbytes.max()) / options.memory_bytes,
        )
        if shortfall > 1 and allowed_rows < _WINDOW_ROWS:
            enough = format_bytes(min(2 * shortfall * options.memory_bytes, 5.5 * self.total_bytes))
            raise UsageError(
                f"memory={options.memory!r} is too small to mix these rows well in batches of {batch_rows:,.0f}. "
                f'Pass memory="{enough}" or more.'
            )


def _reader(view: View, options: LoaderOptions) -> Executor:
    """Where rows are read. A store on a network needs more threads than there are cores."""
    if not isinstance(view.executor, Threads):
        return view.executor
    threads = options.thread_count
    return Threads(threads and max([threads, *(slab.shelf.storage.readers for slab in view.slabs)]))


def _prepared_size(view: View) -> tuple[float, int]:
    """Prepared bytes for each stored byte, and the bytes that any row adds to those."""
    stored = {name: field for name, field in view.fields.items() if name != ROW_BYTES}
    prepared, extra = 0.0, 40
    unused = set(stored)
    for output in outputs(view.pipeline, view.fields):
        own = [stored[name] for name in output.columns]
        items = max(
            (field.nbytes / np.dtype(field.dtype).itemsize / max(math.prod(field.shape), 1) for field in own), default=0
        )
        prepared += items * output.item_bytes
        extra += 24 * output.is_list
        unused -= set(output.columns)
    prepared += sum(stored[name].nbytes for name in unused)  # `metadata=` may ask for them
    return prepared / max(sum(field.nbytes for field in stored.values()), 1), extra
