"""Labels, extra inputs and tuples."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from dcdask.errors import UnknownNameError, UsageError, suggest
from dcdask.loader import Batch
from dcdask.loader.options import Transform, whole_number

Keys = str | Sequence[str]


def value_of(batch: Batch, key: str) -> Any:
    if not isinstance(batch, Mapping):
        raise UsageError(f"A transform needs '{key}', but got a {type(batch).__name__}. Make the tuple last.")
    if key not in batch:
        raise UnknownNameError(f"The batch has no key '{key}'. {suggest(key, batch)}")
    return batch[key]


def one_hot(classes: int | Collection[str], key: str = "label") -> Transform:
    """Replace class numbers by float32 vectors. An unlabelled row (-1), and padding, get zeros."""
    is_names = isinstance(classes, Collection) and not isinstance(classes, str)
    return functools.partial(_one_hot, whole_number("classes", len(classes) if is_names else classes, 1), key)  # type: ignore[arg-type]


def _one_hot(count: int, key: str, batch: Batch, rng: np.random.Generator) -> Batch:
    labels = value_of(batch, key)
    if labels.dtype.kind not in "iub":
        raise UsageError(f"one_hot needs whole numbers, but '{key}' holds {labels.dtype}. Give it an integer dtype.")
    if labels.max(initial=0) >= count:
        raise UsageError(f"one_hot has {count} classes, but '{key}' holds {labels.max()}. Pass dc.classes.")
    hot = labels[..., None] == np.arange(count)
    if (mask := batch.get(f"{key}_mask")) is not None and mask.shape == labels.shape:
        hot &= mask[..., None]
    return batch | {key: hot.astype(np.float32)}


def uniform_input(key: str, low: float | Sequence[float] = 0.0, high: float | Sequence[float] = 1.0) -> Transform:
    """Add an input `(B, F)` that is drawn once for each batch, as parametrised networks need."""
    return functools.partial(_uniform_input, key, low, high)


def _uniform_input(key: str, low: Any, high: Any, batch: Batch, rng: np.random.Generator) -> Batch:
    if key in batch:
        raise UsageError(f"The batch already has a key '{key}'. Give the drawn input another name.")
    first = next(iter(batch))
    rows = len(batch[f"{first}_offsets"]) - 1 if f"{first}_offsets" in batch else len(batch[first])
    return batch | {key: np.tile(np.atleast_1d(rng.uniform(low, high)).astype(np.float32), (rows, 1))}


def as_tuple(*members: Keys) -> Transform:
    """A tuple with an array for each name, and a list of arrays for each list of names."""
    return functools.partial(_as_tuple, members)


def _as_tuple(members: Sequence[Keys], batch: Batch, rng: np.random.Generator) -> tuple[Any, ...]:
    return tuple(
        value_of(batch, keys) if isinstance(keys, str) else [value_of(batch, key) for key in keys] for keys in members
    )


def xyw(x: Keys, y: Keys = "label", w: Keys = "weight") -> Transform:
    return as_tuple(x, y, w)


def xy(x: Keys, y: Keys = "label") -> Transform:
    return as_tuple(x, y)


def xx(x: Keys) -> Transform:
    """The input as its own target, for autoencoders."""
    return as_tuple(x, x)
