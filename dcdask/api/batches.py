"""The loader that users get."""

from types import EllipsisType
from typing import TYPE_CHECKING, Any

from dcdask.loader import Loader

if TYPE_CHECKING:
    from dcdask.frameworks.keras import KerasBatches, Keys
    from dcdask.frameworks.torch import TorchBatches


class Batches(Loader):
    """Each loop over it is one epoch."""

    def torch(self, device: Any = None) -> "TorchBatches":
        """The same batches as tensors: without a copy on the CPU, and copied ahead of the step to a GPU."""
        from dcdask.frameworks.torch import TorchBatches

        return TorchBatches(self, device)

    def keras(
        self,
        x: "Keys | EllipsisType" = ...,
        y: "Keys | EllipsisType" = ...,
        weight: "Keys | EllipsisType" = ...,
        **queue: Any,
    ) -> "KerasBatches":
        """A data set for Keras's `fit`, `evaluate` and `predict`.

        Each argument is a batch key, a list of keys, a dict {the model's name: key}, or None to leave it out.
        The defaults are a dict of all inputs and masks; `label`, or else the targets; and `weight`, if there is one.
        PyDataset's `workers` and its like are accepted and change nothing: the loader has its own `threads`.
        """
        from dcdask.frameworks.keras import KerasBatches

        return KerasBatches(self, x, y, weight, **queue)
