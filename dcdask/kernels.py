"""The compiled loops. They release the GIL, and Numba caches them on disk where it can."""

import contextlib
import functools
import types
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils, entrypoints
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic, register_jitable
from numpy.typing import NDArray

Array = NDArray[Any]


def kernel(*fastmath: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Compile a function of C-contiguous arrays and integers, once for each set of dtypes.

    Each set gets a function, and so a cache file, of its own: processes that add different
    signatures to one cache index at the same time can end up loading each other's code.
    """

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        variants: dict[tuple[int, ...], Callable[..., None]] = {}

        @functools.wraps(function)
        def call(*args: Any) -> None:
            kinds = tuple([2 * a.dtype.num + a.flags.writeable for a in args if isinstance(a, np.ndarray)])
            if kinds not in variants:
                twin = types.FunctionType(function.__code__, function.__globals__)
                twin.__qualname__ = "_".join([function.__name__, *map(str, kinds)])
                variants[kinds] = _compiled(twin, args, set(fastmath))
            variants[kinds](*args)

        return call

    return decorate


def _compiled(function: Callable[..., None], args: tuple[Any, ...], fastmath: set[str]) -> Callable[..., None]:
    with _without_extensions():
        try:
            compiled = numba.njit(function, nogil=True, fastmath=fastmath, cache=True)
        except RuntimeError:  # Numba found no writable folder for its cache
            compiled = numba.njit(function, nogil=True, fastmath=fastmath)
        compiled.compile(tuple(map(numba.typeof, args)))
    return compiled


@contextlib.contextmanager
def _without_extensions() -> Iterator[None]:
    """Numba would import every package that extends it, which doubles the wait for a first batch.

    It still does so for the first function that is not one of these.
    """
    with global_compiler_lock:
        before, entrypoints._already_initialized = entrypoints._already_initialized, True
        try:
            yield
        finally:
            entrypoints._already_initialized = before


def numeric(values: Array) -> Array:
    """`values` in a form that the kernels take."""
    if values.dtype == np.float16:
        return values.astype(np.float32)
    return np.ascontiguousarray(values.view(np.uint8) if values.dtype == np.bool_ else values)


@register_jitable(inline="always")  # type: ignore[untyped-decorator]
def _normalised(x: Any, center: float, scale: float, low: float, high: float) -> float:
    return min(max((x - center) * scale, low), high) if x - x == 0 else 0


@intrinsic  # type: ignore[untyped-decorator]
def _pointer_like(context: Any, address: Any, like: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return numba.types.CPointer(like.dtype)(numba.int64, like), emit


@kernel()
def normalise_columns(
    addresses: Array, places: Array, settings: Array, sentinels: Array, planar: int, out: Array
) -> None:
    """Write `clip((x - center) * scale)`, or 0 for a missing value, for the columns at `addresses`.

    `out` is (channels, n) if `planar`, else (n, channels). For each column, `places` has its channel and its
    number of sentinels, and `settings` its center, scale, low and high. `sentinels` has the columns' dtype.
    """
    n = out.shape[1] if planar else out.shape[0]
    tile = max(n, 1) if planar else max(8192 // out.shape[1] // 64, 1) * 64  # rows of `out` that stay in the cache
    scratch = np.empty(0 if planar else tile, out.dtype)
    for start in range(0, n, tile):
        size = min(tile, n - start)
        for column in range(len(addresses)):
            source = numba.carray(_pointer_like(addresses[column] + start * sentinels.itemsize, sentinels), size)
            channel = places[column, 0]
            target = out[channel] if planar else scratch
            center, scale, low, high = settings[column]
            for i in range(size):
                target[i] = _normalised(source[i], center, scale, low, high)
            for sentinel in sentinels[column, : places[column, 1]]:
                for i in range(size):
                    target[i] = 0 if source[i] == sentinel else target[i]
            if not planar:
                rows = out[start:]
                for i in range(size):
                    rows[i, channel] = scratch[i]


@kernel()
def normalise_array(values: Array, settings: Array, sentinels: Array, out: Array) -> None:
    """The same for flat `values` whose channels take turns. `settings` is (4, some multiple of the channels)."""
    center, scale, low, high = settings[0], settings[1], settings[2], settings[3]
    for start in range(0, len(values), len(center)):
        source, target = values[start : start + len(center)], out[start:]
        for i in range(len(source)):
            target[i] = _normalised(source[i], center[i], scale[i], low[i], high[i])
        for sentinel in sentinels:
            for i in range(len(source)):
                target[i] = 0 if source[i] == sentinel else target[i]


@kernel("reassoc", "nsz")
def moments(values: Array, out: Array) -> None:
    """Count, mean and sum of squared deviations of the finite values in each row of `values`."""
    for c in range(values.shape[0]):
        row = values[c]
        count, total = 0, 0.0
        for i in range(len(row)):
            x = np.float64(row[i])
            count += 1 if abs(x) < np.inf else 0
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


@intrinsic  # type: ignore[untyped-decorator]
def _stream_line(context: Any, target: Any, source: Any) -> Any:
    """Copy 64 bytes past the cache, so that the processor need not first read what they replace."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source = (builder.inttoptr(each, ir.VectorType(ir.IntType(64), 8).as_pointer()) for each in args)
        store = builder.store(builder.load(source, align=1), target, align=64)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return numba.void(numba.int64, numba.int64), emit


@intrinsic  # type: ignore[untyped-decorator]
def _finish_streaming(context: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.fence("seq_cst")

    return numba.void(), emit


@kernel()
def gather(lists: Array, item: int, padding: Array, wrap: int, out: Array, mask: Array) -> None:
    """Copy lists from wherever they lie into `out`, cut or padded to its length.

    A line of `lists` is an address, the bytes from one plane to the next, and a count of items of
    `item` bytes; the caller keeps that memory alive. `out` is (rows, planes, bytes) and `padding`
    (planes, as many bytes or more). With `wrap`, a list's own items pad it. `mask` is (rows, length).
    """
    rows, planes, size = out.shape
    first, blank, row_bytes = np.int64(out.ctypes.data), np.int64(padding.ctypes.data), planes * size
    streamed = first % 64 == 0 and row_bytes % 64 == 0 and 512 <= row_bytes <= 32768
    draft = np.empty(row_bytes * streamed, np.uint8)
    for row in range(rows):
        target = np.int64(draft.ctypes.data) if streamed else first + row * row_bytes
        source, stride, used = lists[row, 0], lists[row, 1], min(lists[row, 2] * item, size)
        real, count = mask[row], lists[row, 2]
        for i in range(len(real)):
            real[i] = i < count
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
                _copy(target + used, blank + plane * padding.shape[1] + used, size - used)
            target += size
        for at in range(0, len(draft), 64):
            _stream_line(first + row * row_bytes + at, np.int64(draft.ctypes.data) + at)
    _finish_streaming()


@kernel()
def chain(lists: Array, item: int, out: Array) -> None:
    """Copy the lists, described as for `gather` and of one plane, end to end into the bytes `out`."""
    target = np.int64(out.ctypes.data)
    for row in range(len(lists)):
        _copy(target, lists[row, 0], lists[row, 2] * item)
        target += lists[row, 2] * item
