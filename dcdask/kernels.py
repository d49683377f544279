"""How loops are compiled, and steps that several share. They release the GIL, and are cached on disk where possible."""

import contextlib
import functools
import inspect
import types
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import cgutils, entrypoints
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.extending import intrinsic
from numpy import ndarray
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
            kinds = tuple([2 * a.dtype.num + a.flags.writeable for a in args if isinstance(a, ndarray)])
            if kinds not in variants:
                twin = types.FunctionType(function.__code__, function.__globals__)
                twin.__qualname__ = "_".join([function.__name__, *map(str, kinds), _steps_stamp(function)])
                variants[kinds] = _compiled(twin, args, set(fastmath))
            variants[kinds](*args)

        return call

    return decorate


def _steps_stamp(function: Callable[..., None]) -> str:
    """Numba's cache notices a change to the function's own file, but not to those of the steps that it uses."""
    named = (inspect.unwrap(each) for each in function.__globals__.values() if callable(each))
    own = (each for each in named if inspect.isfunction(each) and each.__module__.startswith("dcdask."))
    files = sorted({each.__code__.co_filename for each in own})
    return f"{zlib.crc32(b''.join(Path(file).read_bytes() for file in files)):x}"


def _compiled(function: Callable[..., None], args: tuple[Any, ...], fastmath: set[str]) -> Callable[..., None]:
    with _without_extensions():
        try:
            compiled = numba.njit(function, nogil=True, fastmath=fastmath, cache=True)
            _load_directly(compiled)
        except RuntimeError:  # Numba found no writable folder for its cache
            compiled = numba.njit(function, nogil=True, fastmath=fastmath)
        compiled.compile(tuple(map(numba.typeof, args)))
    return compiled


def _load_directly(compiled: Any) -> None:
    """Before it looks in its cache, Numba loads its whole compiler and SciPy: a third of the wait for a first batch.

    Compiled code needs only its runtime. The compiler still loads itself when the cache has nothing.
    """
    if load := getattr(compiled._cache, "_load_overload", None):
        rtsys.initialize(compiled.targetctx)
        compiled._cache.load_overload = load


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


@intrinsic  # type: ignore[untyped-decorator]
def pointer_like(context: Any, address: Any, like: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

    return numba.types.CPointer(like.dtype)(numba.int64, like), emit


def _pointer(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, cgutils.voidptr_t)


@intrinsic  # type: ignore[untyped-decorator]
def copy_bytes(context: Any, target: Any, source: Any, size: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cgutils.raw_memcpy(builder, _pointer(builder, args[0]), _pointer(builder, args[1]), args[2], 1)

    return numba.void(numba.int64, numba.int64, numba.int64), emit


@kernel()
def chain(lists: Array, item: int, out: Array) -> None:
    """Copy lists end to end into the bytes `out`.

    A line of `lists` is an address and a count of items of `item` bytes. The caller keeps that memory alive.
    """
    target = np.int64(out.ctypes.data)
    for row in range(len(lists)):
        copy_bytes(target, lists[row, 0], lists[row, 1] * item)
        target += lists[row, 1] * item
