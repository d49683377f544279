"""The loader that users get."""

from dcdask.loader import Loader


class Batches(Loader):
    """Each loop over it is one epoch."""
