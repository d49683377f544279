"""A linear classifier in NumPy, to show a training loop."""

from typing import Any

import numpy as np

from dcdask.columns import Array


class Classifier:
    def __init__(self, example: dict[str, Any], classes: int) -> None:
        self.matrix = np.zeros((_features(example).shape[1], classes))

    def probabilities(self, batch: dict[str, Any]) -> Array:
        scores = _features(batch) @ self.matrix
        odds = np.exp(scores - scores.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)

    def step(self, batch: dict[str, Any], rate: float = 0.3) -> float:
        """One step down the gradient of the weighted cross entropy, which is returned."""
        truth, weight = np.eye(self.matrix.shape[1])[batch["label"]], batch["weight"] / batch["weight"].sum()
        predicted = self.probabilities(batch)
        self.matrix -= rate * _features(batch).T @ ((predicted - truth) * weight[:, None])
        return float(-weight @ np.log((predicted * truth).sum(axis=1)))


def _features(batch: dict[str, Any]) -> Array:
    """Each single value; and for a list, the sums of its elements and of their sizes. Padding is 0."""
    features = [np.ones((len(batch["label"]), 1))]
    for key, values in batch.items():
        if f"{key}_mask" in batch:
            scale = np.sqrt(values.shape[1])
            features += [values.sum(axis=1) / scale, np.abs(values).sum(axis=1) / scale / 2]
        elif values.ndim == 2 and not key.endswith("_mask"):
            features.append(values)
    return np.column_stack(features)
