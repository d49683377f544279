"""The compiled loops of expressions. Importing Numba takes a while, so this is imported on first use."""

import numpy as np

from dcdask.columns import Array
from dcdask.kernels import kernel

_RUN = 64  # elements, up to which inserting is quicker than merging


@kernel()
def hypot(a: Array, b: Array, out: Array) -> None:
    """For float32. Its squares are exact in float64, so this rounds as libm does, and it vectorises."""
    for i in range(len(out)):
        x, y = np.float64(a[i]), np.float64(b[i])
        out[i] = np.sqrt(x * x + y * y)


@kernel()
def sort_lists(keys: Array, offsets: Array, order: Array, scratch: Array) -> None:
    """Sort each list of `order` by the `keys` that it points at, keeping the order of equals."""
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        for low in range(start, stop, _RUN):
            run = order[low : min(low + _RUN, stop)]
            for at in range(1, len(run)):
                element = run[at]
                key = keys[element]
                while at and key < keys[run[at - 1]]:
                    run[at] = run[at - 1]
                    at -= 1
                run[at] = element
        width = _RUN
        while width < stop - start:
            for low in range(start, stop - width, 2 * width):
                middle, high = low + width, min(low + 2 * width, stop)
                for i in range(width):
                    scratch[i] = order[low + i]
                left, right, at = 0, middle, low
                while left < width:
                    if right < high and keys[order[right]] < keys[scratch[left]]:
                        order[at] = order[right]
                        right += 1
                    else:
                        order[at] = scratch[left]
                        left += 1
                    at += 1
            width *= 2
