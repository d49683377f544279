"""The compiled loop of statistics. Importing Numba takes a while, so this is imported on first use."""

import numpy as np

from dcdask.columns import Array
from dcdask.kernels import kernel

_PIECE = 4096  # values, which stay in the cache for the second pass


@kernel("reassoc", "nsz", "contract")
def moments(values: Array, all_finite: int, out: Array) -> None:
    """Count, mean and sum of squared deviations of the finite `values`."""
    count, mean, squares = 0, 0.0, 0.0
    for start in range(0, len(values), _PIECE):
        piece = values[start : start + _PIECE]
        found, total, own_squares = 0, 0.0, 0.0
        for i in range(len(piece)):
            x = np.float64(piece[i])
            found += 1 if all_finite or abs(x) < np.inf else 0
            total += x if all_finite or abs(x) < np.inf else 0.0
        if not found:
            continue
        own_mean = total / found
        for i in range(len(piece)):
            x = np.float64(piece[i])
            deviation = x - own_mean if all_finite or abs(x) < np.inf else 0.0
            own_squares += deviation * deviation
        shift, share = own_mean - mean, found / (count + found)
        squares += own_squares + (shift * shift * count * share if count else 0.0)
        mean += shift * share
        count += found
    out[0], out[1], out[2] = count, mean, squares
