"""The options of `batches`."""

import itertools
import numbers
import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from typing import Any

import numpy as np

from dcdask.errors import UsageError, suggest
from dcdask.execution.executor import usable_cores
from dcdask.sizes import parse_bytes
from dcdask.view.blocks import ONE

Transform = Callable[[Any, np.random.Generator], Any]
MOST = 2**40  # for any count; the arithmetic on counts stays within 64 bits
MOST_RANKS = 2**20

_IS_RANDOM = {
    "stored": False,
    "reverse": False,
    "sorted": False,
    "sorted_reverse": False,
    "random": True,
    "laplace": True,
}
_RANGES = {"seed": (0, 2**128), "bin_rows": (1, MOST), "epochs_per_pass": (1, 2**20)}
_OPTIONAL_RANGES = {
    **dict.fromkeys(["batch_size", "max_padded", "max_elements"], (1, MOST)),
    "max_length": (0, MOST),
    "rank": (0, MOST_RANKS),
    "world_size": (1, MOST_RANKS),
    "threads": (0, 1024),
}


@dataclass(frozen=True, kw_only=True)
class LoaderOptions:
    """docs/loading.md and docs/sequences.md describe each option."""

    batch_size: int | None = None
    shuffle: bool
    seed: int = 0
    drop_last: bool = False
    resample: bool = False
    metadata: str | Sequence[str] = ()
    ragged: bool = False
    rank: int | None = None
    world_size: int | None = None
    even: bool = True
    threads: int | None = None
    memory: int | str = "1GB"
    transform: Transform | Sequence[Transform] | None = None

    order: str | Sequence[Any] | os.PathLike[str] | None = None  # None stands for "random" and "stored"
    tag_column: str = "seq_tag"
    bin_rows: int = 1000
    group_by: str | None = None
    max_padded: int | None = None
    max_elements: int | None = None
    buckets: bool | int | Sequence[int] = False
    trim: bool = False
    length_of: str | Sequence[str] = ()
    max_length: int | None = None
    drop_share: float = 0.0
    epochs_per_pass: int = 1

    def __post_init__(self) -> None:
        for name, bounds in (_RANGES | _OPTIONAL_RANGES).items():
            if name in _RANGES or getattr(self, name) is not None:
                self._set(name, whole_number(name, getattr(self, name), *bounds))
        for name in ("shuffle", "drop_last", "resample", "ragged", "even", "trim"):
            if not isinstance(value := getattr(self, name), numbers.Integral | np.bool_) or value not in (0, 1):
                raise UsageError(f"{name} is {value!r}. Give True or False.")
            self._set(name, bool(value))
        for name in ("metadata", "length_of"):
            self._set(name, _names(name, getattr(self, name)))
        for name in ("tag_column", "group_by"):
            if not isinstance(value := getattr(self, name), str) and (name, value) != ("group_by", None):
                raise UsageError(f"{name} is {value!r}. Give the name of one column.")
        self._set("order", _order(self.order, self.shuffle))
        self._set("buckets", _buckets(self.buckets))
        self._set("trim", self.trim or bool(self.buckets or self.max_padded))
        if not isinstance(self.drop_share, numbers.Real) or not 0 <= self.drop_share <= 1 - 1 / ONE:
            raise UsageError(f"drop_share is {self.drop_share!r}. Give a number from 0 to below 1.")
        self._set("drop_share", float(self.drop_share))
        if not (self.batch_size or self.has_budget):
            raise UsageError("Give a batch size, as in batches(512, shuffle=True), or max_padded or max_elements.")
        if (self.rank is None) != (self.world_size is None) and self.world_size != 1:
            raise UsageError("Give both rank and world_size, or neither to take them from torch.distributed.")
        if (self.rank or 0) >= (self.world_size or 1):
            raise UsageError(f"rank is {self.rank} of {self.world_size}. Ranks count from 0 to world_size - 1.")
        if not all(map(callable, self.transforms)):
            raise UsageError("transform takes a function `transform(batch, rng)`, or a list of them.")
        parse_bytes(self.memory, "memory")

    def _set(self, name: str, value: object) -> None:
        object.__setattr__(self, name, value)

    @property
    def thread_count(self) -> int:
        """By default half the cores, since the training needs the others."""
        return min(max(usable_cores() // 2, 1), 4) if self.threads is None else self.threads

    @property
    def memory_bytes(self) -> int:
        return parse_bytes(self.memory, "memory")

    @property
    def transforms(self) -> list[Transform]:
        given = self.transform
        return [] if given is None else list(given) if isinstance(given, Sequence) else [given]

    @property
    def has_budget(self) -> bool:
        return bool(self.max_padded or self.max_elements)

    @property
    def packs(self) -> bool:
        """Whether where a batch ends depends on what its rows hold."""
        return bool(self.has_budget or self.buckets or self.group_by)

    def place(self) -> tuple[int, int]:
        """Rank and world size. Those of torch.distributed are looked up on each use, since launchers start it late."""
        if self.world_size is not None:
            return self.rank or 0, self.world_size
        data = sys.modules.get("torch.utils.data")
        if data and (worker := data.get_worker_info()) and worker.num_workers > 1:
            raise UsageError(
                "Each DataLoader worker would give every row again. Use num_workers=0, since the loader has its own "
                "threads, or make a loader in each worker with a rank and world_size of its own."
            )
        group = sys.modules.get("torch.distributed")
        if group and group.is_available() and group.is_initialized():
            return group.get_rank(), group.get_world_size()
        return 0, 1


def whole_number(name: str, value: object, least: int, most: int = MOST) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
        raise UsageError(f"{name} is {value!r}. Give a whole number, {least} or more.")
    if int(value) > most:
        raise UsageError(f"{name} is {int(value):,}. Give {most:,} at most.")
    return int(value)


def _is_list(value: object) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)


def _names(option: str, value: Any) -> tuple[str, ...]:
    names = () if value is None else tuple(value) if _is_list(value) else (value,)
    if not all(isinstance(name, str) for name in names):
        raise UsageError(f"{option} is {value!r}. Give a column's name, or a list of names.")
    return names


def _order(order: Any, shuffle: bool) -> Any:
    if order is None:
        return None
    if isinstance(order, str):
        if order not in _IS_RANDOM:
            raise UsageError(
                f"There is no order '{order}'. {suggest(order, _IS_RANDOM)} For a file of tags, pass a pathlib.Path."
            )
        if _IS_RANDOM[order] != shuffle:
            raise UsageError(f"order='{order}' is {'fixed' if shuffle else 'random'}. Pass shuffle={not shuffle}.")
        return None if order in ("stored", "random") else order
    if not (_is_list(order) or isinstance(order, os.PathLike)) or isinstance(order, Set):
        raise UsageError(f"order is a {type(order).__name__}. Give the name of an order, or a list of tags.")
    if shuffle:
        raise UsageError("A list of tags is a fixed order. Pass shuffle=False.")
    if isinstance(order, os.PathLike):
        return order
    return tuple(tag.item() if isinstance(tag, np.generic) else tag for tag in order)


def _buckets(buckets: Any) -> bool | int | tuple[int, ...]:
    if buckets is None or isinstance(buckets, bool | np.bool_):
        return bool(buckets)
    if not _is_list(buckets):
        return whole_number("buckets", buckets, 2, 2**16)
    edges = tuple(whole_number("An edge of buckets", edge, 0) for edge in buckets)
    if not edges or any(low >= high for low, high in itertools.pairwise(edges)):
        raise UsageError(f"buckets is {list(edges)}. Give the longest length of each bucket, in rising order.")
    return edges
