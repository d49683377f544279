"""A collection's rows as NumPy, Dask or Awkward arrays."""

import functools
import operator
import uuid
from collections.abc import Sequence
from typing import Any

import numpy as np

from dcdask.api.base import Facade
from dcdask.columns import Columns
from dcdask.loader import Assembler, Batch, Preparer
from dcdask.loader.options import whole_number
from dcdask.view import View
from dcdask.view.slabs import Read, lengths_of
from dcdask.view.view import scan_blocks

Names = str | Sequence[str]


class Arrays(Facade):
    def _preparer(self, metadata: Names, ragged: bool = False) -> Preparer:
        return Preparer(self.view.pipeline, self.view.fields, self.view.stats, metadata=metadata, ragged=ragged)

    def to_numpy(self, *, metadata: Names = (), ragged: bool = False) -> Batch:
        """All rows as one batch, in the order of `metadata()`."""
        preparer = self._preparer(metadata, ragged)
        return Assembler(preparer).whole(list(self.view.scan(preparer, preparer.names)))

    def head(self, n: int = 5, *, metadata: Names = (), ragged: bool = False) -> Batch:
        """The first `n` rows as one batch."""
        preparer, n = self._preparer(metadata, ragged), whole_number("n", n, 0)
        return Assembler(preparer).whole(list(self.view.head(n).scan(preparer, preparer.names)), n)

    def to_dask(self, *, metadata: Names = ()) -> dict[str, Any]:
        """What `to_numpy` gives, as lazy Dask arrays."""
        import dask.array as da
        from dask.delayed import delayed

        preparer = self._preparer(metadata)
        preparer.fix_lengths(_longest(self.view, preparer))
        blank = Assembler(preparer).whole([])
        chunks: dict[str, list[Any]] = {key: [] for key in blank}
        rows = iter(self.view.blocks.rows.tolist())
        for job in self.view.jobs():
            count = sum(next(rows) for _ in job)
            batch = delayed(functools.partial(read_batch, preparer, job), f"read_batch-{uuid.uuid4().hex}")()
            for key, empty in blank.items():
                chunks[key].append(
                    da.from_delayed(delayed(operator.getitem)(batch, key), (count, *empty.shape[1:]), meta=empty)
                )
        return {
            key: da.concatenate(own) if own else da.from_array(blank[key], chunks=-1) for key, own in chunks.items()
        }

    def to_awkward(self, columns: Names | None = None) -> Any:
        """The stored values, raw and ragged, as an Awkward array of records."""
        import awkward as ak

        from dcdask.arrays import to_awkward
        from dcdask.pipeline.outputs import stored_name

        view = self.view
        everything = [name for name in view.columns if name not in ("source_id", "weight_scale")]
        names = everything if columns is None else [columns] if isinstance(columns, str) else columns
        stored = {name: stored_name(view.pipeline, view.fields, name) for name in names}
        found = view.read(set(stored.values()))
        return ak.Array({name: to_awkward(found[source]) for name, source in stored.items()})


def read_batch(preparer: Preparer, reads: list[Read]) -> Batch:
    return Assembler(preparer).whole(scan_blocks(preparer, preparer.names, reads))


def _longest(view: View, preparer: Preparer) -> dict[str, int]:
    """The longest list of each key that has no `length`."""
    open_ended = [output for output in preparer.outputs if output.is_list and output.length is None]
    if not open_ended or not len(view):
        return {}
    names = [lengths_of(next(name for name in each.columns if view.fields[name].is_list)) for each in open_ended]
    longest = view.fold(functools.partial(_greatest, names), functools.partial(np.max, axis=0), names)
    return {output.key: int(length) for output, length in zip(open_ended, longest, strict=True)}


def _greatest(names: list[str], columns: Columns) -> Any:
    return np.array([columns[name].values.max(initial=0) for name in names])
