"""Normalising inputs of lists as their chunks are decoded, so that the raw values never leave the processor's cache."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from dcdask.columns import Array, Field, offsets_of
from dcdask.loader.normalise import Normaliser, column_plan
from dcdask.pipeline.outputs import Output
from dcdask.store import shards
from dcdask.store.groups import Table
from dcdask.store.sealed import demand


def direct_keys(outputs: Sequence[Output], fields: Mapping[str, Field], others: Iterable[str]) -> list[str]:
    """The inputs that can be read so. One is left out if other columns would have its chunks decoded a second time."""

    def kinds(names: Iterable[str]) -> set[tuple[str, str]]:
        return {
            (fields[name].dtype, fields[name].arrangement) for name in names if name in fields and fields[name].is_list
        }

    def is_plain(field: Field) -> bool:
        return field.is_list and not field.shape and np.dtype(field.dtype).kind in "biuf" and field.dtype != "float16"

    own = [each for each in outputs if each.role == "input" and each.dtype == "float32"]
    own = [each for each in own if all(is_plain(fields[name]) for name in each.columns)]
    apart = kinds([*others, *(name for each in outputs if each not in own for name in each.columns)])
    return [each.key for each in own if not kinds(each.columns) & apart]


class Direct:
    def __init__(self, normalisers: Mapping[str, Normaliser], fields: Mapping[str, Field]) -> None:
        self.normalisers = normalisers
        self.names = {name for each in normalisers.values() for name in each.output.columns}
        self._stored = {key: [fields[name].form[2] for name in own.output.columns] for key, own in normalisers.items()}
        self.share = sum(fields[name].nbytes for name in self.names) / max(
            sum(each.nbytes for each in fields.values()), 1
        )
        self._plans: dict[tuple[Any, ...], tuple[Array, Array, Array]] = {}

    def __call__(
        self, tables: Sequence[Table], index: Array | None, empty: shards.Empty
    ) -> dict[str, tuple[Array, Array | None]]:
        """The values and offsets of each key, for the rows `index` of the tables, which must rise, or for all."""
        from dcdask.loader import loops

        homes = {name: table.offsets for table in tables for name in table.members.values()}
        lists = {id(table.offsets): table.offsets for table in tables}  # tables of several types may share them
        chosen = {key: _chosen(offsets, index) for key, offsets in lists.items()}
        found: dict[str, tuple[Array, Array | None]] = {}
        for key, normaliser in self.normalisers.items():
            first, *others = (homes[name] for name in normaliser.output.columns)
            demand(all(other is first for other in others), "lists that line up")
            offsets = chosen[id(first)][0]
            found[key] = normaliser.allocate(int(offsets[-1])), offsets
        addresses = np.array([values.ctypes.data for values, _ in found.values()])
        for table in tables:
            lines, settings, sentinels = self._plan(table)
            lines = lines.copy()
            lines[:, loops.OUT] = addresses[lines[:, loops.OUT]]
            rows: tuple[Any, Array] = table.offsets, chosen[id(table.offsets)][1]
            if index is None and not lines[:, loops.PLANAR].any():
                rows = rows[0][[0, -1]], np.zeros(1, np.int64)  # short lists go faster as one
            state = lines, settings, sentinels, *rows, loops.scratch_for(lines, np.float32)
            shards.visit(table.spans, list(table.members), empty, loops.normalise_chunks, *state)
        for key, (values, _) in found.items():
            self.normalisers[key].checked(values, self._stored[key])
        return found

    def _plan(self, table: Table) -> tuple[Array, Array, Array]:
        dtype = table.spans[0][0].dtype
        if (key := (dtype, *table.members.items())) not in self._plans:
            places = {name: place for place, name in table.members.items()}
            columns = [
                (places[name], number, normaliser, member)
                for number, normaliser in enumerate(self.normalisers.values())
                for member, name in enumerate(normaliser.output.columns)
                if name in places
            ]
            self._plans[key] = column_plan(columns, dtype)
        return self._plans[key]


def _chosen(offsets: Any, index: Array | None) -> tuple[Array, Array]:
    """The offsets of the chosen lists, and where each of all the lists goes: -1 for nowhere."""
    if index is None:
        return offsets, offsets
    own, targets = offsets_of(offsets[index + 1] - offsets[index]), np.full(len(offsets), -1)
    targets[index] = own[:-1]
    return own, targets
