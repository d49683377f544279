"""Functions for `batches(transform=...)`. Each call here returns a `transform(batch, rng)`."""

from dcdask.transforms.basic import as_tuple, one_hot, uniform_input, xx, xy, xyw

__all__ = ["as_tuple", "one_hot", "uniform_input", "xx", "xy", "xyw"]
