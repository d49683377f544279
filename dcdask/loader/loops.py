"""The loader's compiled loops: normalising, and gathering rows with their padding."""

from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import DTypeLike

from dcdask.columns import Array
from dcdask.kernels import copy_bytes, kernel, pointer_like
from dcdask.loader.lanes import LANES, LINE, finish_streaming, normalise, prefetch, stream_line, stream_padded
from dcdask.store.chunks import each_chunk

SOURCE, OUT, WIDTH, CHANNEL, PLANAR, SENTINELS = range(6)
_TILE = 8192  # values that stay in the first cache


def scratch_for(lines: Array, dtype: DTypeLike) -> Array:
    return np.empty(max(_TILE // int(lines[:, WIDTH].max()) // 64, 2) * 64, dtype)


@register_jitable  # type: ignore[untyped-decorator]
def _normalise_lists(state: Any, address: int, stride: int, position: int, count: int) -> None:
    """Normalise `count` elements from `position` on. A column's are at `address + its SOURCE * stride`.

    For each column, `lines` has the numbers that are named above, and `settings` its center, scale, low and high.
    `sentinels` has the columns' dtype, and `scratch` that of the results. Those are (elements, channels), but where
    PLANAR, the memory of each list holds (channels, elements). `targets` has each list's place among them, or -1.
    """
    lines, settings, sentinels, offsets, targets, scratch = state
    kind, item, start = pointer_like(0, scratch), scratch.itemsize, position
    row, beyond = 0, len(offsets) - 1
    while beyond - row > 1:
        middle = (row + beyond) // 2
        row, beyond = (middle, beyond) if offsets[middle] <= start else (row, middle)
    while start < position + count:
        while offsets[row + 1] <= start:
            row += 1
        skip, length = start - offsets[row], offsets[row + 1] - offsets[row]
        size = min(length - skip, position + count - start, len(scratch))
        for column in range(len(lines) if targets[row] >= 0 else 0):
            width, channel, planar = lines[column, WIDTH], lines[column, CHANNEL], lines[column, PLANAR]
            first = lines[column, OUT] + (targets[row] * width + (skip if planar else skip * width)) * item
            place = first + channel * (length if planar else size) * item
            target = place if planar or width == 1 else np.int64(scratch.ctypes.data)
            source = address + lines[column, SOURCE] * stride + (start - position) * sentinels.itemsize
            own = pointer_like(np.int64(sentinels.ctypes.data) + column * sentinels.strides[0], sentinels)
            center, scale, low, high = (
                settings[column, 0],
                settings[column, 1],
                settings[column, 2],
                settings[column, 3],
            )
            known = lines[column, SENTINELS]
            for i in range(0, size, LANES):
                at = source + i * sentinels.itemsize
                prefetch(place + i * item + 8192)
                prefetch(at + 512)
                normalise(target + i * item, at, size - i, kind, own, known, center, scale, low, high)
            out = pointer_like(first + channel * item, scratch)
            for i in range(0 if target == place else size):
                out[i * width] = scratch[i]
        start += size


@kernel()
def normalise_columns(lines: Array, settings: Array, sentinels: Array, offsets: Array, scratch: Array) -> None:
    """For whole columns, each at the address SOURCE."""
    _normalise_lists((lines, settings, sentinels, offsets, offsets, scratch), 0, 1, 0, offsets[-1])


@kernel()
def normalise_chunks(
    job: Array,
    runs: Array,
    chunk: Array,
    fault: Array,
    lines: Array,
    settings: Array,
    sentinels: Array,
    offsets: Array,
    targets: Array,
    scratch: Array,
) -> None:
    """For `shards.visit`. SOURCE is a column's number in the array."""
    each_chunk(job, runs, chunk, fault, _normalise_lists, (lines, settings, sentinels, offsets, targets, scratch), 0)


@kernel()
def normalise_array(values: Array, settings: Array, sentinels: Array, out: Array) -> None:
    """Normalise flat `values` whose channels take turns. `settings` is (4, a multiple of channels and of 16)."""
    kind, own = pointer_like(0, out), pointer_like(np.int64(sentinels.ctypes.data), sentinels)
    period, step = settings.shape[1], settings.strides[0]
    for start in range(0, len(values), period):
        for i in range(start, min(start + period, len(values)), LANES):
            target = np.int64(out.ctypes.data) + i * out.itemsize
            source = np.int64(values.ctypes.data) + i * values.itemsize
            prefetch(target + 8192)
            at = np.int64(settings.ctypes.data) + (i - start) * settings.itemsize
            normalise(
                target, source, len(values) - i, kind, own, len(sentinels), at, at + step, at + 2 * step, at + 3 * step
            )


@kernel()
def gather(lists: Array, item: int, padding: Array, wrap: int, out: Array, mask: Array) -> None:
    """Copy lists from wherever they lie into `out`, cut or padded to its length.

    A line of `lists` is an address and a count. There lie the list's planes, one after another, each with that many
    items of `item` bytes; the caller keeps that memory alive. `out` is (rows, planes, bytes) and `padding` (planes, as
    many bytes or more). With `wrap`, a list's own items pad it. `mask` is (rows, length).
    """
    rows, planes, size = out.shape
    target = np.int64(out.ctypes.data)
    streamed = target % LINE == 0 and size % LINE == 0
    straight = streamed and not wrap and item % 4 == 0
    drafted = streamed and not straight and size <= 32768
    draft, lead = np.empty(size * drafted, np.uint8), min(1 + 16384 // (planes * size), 16)
    for row in range(rows):
        count, ahead = lists[row, 1], min(row + lead, rows - 1)
        real, used = mask[row], min(count * item, size)
        for i in range(len(real)):
            real[i] = i < count
        coming, stride = lists[ahead, 0], lists[ahead, 1] * item
        for plane in range(planes):
            for line in range(0, min(stride, 1024), LINE):  # rows lie far apart: ask for them early
                prefetch(coming + plane * stride + line)
            source = lists[row, 0] + plane * count * item
            blank = np.int64(padding.ctypes.data) + plane * padding.shape[1]
            if straight:
                for at in range(0, used, LINE):
                    stream_padded(target + at, source + at, min(used - at, LINE) // 4, blank + at)
                for at in range(-(-used // LINE) * LINE, size, LINE):
                    stream_line(target + at, blank + at)
            else:
                into = np.int64(draft.ctypes.data) if drafted else target
                copy_bytes(into, source, used)
                if wrap and used:
                    for at in range(used, size, used):
                        copy_bytes(into + at, source, min(used, size - at))
                else:
                    copy_bytes(into + used, blank + used, size - used)
                for at in range(0, len(draft), LINE):
                    stream_line(target + at, into + at)
            target += size
    finish_streaming()
