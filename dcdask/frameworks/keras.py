"""Batches as a Keras 3 data set."""

import operator
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import EllipsisType
from typing import Any

from dcdask.errors import UnknownNameError, UsageError, listing, suggest
from dcdask.extras import require
from dcdask.loader import Loader
from dcdask.loader.epoch import Epoch

keras = require("keras", "keras")
Keys = str | Sequence[str] | Mapping[str, str] | None


class KerasBatches(keras.utils.PyDataset):  # type: ignore[misc, name-defined]
    """`(x, y, weight)` for each index. Each of Keras's epochs is the loader's next."""

    def __init__(
        self, loader: Loader, x: Keys | EllipsisType, y: Keys | EllipsisType, weight: Keys | EllipsisType, **queue: Any
    ) -> None:
        super().__init__(**queue)
        self.loader = loader
        blank = loader.assembler.whole([])
        self._parts = _parts(loader, blank, x, y, weight)
        if not loader.options.transforms:  # they may add keys
            self._picked(blank)
        self._refuse_open_shapes()
        self._length = len(loader.whole_epoch(loader.epoch))
        for later in (2, 1):  # better now than after an epoch of training
            self._plan(loader.epoch + later)
        self._epoch: _Epoch | None = None
        self._ended = False
        self._lock = threading.Lock()

    # Keras's own workers would hand out again what they read ahead for its trial batch. The loader has threads.
    workers = property(lambda self: 1, lambda self, value: None)
    use_multiprocessing = property(lambda self: False, lambda self, value: None)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        index = range(self._length)[operator.index(index)]
        with self._lock:
            # Keras also ends an "epoch" after its trial batch and after `steps_per_epoch`, and then asks for the rest.
            if self._epoch is None or (self._ended and index in self._epoch.steps):
                self._epoch = self._next_epoch()
            self._ended = False
            return self._picked(self._epoch[index])

    def on_epoch_end(self) -> None:
        self._ended = True

    def _next_epoch(self) -> "_Epoch":
        shared = keras.distribution.distribution()
        if getattr(shared, "auto_shard_dataset", False) and getattr(shared, "num_data_shards", 1) > 1:
            raise UsageError(
                "Keras would deal out this loader's batches by index, and the processes would share rows. Set "
                "`auto_shard_dataset = False` on the distribution, and pass rank and world_size to `batches`."
            )
        epoch = _Epoch(self._plan(number := self.loader.epoch), self.loader.options.shuffle)
        self.loader.set_epoch(number + 1)
        return epoch

    def _plan(self, number: int) -> Epoch:
        plan = self.loader.whole_epoch(number)
        if len(plan) != self._length:
            raise UsageError(
                f"Keras takes {self._length:,} batches in every epoch, and epoch {number} of this loader has "
                f"{len(plan):,}. Make the loader with a plain batch size, after any ranks have started."
            )
        return plan

    def _picked(self, batch: Any) -> tuple[Any, ...]:
        if not isinstance(batch, Mapping):  # a transform has made the tuple
            return keras.tree.lists_to_tuples(batch)  # TensorFlow would take a list for one tensor
        return tuple(_pick(batch, keys) for keys in self._parts)

    def _refuse_open_shapes(self) -> None:
        """TensorFlow fixes every axis on which its first two batches agree, and fails at the first that differs."""
        if keras.backend.backend() != "tensorflow":
            return
        used = {key for keys in self._parts for key in _names(keys)}
        lists = [
            output.key
            for output in self.loader.assembler.preparer.outputs
            if output.is_list and (output.length is None or self.loader.options.trim)
            if used & {output.key, f"{output.key}_mask"}
        ]
        if lists:
            raise UsageError(
                f"The shape of {listing(lists)} differs from batch to batch, which Keras cannot take on TensorFlow. "
                "Give it a `length` in the pipeline and use a plain batch size, or set KERAS_BACKEND to jax or torch."
            )


class _Epoch:
    """One epoch's batches by index. A run of them comes from one stream; any other is read where it lies.

    Shuffled, the nth index asked for stands for the nth batch, so Keras's own shuffling costs nothing.
    """

    def __init__(self, plan: Epoch, shuffled: bool) -> None:
        self.plan, self._shuffled = plan, shuffled
        self.steps: dict[int, int] = {}  # for each index asked for
        self._stream: Iterator[Any] = iter(())
        self._coming: int | None = None  # the step that the stream gives next
        self._last = -1
        self._held: dict[int, Callable[[], Any]] = {}  # read with a neighbour, and not yet asked for
        # Stretches of about a window are read whole, as many as fit the memory that three windows would take.
        step_bytes = max(plan.budget.total_bytes / plan.cursor.deals[-1].world_size / len(plan), 1)
        self._stretch = max(int(plan.budget.window_bytes / step_bytes), 1)
        self._room = 0 if shuffled else int(0.6 * plan.options.memory_bytes / step_bytes)
        self._read: set[int] = set()  # the first step of each such stretch

    def __getitem__(self, index: int) -> Any:
        step = self.steps.setdefault(index, len(self.steps) if self._shuffled else index)
        follows, self._last = step == self._last + 1, step
        if step != self._coming:
            if step in self._held or not follows:
                return self._out_of_turn(step)
            self._stream = self.plan.batches(step)
        self._coming = None  # a stream that fails is not used again
        batch = next(self._stream)
        self._coming = step + 1
        return batch

    def _out_of_turn(self, step: int) -> Any:
        if step not in self._held:
            steps = range(first := step - step % self._stretch, min(first + self._stretch, len(self.plan)))
            if first in self._read or len(self._read) >= self._room // self._stretch:
                steps = range(step, step + 1)
            else:
                self._read.add(first)
            self._held |= zip(steps, self.plan.read(steps.start, steps.stop), strict=True)
        return self._held.pop(step)()


def _parts(loader: Loader, batch: Mapping[str, Any], x: Any, y: Any, weight: Any) -> list[Keys]:
    """The keys of x, y and weight, with the defaults filled in and absent ones left off the end."""
    outputs = loader.assembler.preparer.outputs
    if x is ... or x is None:
        inputs = [output.key + end for output in outputs if output.role == "input" for end in ("", "_mask", "_offsets")]
        x = {key: key for key in inputs if key in batch}
    if y is ...:
        truth = [output.key for output in outputs if output.role == "label"]
        truth = truth or [output.key for output in outputs if output.role == "target"]
        y = truth[0] if len(truth) == 1 else {key: key for key in truth} or None
    if weight is ...:
        weight = "weight" if y is not None and any(output.role == "weight" for output in outputs) else None
    return [x, y, weight] if weight is not None else [x, y] if y is not None else [x]


def _names(keys: Keys) -> list[str]:
    return [keys] if isinstance(keys, str) else list(keys.values() if isinstance(keys, Mapping) else keys or ())


def _pick(batch: Mapping[str, Any], keys: Keys) -> Any:
    if keys is None:
        return None
    if isinstance(keys, Mapping):
        return {name: _pick(batch, key) for name, key in keys.items()}
    if not isinstance(keys, str):
        return tuple(_pick(batch, key) for key in keys)
    if keys not in batch:
        raise UnknownNameError(f"The batches have no key '{keys}'. {suggest(keys, batch)}")
    return batch[keys]
