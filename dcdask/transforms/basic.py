"""Labels, extra inputs and tuples."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dcdask.errors import UnknownNameError, UsageError, suggest
from dcdask.loader import Batch
from dcdask.loader.options import Transform

Keys = str | Sequence[str]


def value_of(batch: Batch, key: str) -> Any:
    if key not in batch:
        raise UnknownNameError(f"The batch has no key '{key}'. {suggest(key, batch)}")
    return batch[key]


def one_hot(classes: int | Sequence[str], key: str = "label") -> Transform:
    """Replace class numbers by float32 vectors. An unlabelled row (-1) gets zeros."""
    count = len(classes) if isinstance(classes, Sequence) else int(classes)

    def transform(batch: Batch, rng: np.random.Generator) -> Batch:
        labels = value_of(batch, key)
        if labels.max(initial=-1) >= count:
            raise UsageError(f"one_hot has {count} classes, but '{key}' holds {labels.max()}. Pass dc.classes.")
        return batch | {key: (labels[..., None] == np.arange(count)).astype(np.float32)}

    return transform


def uniform_input(key: str, low: float | Sequence[float] = 0.0, high: float | Sequence[float] = 1.0) -> Transform:
    """Add an input `(B, F)` that is drawn once for each batch, as parametrised networks need."""

    def transform(batch: Batch, rng: np.random.Generator) -> Batch:
        if key in batch:
            raise UsageError(f"The batch already has a key '{key}'. Give the drawn input another name.")
        first = next(iter(batch))
        rows = len(batch[f"{first}_offsets"]) - 1 if f"{first}_offsets" in batch else len(batch[first])
        return batch | {key: np.tile(np.atleast_1d(rng.uniform(low, high)).astype(np.float32), (rows, 1))}

    return transform


def as_tuple(*members: Keys) -> Transform:
    """A tuple with an array for each name, and a list of arrays for each list of names."""

    def transform(batch: Batch, rng: np.random.Generator) -> tuple[Any, ...]:
        return tuple(
            value_of(batch, keys) if isinstance(keys, str) else [value_of(batch, key) for key in keys]
            for keys in members
        )

    return transform


def xyw(x: Keys, y: Keys = "label", w: Keys = "weight") -> Transform:
    return as_tuple(x, y, w)


def xy(x: Keys, y: Keys = "label") -> Transform:
    return as_tuple(x, y)


def xx(x: Keys) -> Transform:
    """The input as its own target, for autoencoders."""
    return as_tuple(x, x)
