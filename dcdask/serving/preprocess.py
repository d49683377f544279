"""A pipeline's inputs from data in memory, by the code that converts and loads."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import awkward as ak
import numpy as np

from dcdask.arrays import from_awkward
from dcdask.columns import Column, Columns, Field, offsets_of
from dcdask.conversion.values import stored_columns
from dcdask.errors import DataError, UsageError, listing
from dcdask.expressions import Program
from dcdask.loader import Assembler, Batch, Preparer
from dcdask.pipeline import Contents, Pipeline, PipelineLike, load_pipeline
from dcdask.sources.memory import as_array
from dcdask.sources.rows import RowSource
from dcdask.sources.table import Table
from dcdask.stats import Stats


class Preprocessor:
    """A function from arrays to the inputs of a batch. It is small, pickles, and needs no store.

    `pipeline` is one that `export` wrote. A collection's own, `dc.preprocessor`, brings its statistics and types.
    """

    def __init__(
        self, pipeline: PipelineLike, stats: Stats | None = None, fields: Mapping[str, Field] | None = None
    ) -> None:
        whole = load_pipeline(pipeline)
        self.pipeline = whole.changed(labels=None, targets=None, weights=None, metadata=None, splits=None)
        self._stats = Stats(stats.inputs if stats else {}, {}, [], None)
        if stats is None:
            _require_frozen(whole)
        self._contents, self._fields = Contents(self.pipeline), fields or {}
        there = Contents(whole).inputs
        self._kinds = {
            ours: self._fields[theirs]
            for name, own in self._contents.inputs.items()
            for ours, theirs in zip(own, there[name], strict=True)
            if theirs in self._fields
        }
        self._cuts = whole.for_test_data().select
        self._texts = [text for stored in self._contents.stored.values() for text in stored.expressions()]
        self._program = Program(self._texts, whole.define)
        self._preparers: dict[tuple[Any, ...], Preparer] = {}

    def __call__(self, arrays: Any, *, select: bool = False, ragged: bool = False) -> Batch:
        """A row for each entry or, with `source.rows`, for each element of that collection.

        `select` applies the cuts for test data, and adds `source_entry` (and `source_element`) to say what is left.
        """
        try:
            columns, place = self._columns(_Memory(arrays, self._means_list), select)
        except DataError as error:
            raise DataError(f"The data given to preprocess: {error}") from None
        preparer = self._preparer(columns, ragged)
        return Assembler(preparer).whole([preparer(columns)]) | place

    def _columns(self, table: "_Memory", select: bool) -> tuple[Columns, Batch]:
        program = Program([*self._texts, *self._cuts], self.pipeline.define) if select else self._program
        origin = RowSource(table, self.pipeline.source, table.constants)
        scope = origin.rows(origin.entries(program, 0, table.entries))
        for cut in self._cuts if select else ():
            scope = scope.only(scope.test(cut))
        place = {name: scope[name].values for name in self.pipeline.row_key if select and name != "source_id"}
        columns = stored_columns(self._contents.stored, scope)
        for name, wanted in self._kinds.items():
            if (found := _field(columns[name])).kind != wanted.kind:
                raise DataError(f"'{name}' is {found.describe()}, and was {wanted.describe()} in training.")
        return columns, place

    def _means_list(self, name: str) -> bool:
        """Whether a rectangular array under this name holds lists of equal length, and not fixed arrays."""
        if name in self._fields:
            return self._fields[name].is_list
        lists = any(spec.length or spec.where or spec.sort_by or spec.grid for spec in self.pipeline.inputs.values())
        return bool(lists or self.pipeline.source.rows) or any(field.is_list for field in self._kinds.values())

    def _preparer(self, columns: Columns, ragged: bool) -> Preparer:
        fields = {name: _field(column) for name, column in columns.items()}
        if (key := (ragged, *fields.values())) not in self._preparers:
            self._preparers[key] = Preparer(self.pipeline, fields, self._stats, ragged=ragged)
        return self._preparers[key]


def _field(column: Column) -> Field:
    return Field(column.values.dtype.name, column.values.shape[1:], column.offsets is not None)


def _require_frozen(pipeline: Pipeline) -> None:
    loose = [
        f"{name}.{column.name}"
        for name, spec in pipeline.inputs.items()
        for column in spec.resolved()
        if column.normalize in ("standard", "robust")
    ]
    if loose:
        raise UsageError(
            f"This pipeline needs statistics for {listing(loose, 5)}. Use the pipeline.yaml that `dcdask export` "
            "writes, or a collection's `preprocessor`."
        )


class _Memory(Table):
    """Records, a mapping or a DataFrame as a table. A member of a nested record is both `Jet_pt` and `Jet.pt`."""

    def __init__(self, arrays: Any, means_list: Callable[[str], bool]) -> None:
        if not (keys := _members(arrays)):
            raise UsageError(
                f"preprocess takes named columns: an Awkward array of records, a dict of arrays or a DataFrame. "
                f"This {type(arrays).__name__} has none."
            )
        self._means_list = means_list
        self._places: dict[str, tuple[Any, str | None]] = {}
        self.constants: dict[str, Any] = {}
        lengths = {}
        for key in keys:
            array = arrays[key]
            if np.isscalar(array) or not hasattr(array, "__len__") or getattr(array, "ndim", 1) == 0:
                self.constants[key] = np.asarray(array).item()
                continue
            self._places[key], lengths[len(array)] = (array, None), key
            if members := _members(array) if isinstance(array, ak.Array) else ():
                del self._places[key]
                self._places |= {f"{key}{joint}{member}": (array, member) for joint in "_." for member in members}
                self._places.setdefault(f"n{key}", (array, ""))
        if len(lengths) != 1:
            found = listing(f"'{key}' has {length:,}" for length, key in lengths.items()) or "there is no array"
            raise DataError(f"its columns must have one length, and {found}. Give one value or list for each entry.")
        (self.entries,), self.names = lengths, self._places

    def read(self, name: str, start: int, stop: int) -> Column:
        array, member = self._places[name]
        array = array if member is None else array[member] if member else ak.num(array, axis=1)
        try:
            column = from_awkward(ak.to_packed(as_array(array)[start:stop]), name)
        except (TypeError, ValueError) as error:
            cause = str(error).splitlines()[0]
            raise DataError(f"'{name}' is not an array ({cause}). Compute or convert it.") from None
        if column.offsets is None and column.values.ndim > 1 and self._means_list(name):
            rows, length, *item = column.values.shape
            column = Column(column.values.reshape(rows * length, *item), offsets_of(np.full(rows, length)))
        return column

    def nbytes(self, name: str) -> int:
        return self.read(name, 0, self.entries).values.nbytes


def _members(arrays: Any) -> Collection[str]:
    if isinstance(arrays, ak.Array):
        return arrays.fields
    if isinstance(arrays, np.ndarray):
        return arrays.dtype.names or ()
    return list(arrays.keys()) if hasattr(arrays, "keys") else ()
