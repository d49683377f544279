"""A step that gives rows another schema: other names, wider types, further columns."""

import functools
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dcdask.columns import Array, Column, Columns, Field, row_count
from dcdask.hashing import fingerprint
from dcdask.view.slabs import PART_ROW, Step, lengths_of, measured_list


@dataclass(frozen=True)
class Computed:
    """`function(setting, *columns)` gives a value for each row, or one for all. `setting` is a JSON value."""

    function: Callable[..., Any]
    setting: Any
    names: tuple[str, ...] = ()

    @classmethod
    def constant(cls, value: Any) -> "Computed":
        """In a column of lists, it stands for empty ones."""
        return cls(_itself, value)


def _itself(value: Any) -> Any:
    return value


@dataclass(frozen=True, eq=False)
class Recast(Step):
    """A column in neither mapping keeps its name."""

    fields: Mapping[str, Field]
    sources: Mapping[str, str] = field(default_factory=dict)
    computed: Mapping[str, Computed] = field(default_factory=dict)

    @functools.cached_property
    def key(self) -> str:
        computed = [(name, c.function.__name__, c.setting, c.names) for name, c in sorted(self.computed.items())]
        dtypes = sorted((name, each.dtype) for name, each in self.fields.items())
        return fingerprint("recast", dtypes, sorted(self.sources.items()), computed)

    def _source(self, name: str) -> str | None:
        measured = measured_list(name)
        if (measured or name) in self.computed:
            return None
        return lengths_of(self.sources.get(measured, measured)) if measured else self.sources.get(name, name)

    def needs(self, names: Collection[str]) -> set[str]:
        used = (each for name in names if name in self.computed for each in self.computed[name].names)
        return {PART_ROW, *filter(None, map(self._source, names)), *used}

    def __call__(self, columns: Columns, names: Collection[str]) -> Columns:
        return {name: self._column(name, columns) for name in names}

    def _column(self, name: str, columns: Columns) -> Column:
        source, wanted, rows = self._source(name), self.fields.get(name), row_count(columns)
        if wanted is None:
            return columns[source] if source else Column(np.zeros(rows, np.int64))
        if source:
            column = columns[source]
            return Column(column.values.astype(wanted.dtype, copy=False), column.offsets, wanted.arrangement)
        if wanted.is_list:
            return Column(wanted.empty().values, np.zeros(rows + 1, np.int64), wanted.arrangement)
        computed = self.computed[name]
        values: Array = np.empty((rows, *wanted.shape), wanted.dtype)
        values[...] = computed.function(computed.setting, *(columns[each].values for each in computed.names))
        return Column(values)
