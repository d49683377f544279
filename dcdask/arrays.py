"""Between Awkward arrays and columns."""

from typing import Any

import awkward as ak
import numpy as np

from dcdask.columns import Array, Column, exact
from dcdask.errors import DataError


def to_awkward(column: Column) -> Any:
    if column.is_text:
        content = ak.to_layout(column.values.tolist() or [""])[: len(column.values)]
    else:
        content = ak.contents.NumpyArray(column.values)
    if column.offsets is not None:
        content = ak.contents.ListOffsetArray(ak.index.Index64(column.offsets), content)
    return ak.Array(content)


def from_awkward(array: Any, name: str) -> Column:
    """The column that holds `array`. An absent number is NaN; an absent list or string is empty."""
    whole = layout = ak.to_layout(array)
    offsets = None
    if layout.is_option and _is_list(layout.content):
        layout = ak.fill_none(layout, [], axis=0, highlevel=False)
    if _is_list(layout):
        layout = layout.to_ListOffsetArray64(True)
        offsets = np.asarray(layout.offsets)
        layout = layout.content[: offsets[-1]]
    values = _values(layout, name)
    if values is None:
        raise DataError(
            f"'{name}' has the type {whole.form.type}, which has no place in dcdask's data model. A column holds "
            "numbers, strings, fixed arrays or one list of those: name one of its members, or leave it out."
        )
    return Column(values, offsets)


def _is_text(layout: Any) -> bool:
    return layout.parameter("__array__") in ("string", "bytestring")


def _is_list(layout: Any) -> bool:
    return layout.is_list and not layout.is_regular and not _is_text(layout)


def _values(layout: Any, name: str) -> Array | None:
    if not layout.is_numpy:
        inner = layout
        while (inner.is_option or inner.is_indexed or inner.is_regular) and not _is_text(inner):
            inner = inner.content
        if _is_text(inner) and layout.purelist_depth == 1:
            texts = [text.decode() if isinstance(text, bytes) else text or "" for text in layout.to_list()]
            return np.array(texts, object)
        if not (inner.is_numpy or inner.is_unknown):
            return None
    values = layout.data if layout.is_numpy else ak.to_numpy(layout, allow_missing=True)
    if values.dtype.kind not in "biuf":
        return None
    if np.ma.is_masked(values):
        floats = exact(values.filled(0), values.dtype if values.dtype.kind == "f" else np.float64, name)
        return np.where(values.mask, np.nan, floats)
    return np.ascontiguousarray(values, values.dtype.newbyteorder("="))
