"""Functions of whole lists: reductions, indexing, cutting and sorting."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dcdask.columns import Array, Column, Field, broadcast, exact, offsets_of, owners, positions
from dcdask.errors import DataError, PipelineError
from dcdask.expressions.elementwise import truth, widened


def as_list(column: Any) -> tuple[Array, Array]:
    """The values and offsets of a list, or of a fixed array's first axis."""
    if isinstance(column, Column) and column.offsets is not None:
        return column.values, column.offsets
    if isinstance(column, Column) and column.values.ndim > 1:
        rows, size, *rest = column.values.shape
        return column.values.reshape(rows * size, *rest), np.arange(rows + 1) * size
    raise PipelineError("this needs a list, but got one value for each row.")


def _reduce(function: np.ufunc, values: Array, offsets: Array, empty: Any, dtype: Any) -> Column:
    result = np.full((len(offsets) - 1, *values.shape[1:]), empty, dtype)
    filled = offsets[1:] > offsets[:-1]
    result[filled] = function.reduceat(values, offsets[:-1][filled], axis=0, dtype=dtype)
    return Column(result)


def _floats(values: Array) -> Array:
    (values,) = widened(values)
    return values if values.dtype.kind == "f" else exact(values, np.float64, "the list")


def _sum(values: Array, offsets: Array) -> Column:
    (values,) = widened(values)
    if values.dtype.kind == "f":
        return Column(_reduce(np.add, values, offsets, 0, np.float64).values.astype(values.dtype))
    total = _reduce(np.add, values, offsets, 0, values.dtype)
    if np.any(np.abs(_reduce(np.add, values, offsets, 0, np.float64).values - total.values) > 2.0**62):
        raise DataError("the sum does not fit a 64-bit integer. Convert the list with float().")
    return total


def _mean(values: Array, offsets: Array) -> Column:
    return Column((_sum(_floats(values), offsets).values.T / np.diff(offsets)).T)


def _extreme(function: np.ufunc) -> Callable[[Array, Array], Column]:
    def call(values: Array, offsets: Array) -> Column:
        values = _floats(values)
        return _reduce(function, values, offsets, np.nan, values.dtype)

    return call


REDUCTIONS: dict[str, Callable[[Array, Array], Column]] = {
    "len": lambda values, offsets: Column(np.diff(offsets)),
    "count": lambda values, offsets: _sum(values, offsets) if values.dtype == bool else Column(np.diff(offsets)),
    "sum": _sum,
    "mean": _mean,
    "min": _extreme(np.minimum),
    "max": _extreme(np.maximum),
    "any": lambda values, offsets: _reduce(np.logical_or, truth(values), offsets, False, bool),
    "all": lambda values, offsets: _reduce(np.logical_and, truth(values), offsets, True, bool),
}


def pick(values: Array, elements: Array, found: Array) -> Array:
    """`values[elements]` where `found`, and a missing value elsewhere."""
    chosen = values[elements[found]]
    if values.dtype != object:
        chosen = _floats(chosen)
    result = np.full((len(found), *values.shape[1:]), "" if values.dtype == object else np.nan, chosen.dtype)
    result[found] = chosen
    return result


def index(column: Any, at: Any) -> Column:
    """`column[at]`: by a number (negative counts from the end), an index column or a mask."""
    values, offsets = as_list(column)
    starts, counts = offsets[:-1], np.diff(offsets)
    if isinstance(at, int) and not isinstance(at, bool) and abs(at) < 2**62:
        if column.offsets is None and -column.values.shape[1] <= at < column.values.shape[1]:
            return Column(np.ascontiguousarray(column.values[:, at]))
        return Column(pick(values, starts + (at if at >= 0 else counts + at), counts > (at if at >= 0 else -at - 1)))
    if not isinstance(at, Column) or at.is_text or at.values.ndim > 1:
        raise PipelineError("an index is a whole number, a column of them, or a list of truth values.")
    if at.values.dtype == bool:
        _, mask = broadcast([("the list", Column(values, offsets, column.arrangement)), ("its mask", at)])
        return Column(values[mask.values], offsets_of(mask.values)[offsets], column.arrangement)
    if column.arrangement:
        raise DataError("this list was stored with `where` or `sort_by`, so indices no longer fit it. Use `define`.")
    if at.offsets is not None:
        rows = owners(at.offsets)
        starts, counts = starts[rows], counts[rows]
    found = (at.values >= 0) & (at.values < counts)
    places = exact(np.where(found, at.values, 0), np.int64, "the index")
    return at.with_values(pick(values, starts + places, found))


def arrange(offsets: Array, keep: Array | None, keys: Array | None) -> tuple[Array, Array]:
    """The elements that pass `keep`, each list in stable order of `keys` (NaN last); and their offsets."""
    if keep is None:
        elements = np.arange(offsets[-1])
    else:
        elements = np.flatnonzero(keep)
        offsets = np.searchsorted(elements, offsets)
    if keys is not None:
        from dcdask.expressions import loops

        keys = np.unique(keys, return_inverse=True)[1] if keys.dtype == object else widened(keys)[0]
        keys = np.fmin(keys, np.inf) if keys.dtype.kind == "f" else np.ascontiguousarray(keys)
        scratch = np.empty(np.diff(offsets).max(initial=0), np.int64)
        loops.sort_lists(keys, np.ascontiguousarray(offsets), elements, scratch)
    return elements, offsets


def _section(column: Any, start: Any, stop: Any) -> Column:
    """`column[start:stop]`, as Python cuts a list."""
    values, offsets = as_list(column)
    if not all(type(end) is int and abs(end) <= 2**62 for end in (start, stop)):
        raise PipelineError("the ends of a slice are whole numbers, as in x[:4].")
    place, count = positions(offsets), np.diff(offsets)[owners(offsets)]
    keep = (place >= start + count * (start < 0)) & (place < stop + count * (stop < 0))
    return Column(values[keep], offsets_of(keep)[offsets], column.arrangement)


def _local_index(column: Any) -> Column:
    _, offsets = as_list(column)
    return Column(positions(offsets), offsets, column.arrangement)


def _argsort(column: Any, sign: int = 1) -> Column:
    values, offsets = as_list(column)
    if values.ndim > 1:
        raise PipelineError("this needs one number for each element, not an array. Index it.")
    if sign < 0:
        (values,) = widened(values)
        values = -values if values.dtype.kind == "f" else ~values
    return Column(positions(offsets)[arrange(offsets, None, values)[0]], offsets, column.arrangement)


def _concatenate(*columns: Column) -> Column:
    """Each row's lists end to end. A single value counts as a list of one."""
    pairs: list[tuple[Array, Array]] = [
        (c.values, np.arange(len(c) + 1)) if c.is_scalar else as_list(c) for c in columns
    ]
    if len(pairs) == 1:
        return Column(*pairs[0], columns[0].arrangement)
    dtype = Field.common("the list", [Field.of(Column(values)) for values, _ in pairs]).dtype
    values = np.concatenate([values for values, _ in pairs], dtype=dtype, casting="unsafe")
    order = np.argsort(np.concatenate([owners(offsets) for _, offsets in pairs]), kind="stable")
    return Column(
        values[order], np.sum([offsets for _, offsets in pairs], axis=0), "".join(c.arrangement for c in columns)
    )


# name: (number of arguments, or None for any; function of columns)
OF_LISTS: dict[str, tuple[int | None, Callable[..., Column]]] = {
    "[]": (2, index),
    "[:]": (3, _section),
    "local_index": (1, _local_index),
    "argsort": (1, _argsort),
    "argmin": (1, lambda column: index(_argsort(column), 0)),
    "argmax": (1, lambda column: index(_argsort(column, -1), 0)),
    "concatenate": (None, _concatenate),
    "as_list": (1, _concatenate),
}
