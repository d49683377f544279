"""Memory for large arrays that is used again. Fresh pages from the system would cost more than filling them."""

import math
import weakref
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dcdask.columns import Array

_SMALL = 32_768


class Buffers:
    """A buffer comes back only once its array, and every view or tensor of that, is gone.

    The pool never holds more than was once in use at the same time, nor more than `most_idle` idle buffers.
    """

    def __init__(self, most_idle: float = math.inf) -> None:
        self._most_idle = most_idle
        self._idle: dict[int, list[Array]] = defaultdict(list)  # by size; list operations need no lock

    def __reduce__(self) -> tuple[Any, ...]:
        return Buffers, (self._most_idle,)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        count = math.prod(shape)
        nbytes = count * np.dtype(dtype).itemsize
        if nbytes < _SMALL:
            return np.empty(shape, dtype)
        step = 1 << (nbytes.bit_length() - 4)
        buffer = self._take(-(-nbytes // step) * step, step)
        # Through the memoryview, views of `owner` keep `owner` alive, and not just the buffer.
        owner = np.frombuffer(buffer.data, dtype, count, -buffer.ctypes.data % 64)
        weakref.finalize(owner, _give_back, weakref.ref(self), buffer).atexit = False
        return owner.reshape(shape)

    def _take(self, size: int, step: int) -> Array:
        for fitting in range(size, size + 3 * step, step):
            if (buffer := _pop(self._idle[fitting])) is not None:
                return buffer
        freed = 0
        for idle in sorted(self._idle.copy().values(), key=len, reverse=True):
            while freed < size and (buffer := _pop(idle)) is not None:
                freed += len(buffer)
        return np.empty(size + 64, np.uint8)


def _pop(idle: list[Array]) -> Array | None:
    try:
        return idle.pop()
    except IndexError:
        return None


def _give_back(reference: "weakref.ref[Buffers]", buffer: Array) -> None:
    pool = reference()
    if pool and sum(map(len, pool._idle.copy().values())) < pool._most_idle:
        pool._idle[len(buffer) - 64].append(buffer)
