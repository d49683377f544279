"""The collection: an immutable, lazy view of a store's rows."""

import functools
import os
from typing import Any

from dcdask.api.arrays import Arrays
from dcdask.api.batches import Batches
from dcdask.api.composing import Composing
from dcdask.api.display import Display
from dcdask.api.file_lists import FileLists
from dcdask.api.keywords import options_from
from dcdask.api.serving import Serving
from dcdask.api.tables import Tables
from dcdask.errors import UsageError
from dcdask.execution import Executor, Threads
from dcdask.execution.distributed import Distributed
from dcdask.loader import LoaderOptions
from dcdask.pipeline import Pipeline
from dcdask.pipeline.outputs import Shape, outputs
from dcdask.store.versions import Store
from dcdask.view.saving import save
from dcdask.view.stored import Location, read_version, view_of


class DataCollection(Tables, Arrays, Composing, Serving, Display, FileLists):
    """Rows with their statistics. Every call that chooses rows returns another collection, and copies nothing."""

    __iter__ = None  # or Python would try dc[0], dc[1], ...

    def __len__(self) -> int:
        return len(self.view)

    def __contains__(self, split: str) -> bool:
        return split in self.splits

    def __repr__(self) -> str:
        splits = ", ".join(f"{name} {rows:,}" for name, rows in self.splits.items())
        return f"<DataCollection of {self.store}@{self.version}: {len(self):,} rows ({splits or 'none'})>"

    @property
    def pipeline(self) -> Pipeline:
        return self.view.pipeline

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of their numbers."""
        return list(self.view.classes)

    @property
    def splits(self) -> dict[str, int]:
        """The rows in each split."""
        return self.view.splits

    @property
    def shapes(self) -> dict[str, Shape]:
        """Each batch key's shape without the batch axis. None stands for a batch's longest list."""
        shapes: dict[str, Shape] = {}
        for output in outputs(self.view.pipeline, self.view.fields):
            shapes |= {output.key: output.shape} | ({f"{output.key}_mask": (output.length,)} if output.masked else {})
        return shapes

    def class_weights(self) -> dict[str, float]:
        """For each class, the mean class yield over its own. A class without training rows gets 1."""
        yields = self.view.stats.yields
        if not self.view.pipeline.labels or len(yields) != len(self.view.classes):
            raise UsageError(
                "These statistics have no yields for these classes. They need `labels`, and `recompute_stats()`."
            )
        mean = sum(yields) / max(sum(each > 0 for each in yields), 1)
        return {name: mean / own if own else 1.0 for name, own in zip(self.view.classes, yields, strict=True)}

    def batches(self, batch_size: int | None = None, *, shuffle: bool, **options: Any) -> Batches:
        """A loader: each loop over it is an epoch of dicts of NumPy arrays.

        Options: seed=0, drop_last=False, resample=False, metadata=(), ragged=False, transform=None, rank=None,
        world_size=None, even=True, threads=None, memory="1GB". docs/sequences.md has those for order and length.
        """
        return Batches(
            self.view, options_from(LoaderOptions, {"batch_size": batch_size, "shuffle": shuffle, **options})
        )

    def save(self, store: Location) -> "DataCollection":
        """Write the view's rows and statistics as a store of its own, and open that."""
        return open_with(self.view.executor, store, save(self.view, Store.at(store)).version)


def open(store: Location, version: int | str | None = None, client: Any = None) -> DataCollection:
    """Open the latest version of a store, or that of `STORE@3`, `STORE@tag` or `version`.

    With a Dask `client`, its workers do all reading, and this process needs no access to the store.
    """
    return open_with(Threads() if client is None else Distributed(lambda: client), store, version)


def open_with(executor: Executor, store: Location, version: int | str | None) -> DataCollection:
    location = os.fspath(store) if "://" in os.fspath(store) else os.path.abspath(os.path.expanduser(store))
    found, manifest, table = executor.call(functools.partial(read_version, version=version), location)
    if isinstance(executor, Threads) and found.storage.readers:
        executor = Threads(found.storage.readers)
    return DataCollection(view_of(found.storage, manifest, table, executor), str(found), manifest.version)
