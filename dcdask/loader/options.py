"""The options of `batches`."""

import numbers
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dcdask.errors import UsageError
from dcdask.sizes import parse_bytes

Transform = Callable[[Any, np.random.Generator], Any]


@dataclass(frozen=True, kw_only=True)
class LoaderOptions:
    """docs/loading.md describes each option."""

    batch_size: int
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

    def __post_init__(self) -> None:
        for name, least in {"batch_size": 1, "seed": 0, "rank": 0, "world_size": 1, "threads": 0}.items():
            if (value := getattr(self, name)) is not None or name in ("batch_size", "seed"):
                object.__setattr__(self, name, whole_number(name, value, least))
        for name in ("shuffle", "drop_last", "resample", "ragged", "even"):
            if getattr(self, name) not in (True, False):
                raise UsageError(f"{name} is {getattr(self, name)!r}. Give True or False.")
            object.__setattr__(self, name, bool(getattr(self, name)))
        if (self.rank is None) != (self.world_size is None) and self.world_size != 1:
            raise UsageError("Give both rank and world_size, or neither to take them from torch.distributed.")
        if (self.rank or 0) >= (self.world_size or 1):
            raise UsageError(f"rank is {self.rank} of {self.world_size}. Ranks count from 0 to world_size - 1.")
        if not all(map(callable, self.transforms)):
            raise UsageError("transform takes a function `transform(batch, rng)`, or a list of them.")
        parse_bytes(self.memory, "memory")

    @property
    def memory_bytes(self) -> int:
        return parse_bytes(self.memory, "memory")

    @property
    def transforms(self) -> list[Transform]:
        given = self.transform
        return [] if given is None else list(given) if isinstance(given, Sequence) else [given]

    def place(self) -> tuple[int, int]:
        """Rank and world size. Those of torch.distributed are looked up on each use, since launchers start it late."""
        if self.world_size is not None:
            return self.rank or 0, self.world_size
        group = sys.modules.get("torch.distributed")
        if group and group.is_available() and group.is_initialized():
            return group.get_rank(), group.get_world_size()
        return 0, 1


def whole_number(name: str, value: object, least: int) -> int:
    if not isinstance(value, numbers.Integral) or isinstance(value, bool) or int(value) < least:
        raise UsageError(f"{name} is {value!r}. Give a whole number, {least} or more.")
    return int(value)
