"""A class number for each row."""

import unicodedata
from collections.abc import Mapping

import numpy as np

from dcdask import limits
from dcdask.columns import Array
from dcdask.errors import DataError
from dcdask.expressions import Scope


class RowsError(DataError):
    """Rows of a readable file need a decision in the pipeline. Leaving out the file would hide that."""


def classify(scope: Scope, classes: Mapping[str, str]) -> tuple[Array, Array]:
    """The first class that each row is in, or -1; and whether it is in several."""
    codes, several = np.full(scope.rows, -1, np.int16), np.zeros(scope.rows, bool)
    for number, text in reversed(list(enumerate(classes.values()))):
        inside = scope.test(text)
        several |= inside & (codes >= 0)
        codes[inside] = number
    return codes, several


def from_column(values: Array, column: str, names: dict[str, int]) -> Array:
    """An index column's numbers, or a name column's in the order met: `names` grows. A missing value gives -1."""
    if values.dtype == object:
        composed = (unicodedata.normalize("NFC", name) for name in values)  # macOS keeps accents apart
        codes = np.fromiter((names.setdefault(name, len(names)) if name else -1 for name in composed), np.int64)
    else:
        codes = np.where(np.isfinite(values) & (values >= 0), values.astype(np.float64), -1)
        if (broken := codes != np.floor(codes)).any():
            raise RowsError(
                f"labels.column '{column}' holds {codes[broken][0]:g}, which is no class number. "
                "Use `labels.classes`, or `targets` for a regression."
            )
    if codes.max(initial=0) >= limits.CLASSES:
        raise RowsError(
            f"labels.column '{column}' gives more than {limits.CLASSES:,} classes. Use `labels.classes` or `targets`."
        )
    return codes.astype(np.int16)
