"""Which values count as missing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dcdask.columns import Array
from dcdask.pipeline.inputs import fits


def sentinels_for(missing: Sequence[float], dtype: np.dtype[Any]) -> Array:
    """The sentinels as this type holds them. A float64 may once have been a float32, so both roundings count."""
    values = [value for value in missing if fits(value, dtype.name)]
    if dtype == np.float64:
        values += [float(np.float32(value)) for value in values if fits(value, "float32")]
    return np.array(values, dtype)


def is_missing(values: Array, missing: Sequence[float]) -> Array:
    found = ~np.isfinite(values)
    for sentinel in sentinels_for(missing, values.dtype):
        found |= values == sentinel
    return found


def by_channel(values: Array, missing: Sequence[float]) -> Array:
    """The values as (channels, n), with NaN in place of sentinels."""
    if missing:
        values = np.where(is_missing(values, missing), np.nan, values)
    return values.reshape(-1, values.shape[-1]).T if values.ndim > 1 else values[None]
