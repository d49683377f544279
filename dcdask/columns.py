"""The data model: named columns of scalars, fixed arrays, strings, or lists of those."""

import functools
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from dcdask.errors import DataError

Array = NDArray[Any]
_LONG_RUN = 8  # from this many elements on, copying a run at once beats picking each
_MANY_ELEMENTS = 32_768  # fewer are picked faster one by one, since their index stays in the cache


@dataclass(frozen=True, slots=True, eq=False)
class Column:
    """One value for each row or, with `offsets`, one list of values for each row.

    Row i's list is `values[offsets[i]:offsets[i + 1]]`; offsets run from 0 to `len(values)`.
    Further axes of `values` belong to fixed arrays. Strings have the dtype `object`.
    `arrangement` tells apart lists whose elements were cut or sorted differently.
    """

    values: Array
    offsets: Array | None = None
    arrangement: str = ""

    def __len__(self) -> int:
        return len(self.values) if self.offsets is None else len(self.offsets) - 1

    @property
    def is_text(self) -> bool:
        return bool(self.values.dtype == object)

    @property
    def is_scalar(self) -> bool:
        return self.offsets is None and self.values.ndim == 1

    def with_values(self, values: Array) -> "Column":
        return Column(values, self.offsets, self.arrangement)

    def row_bytes(self) -> Array:
        """The bytes that each row takes in memory."""
        if self.is_text:
            sizes = 57 + np.fromiter(map(len, self.values), np.int64, len(self.values))
            return sizes if self.offsets is None else np.diff(offsets_of(sizes)[self.offsets])
        size = self.values.itemsize * int(np.prod(self.values.shape[1:]))
        return np.full(len(self), size) if self.offsets is None else np.diff(self.offsets) * size


Columns = dict[str, Column]


def constant(value: object, rows: int, dtype: DTypeLike | None = None) -> Column:
    values = np.empty(rows, dtype or (object if isinstance(value, str) else np.result_type(value)))  # type: ignore[arg-type]
    values.fill(value)  # np.full would make a new string for every row
    return Column(values)


def offsets_of(counts: Array) -> Array:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, dtype=np.int64, out=offsets[1:])
    return offsets


def stretches(sizes: Array, step: float) -> list[slice]:
    """Runs of items with these sizes, each of about `step`: those that start within one multiple of it."""
    ends = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes) // step)) + 1
    return list(itertools.starmap(slice, itertools.pairwise([0, *ends.tolist(), len(sizes)]))) if len(sizes) else []


def owners(offsets: Array) -> Array:
    """The row of each element."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def positions(offsets: Array) -> Array:
    """The place of each element within its list."""
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], np.diff(offsets))


def encoded(texts: Array) -> tuple[Array, Array]:
    """The UTF-8 bytes of these strings, end to end, and their offsets."""
    items = texts.tolist()
    if (whole := "".join(items)).isascii():
        data = whole.encode()
    else:
        data = b"".join(items := [text.encode(errors="surrogateescape") for text in items])
    return np.frombuffer(data, np.uint8), offsets_of(np.fromiter(map(len, items), np.int64, len(items)))


def decoded(data: Array, offsets: Array) -> Array:
    """The inverse of `encoded`. One call splits them all, unless they hold the zero byte that separates them."""
    texts = np.insert(data, offsets[1:-1], 0).tobytes().decode(errors="surrogateescape").split("\0")
    if len(texts) != len(offsets) - 1:
        whole = data.tobytes()
        texts = [whole[a:b].decode(errors="surrogateescape") for a, b in itertools.pairwise(offsets.tolist())]
    return np.fromiter(texts, object, len(texts))


def row_count(columns: Mapping[str, Column]) -> int:
    return len(next(iter(columns.values())))


class Runs:
    """Stretches of a list column's elements, which become lists of their own. It serves many columns."""

    def __init__(self, starts: Array, counts: Array) -> None:
        self.starts, self.counts, self.offsets = starts, counts, offsets_of(counts)
        long = self.offsets[-1] >= max(_LONG_RUN * len(counts), _MANY_ELEMENTS) and min(starts.min(), counts.min()) >= 0
        self._reach = (starts + counts).max() if long else np.inf  # the kernel checks no bounds

    @functools.cached_property
    def _elements(self) -> Array:
        return np.arange(self.offsets[-1]) + np.repeat(self.starts - self.offsets[:-1], self.counts)

    def of(self, column: Column) -> Column:
        values = column.values
        if self._reach > len(values) or column.is_text or not values.flags.c_contiguous:
            return Column(values.take(self._elements, axis=0), self.offsets, column.arrangement)
        from dcdask import kernels  # which takes long to import

        out, item = np.empty((self.offsets[-1], *values.shape[1:]), values.dtype), values[:1].nbytes
        lists = np.empty((len(self.counts), 2), np.int64)
        lists[:, 0], lists[:, 1] = values.ctypes.data + item * self.starts.astype(np.int64, copy=False), self.counts
        kernels.chain(lists, item, out.reshape(-1).view(np.uint8))
        return Column(out, self.offsets, column.arrangement)


class Rows:
    """A choice of rows, to apply to many columns. Lists of one shape share the index work."""

    def __init__(self, index: Array | slice) -> None:
        self.index = index
        self._lists: dict[int, tuple[Array, Callable[[Column], Column]]] = {}

    def of(self, column: Column) -> Column:
        index, offsets = self.index, column.offsets
        if offsets is None:
            return Column(column.values[index] if isinstance(index, slice) else column.values.take(index, axis=0))
        if id(offsets) not in self._lists:  # holding the offsets keeps their id from being reused
            self._lists[id(offsets)] = offsets, self._picker(offsets)
        return self._lists[id(offsets)][1](column)

    def _picker(self, offsets: Array) -> Callable[[Column], Column]:
        if not isinstance(self.index, slice):
            starts = offsets[self.index]
            return Runs(starts, offsets[self.index + 1] - starts).of
        kept = offsets[self.index.start : self.index.stop + 1]
        elements, own = slice(kept[0], kept[-1]), kept - kept[0]
        return lambda column: Column(column.values[elements], own, column.arrangement)


def take(columns: Columns, index: Array | slice) -> Columns:
    """The rows with these numbers. A slice, which needs both its ends, copies nothing."""
    rows = Rows(index)
    return {name: rows.of(column) for name, column in columns.items()}


def concatenate(pieces: Sequence[Columns]) -> Columns:
    """The rows of all pieces, which have the same columns."""
    if len(pieces) == 1:
        return pieces[0]
    joined, known = {}, {}
    for name, first in pieces[0].items():
        columns = [piece[name] for piece in pieces]
        lists = [column.offsets for column in columns if column.offsets is not None]
        key = tuple(map(id, lists))
        if key not in known:
            known[key] = offsets_of(np.concatenate([np.diff(offsets) for offsets in lists])) if lists else None
        dtype = Field.common(name, map(Field.of, columns)).dtype if _mixed(columns) else None
        values = np.concatenate([column.values for column in columns], dtype=dtype, casting="unsafe")
        joined[name] = Column(values, known[key], first.arrangement)
    return joined


def _mixed(columns: Sequence[Column]) -> bool:
    return len({column.values.dtype for column in columns}) > 1


def broadcast(columns: Sequence[tuple[str, Column]]) -> list[Column]:
    """Repeat per-row values over the elements of the lists among `columns`, which must line up."""
    lists = [(name, column) for name, column in columns if column.offsets is not None]
    if not lists:
        return [column for _, column in columns]
    first_name, first = lists[0]
    for name, column in lists[1:]:
        _check_aligned(first_name, first, name, column)
    if len(lists) == len(columns) or first.offsets is None:
        return [column for _, column in columns]
    counts = np.diff(first.offsets)
    return [
        first.with_values(np.repeat(column.values, counts, axis=0)) if column.offsets is None else column
        for _, column in columns
    ]


def _check_aligned(name_a: str, a: Column, name_b: str, b: Column) -> None:
    if a.arrangement != b.arrangement:
        raise DataError(
            f"'{name_a}' and '{name_b}' were stored with a different `where` or `sort_by`, so their elements "
            "do not line up. Combine them in the pipeline's `define` instead."
        )
    if a.offsets is b.offsets or a.offsets is None or b.offsets is None or np.array_equal(a.offsets, b.offsets):
        return
    counts_a, counts_b = np.diff(a.offsets), np.diff(b.offsets)
    row = np.flatnonzero(counts_a != counts_b)[0]
    raise DataError(
        f"the lists '{name_a}' and '{name_b}' have unequal lengths ({counts_a[row]} and {counts_b[row]} elements "
        "in one row). Use lists of one collection together, and give each collection an input of its own."
    )


def exact(values: Array, dtype: DTypeLike, name: str) -> Array:
    """Cast `values`. Floats may be rounded; no other value may change, and none may overflow."""
    if values.dtype == dtype:
        return values
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
        if cast.dtype.kind != "f":
            changed = cast != values
        elif values.dtype.kind == "f":
            changed = np.isinf(cast) & np.isfinite(values)
        else:
            changed = cast.astype(values.dtype) != values
    if changed.any():
        raise DataError(
            f"'{name}' holds {values[changed][0]}, which {cast.dtype} cannot hold. "
            "Choose a wider type, or round or clip the values."
        )
    return cast


@dataclass(frozen=True)
class Field:
    """A column's type, with what is needed to merge types and to budget memory."""

    dtype: str
    shape: tuple[int, ...] = ()
    is_list: bool = False
    arrangement: str = ""
    nbytes: int = 0
    span: tuple[int, int] = (0, 0)  # the least and greatest integer held

    @classmethod
    def of(cls, column: Column) -> "Field":
        values = column.values
        integers = values.dtype.kind in "iu" and values.size > 0
        span = (int(values.min()), int(values.max())) if integers else (0, 0)
        nbytes = int(column.row_bytes().sum()) if column.is_text else values.nbytes
        return cls(values.dtype.name, values.shape[1:], column.offsets is not None, column.arrangement, nbytes, span)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Field":
        return cls(**{**data, "shape": tuple(data["shape"]), "span": tuple(data["span"])})

    @classmethod
    def common(cls, name: str, fields: Iterable["Field"]) -> "Field":
        """The type that holds the values of all `fields` unchanged."""
        first, *rest = fields = list(fields)
        for other in rest:
            if other.kind != first.kind or other.arrangement != first.arrangement:
                raise DataError(f"'{name}' is {first.describe()} in some rows and {other.describe()} in others.")
        low, high = min(field.span[0] for field in fields), max(field.span[1] for field in fields)
        dtypes = {np.dtype(field.dtype) for field in fields}
        dtype = np.result_type(*dtypes)
        if dtype.kind == "f" and all(each.kind != "f" for each in dtypes):  # NumPy's answer to uint64 with signed
            dtype = np.dtype(np.int64 if low < 0 else np.uint64)
        if (dtype == np.int64 and high >= 2**63) or (dtype.kind == "f" and max(-low, high) > 2**53):
            raise DataError(f"'{name}' has the types {sorted(map(str, dtypes))}, and no type holds all its values.")
        return replace(first, dtype=dtype.name, nbytes=sum(field.nbytes for field in fields), span=(low, high))

    @property
    def is_text(self) -> bool:
        return self.dtype == "object"

    @property
    def kind(self) -> tuple[bool, tuple[int, ...], bool]:
        return self.is_list, self.shape, self.is_text

    @functools.cached_property
    def form(self) -> tuple[bool, tuple[int, ...], np.dtype[Any]]:
        return self.is_list, self.shape, np.dtype(self.dtype)

    def describe(self) -> str:
        item = ("string" if self.is_text else self.dtype) + "".join(f"[{size}]" for size in self.shape)
        return f"a list of {item}" if self.is_list else item

    def empty(self) -> Column:
        offsets = np.zeros(1, np.int64) if self.is_list else None
        return Column(np.empty((0, *self.shape), self.dtype), offsets, self.arrangement)
