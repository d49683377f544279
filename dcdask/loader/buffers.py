"""Memory for large arrays that is used again. Fresh pages from the system would cost more than filling them."""

import math
import weakref
from collections import defaultdict, deque
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dcdask.columns import Array

_SMALL = 65_536
_SLACK = 3  # idle buffers that a new one leaves alone, or two sizes would keep pushing each other out
_HUGE_PAGE = 2**21
_SHEETS = 2**23, 2**25  # the least and most bytes of one


class Buffers:
    """A buffer comes back only once its array, and every view or tensor of that, is gone.

    The pool holds little more than was once in use at the same time, and at most `most_idle` idle buffers.
    It needs no lock, which a fork could copy while held: each step is one operation on a container.
    """

    def __init__(self, most_idle: float = math.inf) -> None:
        self._most_idle = most_idle
        self._idle: dict[int, deque[Array]] = defaultdict(deque)  # by size
        self._sheets: deque[Array] = deque()  # what is left of each
        self._sheet = _SHEETS[0]

    def __reduce__(self) -> tuple[Any, ...]:
        return Buffers, (self._most_idle,)

    def empty(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        count = math.prod(shape)
        nbytes = count * np.dtype(dtype).itemsize
        if nbytes < _SMALL:
            return np.empty(shape, dtype)
        buffer = self._take(nbytes)
        # Through the memoryview, views of `owner` keep `owner` alive, and not just the buffer.
        owner = np.frombuffer(buffer.data, dtype, count)
        weakref.finalize(owner, _give_back, weakref.ref(self), buffer).atexit = False
        return owner.reshape(shape)

    def packed(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """As `empty`, for arrays of any size that are dropped at about the same time: they share buffers."""
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        if not 0 < nbytes <= _SHEETS[1] // 4:
            return self.empty(shape, dtype)
        self._sheet = max(self._sheet, 1 << (4 * nbytes - 1).bit_length())
        sheet = _pop(self._sheets)
        if sheet is None or len(sheet) < nbytes:
            sheet = self.empty((self._sheet,), np.uint8)
        self._sheets.appendleft(sheet[-(-nbytes // 64) * 64 :])
        return sheet[:nbytes].view(dtype).reshape(shape)

    def brief(self, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
        """As `empty`, for arrays that are dropped at once. Those of like size take turns in one cached buffer."""
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        if not 4 * _SMALL <= nbytes <= _SHEETS[0]:
            return np.empty(shape, dtype)
        return (
            self.empty((max(1 << (nbytes - 1).bit_length(), _HUGE_PAGE),), np.uint8)[:nbytes].view(dtype).reshape(shape)
        )

    def _take(self, nbytes: int) -> Array:
        for fitting in sorted(self._idle.copy()):
            if nbytes <= fitting <= 1.4 * nbytes and (buffer := _pop(self._idle[fitting])) is not None:
                return buffer
        step = 1 << (nbytes.bit_length() - 3)
        size = -(-nbytes // step) * step
        excess = min(sum(own * len(idle) for own, idle in self._idle.copy().items()) - _SLACK * size, size)
        for idle in sorted(self._idle.copy().values(), key=len, reverse=True):
            while excess > 0 and (buffer := _pop(idle)) is not None:
                excess -= len(buffer)
        alignment = _HUGE_PAGE if size >= _HUGE_PAGE else 64  # NumPy asks for huge pages, which must be whole
        whole = np.empty(size + alignment, np.uint8)
        return whole[-whole.ctypes.data % alignment :][:size]


def _pop(buffers: deque[Array]) -> Array | None:
    try:
        return buffers.pop()
    except IndexError:
        return None


def _give_back(reference: "weakref.ref[Buffers]", buffer: Array) -> None:
    pool = reference()
    if pool and sum(map(len, pool._idle.copy().values())) < pool._most_idle:
        pool._idle[len(buffer)].append(buffer)
