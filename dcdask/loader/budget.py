"""How `memory` is spent: on three windows (ending, current, being read), and on batches made ahead."""

import functools
import math

import numpy as np

from dcdask.columns import Array
from dcdask.errors import UsageError
from dcdask.loader.options import LoaderOptions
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
        self.view, self.options = view, options
        blocks = view.blocks
        self.keep = view.keep if options.resample else None
        self.rows: Array = self.keep.total / ONE if self.keep else blocks.rows  # expected, from each block
        growth, extra = _prepared_size(view)
        self.row_bytes: Array = blocks.nbytes / blocks.rows * growth + extra
        self.total_rows, self.total_bytes = float(self.rows.sum()), float((self.rows * self.row_bytes).sum())
        self.streams = functools.lru_cache(maxsize=1)(self._streams)

    @property
    def window_bytes(self) -> int:
        fifth = max(self.options.memory_bytes // 5, 1)
        return fifth if self.options.shuffle else min(fifth, _UNSHUFFLED_BYTES)

    def windows(self, world_size: int) -> int:
        """A multiple of the world size, so that ranks share next to no window."""
        needed = min(max(self.total_bytes / self.window_bytes, self.total_rows / _WINDOW_ROWS), self.total_rows)
        return max(math.ceil(needed / world_size), 1) * world_size

    def _streams(self, windows: int) -> Streams:
        if windows == 1 or not self.options.shuffle or not self.total_rows:
            return Streams.single(len(self.rows))
        return streams_of(self.keep or self.view.blocks, self.rows, self.row_bytes, windows)

    def check(self, windows: int) -> None:
        """Refuse windows that do not fit `memory`, or in which rows cannot be mixed."""
        options, rows, nbytes = self.options, self.total_rows / windows, self.total_bytes / windows
        if nbytes > 1.25 * self.window_bytes and rows > 1:
            raise UsageError(
                f"This state was saved with a larger `memory` than {options.memory}, and its epoch's order depends on "
                f'that. Pass memory="{format_bytes(5.1 * nbytes)}" or more.'
            )
        if not options.shuffle or self.total_bytes <= self.window_bytes:
            return
        streams, blocks = self.streams(windows), self.view.blocks
        block_bytes = np.where(streams.pure, np.minimum(blocks.nbytes, CHUNK_BYTES), blocks.nbytes)
        reread = (np.bincount(streams.of_block, block_bytes) / np.bincount(streams.of_block)).sum()
        allowed_rows = self.total_rows * min(self.window_bytes / self.total_bytes, 1)
        shortfall = max(
            options.batch_size / allowed_rows,
            (streams.variance_ratio(options.batch_size, max(rows, options.batch_size)) - 1) / (_VARIANCE - 1),
            reread / _REREADING / self.window_bytes,
            2 * int(blocks.nbytes.max()) / options.memory_bytes,
        )
        if shortfall > 1 and allowed_rows < _WINDOW_ROWS:
            enough = format_bytes(min(2 * shortfall * options.memory_bytes, 5.5 * self.total_bytes))
            raise UsageError(
                f"memory={options.memory!r} is too small to mix these rows well in batches of {options.batch_size}. "
                f'Pass memory="{enough}" or more.'
            )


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
