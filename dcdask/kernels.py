"""The compiled loops. They release the GIL, and Numba caches them on disk where it can."""

import functools
import types
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

Array = NDArray[Any]


def kernel(*fastmath: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Compile a function of C-contiguous arrays and integers, once for each set of dtypes.

    Each set gets a function, and so a cache file, of its own: processes that add different
    signatures to one cache index at the same time can end up loading each other's code.
    """

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        @functools.cache
        def variant(key: str) -> Callable[..., None]:
            twin = types.FunctionType(function.__code__, function.__globals__)
            twin.__qualname__ = f"{function.__name__}_{key}"
            try:
                return numba.njit(twin, nogil=True, fastmath=set(fastmath), cache=True)
            except RuntimeError:  # Numba found no writable folder for its cache
                return numba.njit(twin, nogil=True, fastmath=set(fastmath))

        @functools.wraps(function)
        def call(*args: Any) -> None:
            key = [f"{a.dtype.num}{'rw'[a.flags.writeable]}" for a in args if isinstance(a, np.ndarray)]
            variant("".join(key))(*args)

        return call

    return decorate


def numeric(values: Array) -> Array:
    """`values` in a form that the kernels take."""
    if values.dtype == np.float16:
        return values.astype(np.float32)
    return np.ascontiguousarray(values.view(np.uint8) if values.dtype == np.bool_ else values)


@kernel()
def normalise(values: Array, settings: Array, sentinels: Array, out: Array, first: int) -> None:
    """Write `clip((values - center) * scale)`, or 0 for a missing value, to `out[:, first:]`.

    `values` is (n, channels). `settings` is (4, channels): center, scale, low and high; its dtype
    is that of the arithmetic. `sentinels` has the dtype of `values`.
    """
    n, channels = values.shape
    if out.shape[1] == 1:  # the flat loop vectorises
        source, target = values.reshape(n), out.reshape(n)
        center, scale, low, high = settings[0, 0], settings[1, 0], settings[2, 0], settings[3, 0]
        for i in range(n):
            x = source[i]
            target[i] = min(max((x - center) * scale, low), high) if x - x == 0 else 0
    else:
        for i in range(n):
            for c in range(channels):
                x = values[i, c]
                y = min(max((x - settings[0, c]) * settings[1, c], settings[2, c]), settings[3, c])
                out[i, first + c] = y if x - x == 0 else 0
    for sentinel in sentinels:
        for i in range(n):
            for c in range(channels):
                if values[i, c] == sentinel:
                    out[i, first + c] = 0


@kernel("reassoc", "nsz")
def moments(values: Array, out: Array) -> None:
    """Count, mean and sum of squared deviations of the finite values in each row of `values`."""
    for c in range(values.shape[0]):
        row = values[c]
        count, total = 0, 0.0
        for i in range(len(row)):
            x = np.float64(row[i])
            count += abs(x) < np.inf
            total += x if abs(x) < np.inf else 0.0
        mean = total / max(count, 1)
        squares = 0.0
        for i in range(len(row)):
            x = np.float64(row[i])
            deviation = x - mean if abs(x) < np.inf else 0.0
            squares += deviation * deviation
        out[c, 0], out[c, 1], out[c, 2] = count, mean, squares


@kernel()
def sort_lists(keys: Array, offsets: Array, order: Array, scratch: Array) -> None:
    """Sort `order`, which starts as 0, 1, 2…, by `keys` within each list: a stable merge sort."""
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        width = 1
        while width < stop - start:
            for low in range(start, stop - width, 2 * width):
                middle, high = low + width, min(low + 2 * width, stop)
                if keys[order[middle - 1]] <= keys[order[middle]]:
                    continue
                for i in range(low, middle):
                    scratch[i] = order[i]
                left, right, at = low, middle, low
                while left < middle:
                    if right < high and keys[order[right]] < keys[scratch[left]]:
                        order[at] = order[right]
                        right += 1
                    else:
                        order[at] = scratch[left]
                        left += 1
                    at += 1
            width *= 2


def _pointer(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, cgutils.voidptr_t)


@intrinsic  # type: ignore[untyped-decorator]
def _copy(context: Any, target: Any, source: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cgutils.raw_memcpy(builder, _pointer(builder, args[0]), _pointer(builder, args[1]), args[2], 1)

    return numba.void(numba.int64, numba.int64, numba.int64), emit


@intrinsic  # type: ignore[untyped-decorator]
def _prefetch(context: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        i32 = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, i32, i32, i32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [_pointer(builder, args[0]), i32(0), i32(3), i32(1)])

    return numba.void(numba.int64), emit


@kernel()
def gather(lists: Array, item: int, padding: Array, wrap: int, out: Array) -> None:
    """Copy lists from wherever they lie into `out`, cut or padded to its length.

    A line of `lists` is an address, the bytes from one plane to the next, and a count of items of
    `item` bytes; the caller keeps that memory alive. `out` is (rows, planes, bytes) and `padding`
    (planes, bytes). With `wrap`, a list's own items pad it.
    """
    rows, planes, size = out.shape
    target, blank = np.int64(out.ctypes.data), np.int64(padding.ctypes.data)
    for row in range(rows):
        source, stride, used = lists[row, 0], lists[row, 1], min(lists[row, 2] * item, size)
        ahead = min(row + 2, rows - 1)  # rows lie far apart: ask for them early
        coming, coming_stride, coming_size = lists[ahead, 0], lists[ahead, 1], min(lists[ahead, 2] * item, 512)
        for plane in range(planes):
            for line in range(0, coming_size + 63, 64):
                _prefetch(coming + plane * coming_stride + line)
            _copy(target, source + plane * stride, used)
            if wrap and used:
                for at in range(used, size, used):
                    _copy(target + at, target, min(used, size - at))
            else:
                _copy(target + used, blank + plane * size + used, size - used)
            target += size


@kernel()
def chain(lists: Array, item: int, out: Array) -> None:
    """Copy the lists, described as for `gather` and of one plane, end to end into the bytes `out`."""
    target = np.int64(out.ctypes.data)
    for row in range(len(lists)):
        _copy(target, lists[row, 0], lists[row, 2] * item)
        target += lists[row, 2] * item
