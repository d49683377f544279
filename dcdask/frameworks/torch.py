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
        self._told: int | None = None  # the length last asked for

    def __len__(self) -> int:
        self._told = len(self.loader)
        return self._told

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
        self.set_epoch(epoch)
        if self._told is not None and len(self.loader) > self._told:
            warn(
                "This loader's epochs differ in length, and Lightning cuts them to the length that it read at set-up. "
                "Pass reload_dataloaders_every_n_epochs=1, and call `set_epoch(self.current_epoch)` on the loader "
                "in `train_dataloader`."
            )

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)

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
    side = torch.cuda.Stream(device)  # "cuda" means this thread's current GPU, not that of the new thread
    with contextlib.closing(Threads(1).stream(functools.partial(_copy, side), batches, _AHEAD)) as copies:
        for batch, tensors, copied in copies:
            current = torch.cuda.current_stream(side.device)
            current.wait_event(copied)
            for tensor in tensors:
                tensor.record_stream(current)  # or a later copy could take its memory while the step still reads it
            yield batch


def _copy(stream: Any, batch: Any) -> tuple[Any, list[Any], Any]:
    tensors = []

    def copy(array: Any) -> Any:
        tensors.append(_tensor(array).pin_memory().to(stream.device, non_blocking=True))
        return tensors[-1]

    torch.cuda.set_device(stream.device)  # for good: going back to this thread's default would take memory on GPU 0
    torch.cuda.set_stream(stream)
    return _mapped(copy, batch), tensors, stream.record_event()
