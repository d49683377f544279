"""Batches as PyTorch tensors."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from dcdask.errors import UsageError, warn
from dcdask.execution import Threads
from dcdask.extras import require
from dcdask.loader import Loader

torch = require("torch", "torch")
_AHEAD = 3  # batches on their way to a GPU


class TorchBatches(torch.utils.data.IterableDataset):  # type: ignore[misc, name-defined]
    """A loader whose arrays are tensors. Both stand at the same place in the same epoch."""

    batch_sampler = None  # Lightning expects one wherever there is a `sampler`

    def __init__(self, loader: Loader, device: Any = None) -> None:
        self.loader, self.device = loader, _device(device)
        self._told: set[int] = set()  # the lengths given out since `set_epoch`. Lightning goes by the least

    def __len__(self) -> int:
        self._told.add(length := len(self.loader))
        return length

    def __iter__(self) -> Iterator[Any]:
        # A generator: a persistent worker dies of an error in `iter`, and reports one in `next`.
        if torch.utils.data.get_worker_info() is not None:
            raise UsageError(
                "Each DataLoader worker would give every row again. This loader batches and reads ahead by itself: "
                "loop over it directly, or use DataLoader(..., batch_size=None, num_workers=0)."
            )
        yield from self.loader.through(self._converted)

    def _converted(self, batches: Iterator[Any]) -> Generator[Any, None, None]:
        if self.device.type == "cuda":
            return _copied_ahead(batches, self.device)
        convert = _tensor if self.device.type == "cpu" else lambda array: _tensor(array).to(self.device)
        return (_mapped(convert, batch) for batch in batches)

    @property
    def sampler(self) -> SimpleNamespace:
        """Lightning calls `sampler.set_epoch`. Without that, the epoch after an end-of-epoch checkpoint is empty."""
        return SimpleNamespace(set_epoch=self._begin_for_trainer)

    def _begin_for_trainer(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)
        length = len(self.loader)
        if length == (expected := min(self._told, default=length)):
            return
        if length == len(self.loader.whole_epoch(epoch)):
            raise UsageError(
                f"Epoch {epoch} has {length:,} batches, and Lightning expects {expected:,}: it would leave out rows "
                "or validation. Pass reload_dataloaders_every_n_epochs=1, and call `set_epoch(self.current_epoch)` "
                "on the loader in `train_dataloader`."
            )
        warn(f"Resumed on more ranks or larger batches, Lightning ends this epoch at batch {expected:,} of {length:,}.")

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)
        self._told.clear()

    def state_dict(self) -> dict[str, Any]:
        return self.loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self.loader.load_state_dict(state)


def _device(given: Any) -> Any:
    try:
        device = torch.device("cpu" if given is None else given)
    except (RuntimeError, TypeError):
        raise UsageError(f'PyTorch has no device {given!r}. Give one such as "cpu", "cuda" or "cuda:1".') from None
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        raise UsageError(f"There is no device {device}: PyTorch sees {count} GPU(s). Choose another, or leave it out.")
    return device


def _mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """`value` with `function` of each array of numbers in it. A transform may have made tuples or tensors."""
    if isinstance(value, np.ndarray):
        return function(value) if value.dtype.kind in "biufc" else value
    if isinstance(value, Mapping):
        return {key: _mapped(function, each) for key, each in value.items()}
    if type(value) in (tuple, list):
        return type(value)(_mapped(function, each) for each in value)
    return function(value) if torch.is_tensor(value) else value


def _tensor(array: Any) -> Any:
    """The same memory, unless it is read-only or runs backwards, which a tensor cannot."""
    if not isinstance(array, np.ndarray):
        return array
    flags = array.flags
    shareable = flags.writeable and (flags.c_contiguous or min(array.strides) >= 0)
    return torch.from_numpy(array if shareable else array.copy())


def _copied_ahead(batches: Iterator[Any], device: Any) -> Generator[Any, None, None]:
    """A thread pins each batch and copies it on a stream of its own, beside the step that is running."""
    side = _side_stream(torch.cuda.current_device() if device.index is None else device.index)
    with contextlib.closing(Threads(1).stream(functools.partial(_copy, side), batches, _AHEAD)) as copies:
        for batch in copies:
            yield _mapped(functools.partial(_used_on, torch.cuda.current_stream(side.device)), batch)


@functools.cache
def _side_stream(index: int) -> Any:
    """The same in every epoch: PyTorch keeps freed memory apart for each stream."""
    return torch.cuda.Stream(index)


def _copy(side: Any, batch: Any) -> Any:
    """Each copy blocks until it is complete. So no stream need wait for it, and its source is free at once."""

    def copy(array: Any) -> Any:
        tensor = _tensor(array)
        return (tensor.pin_memory() if tensor.is_cpu else tensor).to(side.device)

    torch.cuda.set_device(side.device)  # for good: going back to this thread's default would take memory on GPU 0
    with torch.cuda.stream(side):
        return _mapped(copy, batch)


def _used_on(stream: Any, tensor: Any) -> Any:
    tensor.record_stream(stream)  # or a later copy could take its memory while the step still reads it
    return tensor
