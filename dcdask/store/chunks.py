"""Checking and decoding many chunks in one call, without the GIL.

The loop calls the C libraries of the blosc2 and google-crc32c packages itself. Through their Python bindings, threads
would hand the GIL over at every chunk, and gain nothing from a second core.
"""

import ctypes
import importlib.util
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, register_jitable

from dcdask.columns import Array
from dcdask.kernels import copy_bytes, kernel, pointer_like

FAULTS = ("a damaged chunk", "a chunk whose size or kind is not the described one", "a chunk that Blosc refuses")
_HEADER = 16  # Blosc's


def _library(package: str, *patterns: str) -> ctypes.PyDLL:
    """The first of a package's files that fits, without importing the package, which for blosc2 is slow."""
    spec = importlib.util.find_spec(package)
    for pattern in patterns:
        for path in sorted(Path(spec.origin).parent.glob(pattern)) if spec and spec.origin else ():
            return ctypes.PyDLL(str(path))
    raise ImportError(f"dcdask needs the compiled library of {package}: pip install --force-reinstall {package}")


class _Settings(ctypes.Structure):
    """`blosc2_dparams`, with room for those that it may gain. Zero is the default of each."""

    _fields_ = (("nthreads", ctypes.c_int16), ("others", ctypes.c_void_p * 15))


# Wheels hold the library. In other builds, the extension module links to it.
_blosc = _library("blosc2", "lib*/libblosc2.so", "lib*/libblosc2.dylib", "blosc2_ext.*.so")
_crc = _library("google_crc32c", "_crc32c.*.so")
_blosc.blosc2_create_dctx.restype, _blosc.blosc2_free_ctx.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
_blosc.blosc2_init()
_FUNCTIONS = [ctypes.cast(each, ctypes.c_void_p).value for each in (_crc.crc32c_value, _blosc.blosc2_decompress_ctx)]
_ONE_THREAD = _Settings(1)  # Blosc's own threads do not survive a fork


def decode(
    runs: Sequence[tuple[int, ...]], width: int, item: int, position: int, loop: Callable[..., None], *state: Array
) -> tuple[int, int, str] | None:
    """Call a kernel that passes its arguments to `each_chunk`. Gives the first fault: a run, a chunk and a cause.

    A run is the address and size of its chunks' bytes; the address of its array's table, with the offset and checksum
    of each chunk; the values in a chunk; and the start and stop of those wanted. The arrays have `width` columns of
    `item` bytes, and `position` values were wanted before these.
    """
    scratch, fault = np.empty(max([run[3] for run in runs]) * width * item, np.uint8), np.zeros(3, np.int64)
    if not (context := _blosc.blosc2_create_dctx(_ONE_THREAD)):
        raise MemoryError
    try:
        loop(np.array([*_FUNCTIONS, context, width, item, position]), np.array(runs), scratch, fault, *state)
    finally:
        _blosc.blosc2_free_ctx(context)
    run, chunk, cause = fault.tolist()
    return (run, chunk, FAULTS[cause - 1]) if cause else None


def _c_function(*bits: int) -> Any:
    """Calls the function at an address, whose arguments have these widths and whose result has 32 bits."""
    kind = ir.FunctionType(ir.IntType(32), [ir.IntType(each) for each in bits])

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        given = zip(numba.core.cgutils.unpack_tuple(builder, args[1]), kind.args, strict=True)
        return builder.call(builder.inttoptr(args[0], kind.as_pointer()), [builder.trunc(*each) for each in given])

    def call(context: Any, address: Any, arguments: Any) -> Any:
        return numba.uint32(numba.int64, numba.types.UniTuple(numba.int64, len(bits))), emit

    return intrinsic(call)


_checksum, _decompress = _c_function(64, 64), _c_function(64, 64, 32, 64, 32)


@register_jitable(inline="always")  # type: ignore[untyped-decorator]
def _word(data: Array, at: int) -> Any:
    return data[at] + data[at + 1] * 2**8 + data[at + 2] * 2**16 + data[at + 3] * 2**24


@register_jitable(inline="always")  # type: ignore[untyped-decorator]
def each_chunk(job: Array, runs: Array, scratch: Array, fault: Array, visit: Any, state: Any, home: int) -> None:
    """Call `visit(state, address, bytes from one column to the next, position, count)` for each chunk's wanted values.

    Given a `home` for the values of a lone column, its whole chunks are decoded into that instead.
    """
    crc32c, blosc, context, width, item, position = job
    for run in range(len(runs)):
        address, size, table_address, length, start, stop = runs[run]
        first, last, nbytes = start // length, (stop - 1) // length, width * length * item
        data = numba.carray(pointer_like(address, scratch), size)
        table = numba.carray(pointer_like(table_address, runs), (last + 2, 2))
        for chunk in range(first, last + 1):
            fault[0], fault[1], fault[2] = run, chunk, 1
            at, end = table[chunk, 0] - table[first, 0], table[chunk + 1, 0] - table[first, 0] - 4
            if end + 4 > size or end - at < _HEADER:
                return
            if not _checksum(crc32c, (address + at, end - at)) == table[chunk, 1] == _word(data, end):
                return
            fault[2] = 2
            # Blosc would trust these sizes. A header of its second generation could make it load a plugin.
            plain = data[at] == 2 and data[at + 2] >> 5 == 1 and data[at + 2] & 5 != 5
            if not (plain and _word(data, at + 4) == nbytes < 2**31 and _word(data, at + 12) == end - at < 2**31):
                return
            fault[2] = 3
            low, high = max(start - chunk * length, 0), min(stop - chunk * length, length)
            at_home = home != 0 and width == 1 and high - low == length
            into = home + position * item if at_home else np.int64(scratch.ctypes.data)
            if _decompress(blosc, (context, address + at, end - at, into, nbytes)) != nbytes:
                return
            if not at_home:
                visit(state, into + low * item, length * item, position, high - low)
            position += high - low
    fault[2] = 0


@register_jitable  # type: ignore[untyped-decorator]
def _copy(state: Any, address: int, stride: int, position: int, count: int) -> None:
    columns, out, item = state
    for plane in range(len(columns)):
        target = np.int64(out.ctypes.data) + plane * out.shape[1] + position * item
        copy_bytes(target, address + columns[plane] * stride, count * item)


@kernel()
def copy_chunks(job: Array, runs: Array, scratch: Array, fault: Array, columns: Array, out: Array) -> None:
    """`out` has the bytes of each of these columns."""
    each_chunk(job, runs, scratch, fault, _copy, (columns, out, job[4]), np.int64(out.ctypes.data))
