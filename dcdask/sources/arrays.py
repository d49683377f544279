"""What the formats share whose files hold named NumPy-like arrays."""

import math
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np

from dcdask.columns import Array, Column, offsets_of
from dcdask.errors import DataError
from dcdask.extras import require
from dcdask.pipeline.source import Source
from dcdask.sources.pictures import pixels
from dcdask.sources.table import Table

ENTRY_BYTES = 2_000_000_000


class ArraysTable(Table):
    """An entry is a place along the first axis. The members of a structured array are named as `jets.pt`."""

    length_advice = "Leave it out."

    def hold(self, arrays: Mapping[str, Any]) -> None:
        """Take arrays that have `shape` and `dtype`, and are read by slicing. The largest gives the entries."""
        self._arrays = {name: array for name, array in arrays.items() if array.shape}
        if not self._arrays:
            raise DataError("it holds no array with rows. Leave the file out.")
        self._largest = max(self._arrays, key=lambda name: _size(self._arrays[name]))
        self.entries = self._arrays[self._largest].shape[0]
        self._members = {
            ".".join(fields if fields and len(self._arrays) == 1 and name == "data" else (name, *fields)): (
                name,
                fields,
            )
            for name, array in self._arrays.items()
            for fields in _leaves(array.dtype)
        }
        self.names = self._members
        self._last_read: dict[str, tuple[int, int, Array]] = {}  # members of one structured array share a read

    def read(self, name: str, start: int, stop: int) -> Column:
        owner, fields = self._members[name]
        array = self._arrays[owner]
        if array.shape[0] != self.entries:
            raise DataError(
                f"'{owner}' has {array.shape[0]:,} rows, and '{self._largest}' has {self.entries:,}. "
                f"{self.length_advice}"
            )
        if _size(array) > ENTRY_BYTES * max(self.entries, 1):
            raise DataError(f"a row of '{owner}' takes over {ENTRY_BYTES:,} bytes. Save it with the rows along axis 0.")
        if not fields:
            return as_column(array[start:stop], name)
        if self._last_read.get(owner, ())[:2] != (start, stop):
            self._last_read[owner] = (start, stop, array[start:stop])
        values = self._last_read[owner][2]
        for field in fields:
            values = values[field]
        if len(array.shape) == 1:
            return as_column(values, name)
        elements = as_column(values.reshape((stop - start) * array.shape[1], *values.shape[2:]), name)
        if elements.offsets is not None:
            raise DataError(f"'{name}' holds lists of lists, which have no place in dcdask's data model. Leave it out.")
        return Column(elements.values, np.arange(stop - start + 1) * array.shape[1])

    def nbytes(self, name: str) -> int:
        owner, fields = self._members[name]
        return _size(self._arrays[owner]) // (math.isqrt(len(self._arrays[owner].dtype)) if fields else 1)


class SmallImagesTable(ArraysTable):
    """Arrays among which `image` holds (entries, height, width, channels)."""

    keys = ("resize", "channels")

    def __init__(self, file: BinaryIO, path: str, source: Source) -> None:
        super().__init__(file, path, source)
        self.source = source

    def read(self, name: str, start: int, stop: int) -> Column:
        column = super().read(name, start, stop)
        if name != "image" or not (self.source.resize or self.source.channels):
            return column
        pillow, (_, height, width, own) = require("PIL.Image", "images"), column.values.shape
        size, channels = self.source.resize or (height, width), self.source.channels or own
        images = (pillow.fromarray(each[..., 0] if own == 1 else each) for each in column.values)
        fitted = np.array([pixels(image, size, channels) for image in images], np.uint8)
        return Column(fitted.reshape(-1, *size, channels))

    def can_seek(self, entry: int) -> bool:
        return False


def _size(array: Any) -> int:
    return math.prod(array.shape) * (256 if array.dtype == object else array.dtype.itemsize)


def _leaves(dtype: np.dtype[Any]) -> list[tuple[str, ...]]:
    return [(name, *rest) for name in dtype.names for rest in _leaves(dtype[name].base)] if dtype.names else [()]


def as_column(values: Array, name: str) -> Column:
    """Numbers, strings or times; or objects that are strings, or arrays of any lengths. Times become seconds."""
    kind = values.dtype.kind
    if kind in "biuf" and values.itemsize <= 8:
        return Column(np.ascontiguousarray(values, values.dtype.newbyteorder("=").str))
    if kind in "mM":
        return Column((values - np.zeros((), values.dtype)) / np.timedelta64(1, "s"))
    if kind in "SUTO" and values.ndim == 1:
        element = dict(values.dtype.metadata or {}).get("vlen")  # h5py's word for the type of a list's elements
        items = values.tolist()
        if isinstance(element, np.dtype):
            flat = as_column(np.concatenate([np.empty(0, element), *items]), name)
            return Column(flat.values, offsets_of(np.array(list(map(len, items)), np.int64)))
        if all(isinstance(item, str | bytes) for item in items):
            return Column(np.array([item.decode() if isinstance(item, bytes) else item for item in items], object))
    raise DataError(
        f"'{name}' has the type {values.dtype}, which has no place in dcdask's data model. "
        "A column holds real numbers, strings, fixed arrays or one list of those: convert it, or leave it out."
    )
