"""Functions for `batches(transform=...)`. Each call here returns a `transform(batch, rng)`."""

from dcdask.transforms.basic import as_tuple, one_hot, uniform_input, xx, xy, xyw
from dcdask.transforms.geometry import random_crop, random_flip, random_rotation
from dcdask.transforms.scene import Scene
from dcdask.transforms.signals import log_spectrum, windows, zscore

__all__ = [
    "Scene", "as_tuple", "log_spectrum", "one_hot", "random_crop", "random_flip", "random_rotation", "uniform_input",
    "windows", "xx", "xy", "xyw", "zscore",
]  # fmt: skip
