"""Data that is given in place of files: DataFrames of pandas or Dask, Arrow tables, and arrays."""

import hashlib
import itertools
import sys
import uuid
from collections.abc import Mapping
from typing import Any, BinaryIO

import awkward as ak
import numpy as np
import pyarrow as pa

from dcdask.arrays import from_awkward
from dcdask.columns import Column, Columns, Rows
from dcdask.errors import DataError, UsageError
from dcdask.hashing import fingerprint
from dcdask.pipeline.source import Source
from dcdask.sources.arrays import as_column
from dcdask.sources.listed import Listed
from dcdask.sources.table import Table

PIECE_BYTES = 64_000_000  # what one task takes with it
Held = dict[str, Column | str]  # in place of a column that cannot be used: the reason


def pieces_of(data: Any) -> list[Listed]:
    """Sources named by their content, so that converting the same data again reuses its parts."""
    if _is_lazy(data):
        return _lazy_pieces(data)
    held = _columns(data)
    rows, name = _rows(held), _digest(held)
    size = sum(int(column.row_bytes().sum()) for column in held.values() if isinstance(column, Column))
    edges = np.linspace(0, rows, max(min(-(-size // PIECE_BYTES), rows), 1) + 1).astype(int).tolist()
    return [
        Listed(
            f"<data {name[:12]}, rows {start} to {stop}>",
            notes={"memory": fingerprint(name, start, stop), "first": start},
            data=_taken(held, start, stop),
        )
        for start, stop in itertools.pairwise(edges)
    ]


def _is_lazy(data: Any) -> bool:
    return any(hasattr(each, "__dask_graph__") for each in (data.values() if isinstance(data, Mapping) else [data]))


def _lazy_pieces(data: Any) -> list[Listed]:
    """A source for each partition, or each block of rows. Only its task computes it, and so learns its content."""
    import dask.array
    from dask.base import tokenize

    if hasattr(data, "npartitions") and hasattr(data, "columns"):
        pieces = data.to_delayed()
    else:
        named = data if isinstance(data, Mapping) else {"data": data}
        arrays = {name: dask.array.asarray(array) for name, array in named.items()}
        if len({array.shape[:1] for array in arrays.values()}) > 1 or np.isnan(next(iter(arrays.values())).shape[0]):
            raise UsageError("The Dask arrays differ in length, or it is unknown. Call compute_chunk_sizes() first.")
        edges = np.cumsum([0, *max(arrays.values(), key=lambda array: array.nbytes).chunks[0]]).tolist()
        pieces = [{name: array[a:b] for name, array in arrays.items()} for a, b in itertools.pairwise(edges)]
    name, notes = tokenize(data)[:12], {"memory": uuid.uuid4().hex, "lazy": True}
    return [Listed(f"<Dask data {name}, partition {n}>", notes=notes, data=piece) for n, piece in enumerate(pieces)]


def _columns(data: Any) -> Held:
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.DataFrame):
        data = data.reset_index([name for name in data.index.names if name is not None and name not in data.columns])
        if not data.columns.is_unique:
            raise UsageError(f"The DataFrame has several columns named '{data.columns[data.columns.duplicated()][0]}'.")
        arrays = dict(data.items())
    elif isinstance(data, pa.Table):
        arrays = dict(zip(data.column_names, data.columns, strict=True))
    elif isinstance(data, np.ndarray | ak.Array):
        fields = data.fields if isinstance(data, ak.Array) else data.dtype.names
        arrays = {name: data[name] for name in fields} if fields else {"data": data}
    elif isinstance(data, Mapping):
        arrays = dict(data)
    else:
        raise UsageError(
            f"Cannot convert a {type(data).__name__}. Give paths, a DataFrame, an array, or a dict of arrays."
        )
    held: Held = {}
    for key, array in arrays.items():
        held |= _named(str(key), array)
    return held


def _named(name: str, array: Any) -> Held:
    """The column; or, for records, one for each member."""
    try:
        array = as_array(array)
        if isinstance(array, np.ndarray):
            return {name: as_column(array, name)}
        if not array.fields:
            return {name: from_awkward(array, name)}
        return {key: value for field in array.fields for key, value in _named(f"{name}.{field}", array[field]).items()}
    except DataError as error:
        return {name: str(error)}
    except (ValueError, TypeError, OverflowError, pa.ArrowException) as error:
        return {name: f"'{name}' is not one kind of value for each row ({error}). Convert it, or leave it out."}


def as_array(array: Any) -> Any:
    """A NumPy array where that needs no more than a view, else an Awkward one."""
    if isinstance(array, ak.Array):
        return array
    if isinstance(array, np.ma.MaskedArray) or getattr(getattr(array, "dtype", None), "names", None):
        return ak.from_numpy(array)
    if not isinstance(array, pa.Array | pa.ChunkedArray):
        if isinstance(array, str | int | float) or getattr(array, "ndim", 1) == 0:
            raise ValueError("it is a single value")
        if hasattr(array, "__array__") and not hasattr(getattr(array, "dtype", None), "na_value"):
            plain = np.asarray(array)
            if plain.dtype != object:
                return plain
            if len(plain) and all(np.ndim(item) > 1 and np.shape(item) == np.shape(plain[0]) for item in plain):
                return np.stack(list(plain))
        array = pa.array(array, from_pandas=True)
    if pa.types.is_dictionary(array.type):
        array = array.cast(array.type.value_type)
    return array.to_numpy(zero_copy_only=False) if pa.types.is_temporal(array.type) else ak.from_arrow(array)


def _usable(held: Held) -> Columns:
    return {name: column for name, column in held.items() if isinstance(column, Column)}


def _rows(held: Held) -> int:
    lengths = {len(column): name for name, column in _usable(held).items()}
    if len(lengths) > 1:
        (a, first), (b, second), *_ = lengths.items()
        raise UsageError(f"'{first}' has {a:,} rows, and '{second}' has {b:,}. Give arrays of one length.")
    if not lengths:
        raise UsageError(" ".join(["The data has no column that can be converted.", *map(str, held.values())][:2]))
    return min(lengths)


def _taken(held: Held, start: int, stop: int) -> Held:
    rows = Rows(slice(start, stop))
    return held | {name: rows.of(column) for name, column in _usable(held).items()}


def _digest(held: Held) -> str:
    digest = hashlib.sha256()
    for name, column in _usable(held).items():
        values = column.values
        digest.update(fingerprint(name, values.dtype.name, values.shape, column.is_text and values.tolist()).encode())
        for array in (values, column.offsets):
            if array is not None and array.dtype != object:
                digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:32]


class MemoryTable(Table):
    provenance = ("source_entry",)

    def __init__(self, file: BinaryIO, path: str, source: Source) -> None:
        super().__init__(file, path, source)
        self._held: Held = self.path.data
        if self._held is None:
            raise DataError("it was given in memory, and is no longer at hand. Pass it to `dcdask.convert` again.")
        if self.path.notes.get("lazy"):
            from dask.base import compute

            try:
                (data,) = compute(self.path.data)
            except Exception as error:
                raise DataError(f"Dask could not compute it ({error!r}). Check the code that makes it.") from error
            self._held = _columns(data)
        self.entries, self.names = _rows(self._held), self._held

    def identity(self) -> str:
        return f"memory:{_digest(self._held) if self.path.notes.get('lazy') else self.path.notes['memory']}"

    def read(self, name: str, start: int, stop: int) -> Column:
        if name == "source_entry":
            return Column(np.arange(start, stop) + self.path.notes.get("first", 0))
        if isinstance(column := self._held[name], str):
            raise DataError(column)
        return Rows(slice(start, stop)).of(column)

    def nbytes(self, name: str) -> int:
        return int(self.read(name, 0, self.entries).row_bytes().sum())

    def can_seek(self, entry: int) -> bool:
        return False
