"""The loader's compiled loops: normalising, and gathering rows with their padding."""

import numpy as np

from dcdask.columns import Array
from dcdask.kernels import chain, copy_bytes, kernel, pointer_like
from dcdask.loader.lanes import LANES, LINE, finish_streaming, normalise, prefetch, stream_line, stream_padded

__all__ = ["chain", "gather", "normalise_array", "normalise_columns"]
_TILE = 8192  # values that stay in the first cache


@kernel()
def normalise_columns(
    addresses: Array, places: Array, settings: Array, sentinels: Array, offsets: Array, out: Array
) -> None:
    """Normalise the columns at `addresses`.

    For each column, `places` has its channel and its number of sentinels, and `settings` its center, scale, low and
    high. `sentinels` has the columns' dtype. `out` is (elements, channels), but given any `offsets`, the memory of
    each of those lists holds (channels, elements).
    """
    n, width = out.shape
    tile, planar = max(_TILE // width // 64, 1) * 64, len(offsets) > 0
    direct, scratch, kind = planar or width == 1, np.empty(tile, out.dtype), pointer_like(0, out)
    for run in range(len(offsets) - 1 if planar else -(-n // tile)):
        start, stop = (offsets[run], offsets[run + 1]) if planar else (run * tile, min(run * tile + tile, n))
        for column in range(len(addresses)):
            channel, count = places[column, 0], stop - start
            place = np.int64(out.ctypes.data) + (start * width + channel * count) * out.itemsize
            target = place if direct else np.int64(scratch.ctypes.data)
            source = addresses[column] + start * sentinels.itemsize
            own = pointer_like(np.int64(sentinels.ctypes.data) + column * sentinels.strides[0], sentinels)
            line = (settings[column, 0], settings[column, 1], settings[column, 2], settings[column, 3])
            for i in range(0, count, LANES):
                into, at = i * out.itemsize, source + i * sentinels.itemsize
                prefetch(place + into + 8192)
                prefetch(at + 512)
                normalise(
                    target + into, at, count - i, kind, own, places[column, 1], line[0], line[1], line[2], line[3]
                )
            for i in range(0 if direct else count):
                out[np.uint64(start + i), np.uint64(channel)] = scratch[i]


@kernel()
def normalise_array(values: Array, settings: Array, sentinels: Array, out: Array) -> None:
    """The same for flat `values` whose channels take turns. `settings` is (4, a multiple of channels and of 16)."""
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
    draft = np.empty(size * drafted, np.uint8)
    for row in range(rows):
        count, ahead = lists[row, 1], min(row + 2, rows - 1)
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
