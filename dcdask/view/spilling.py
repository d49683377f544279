"""Rows in a temporary file, in fragments that other tasks read one by one."""

import functools
import itertools
import math
import struct
import uuid
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import google_crc32c
import numpy as np
from numpy.typing import DTypeLike

from dcdask.columns import Array, Column, Columns, decoded, encoded, offsets_of
from dcdask.errors import DamagedStoreError
from dcdask.store.shards import blosc_codec
from dcdask.store.storage import Bytes, Storage

Fill = Callable[[Columns], Columns]
_HEAD = struct.Struct("<qq")
_WORTH_PACKING = 4096  # bytes in an array
_WORD = 8  # each array starts at a multiple of this many bytes


@dataclass(frozen=True)
class _Form:
    dtype: np.dtype[np.generic]
    shape: tuple[int, ...]
    lists: int | None  # equal for columns that share their offsets
    arrangement: str


@dataclass(frozen=True, eq=False)
class Spill:
    """A file of fragments. `fill` gives their rows in full, where the file only says which rows they are."""

    storage: Storage
    key: str
    forms: Mapping[str, _Form]
    starts: Array
    checksums: Array
    weights: Array  # the memory that each fragment's rows take in full
    fill: Fill | None

    @classmethod
    def write(
        cls, storage: Storage, folder: str, fragments: Iterable[Columns | None], weights: Array, fill: Fill | None
    ) -> "Spill":
        """Each is packed as it comes, while its rows are in the CPU's cache."""
        forms: dict[str, _Form] = {}
        packed = [_packed(columns, forms := forms or _forms(columns)) if columns else [] for columns in fragments]
        storage.write({(key := f"{folder}/{uuid.uuid4().hex}"): list(itertools.chain(*packed))})
        starts = offsets_of(np.array([sum(map(len, pieces)) for pieces in packed]))
        checksums = np.array([functools.reduce(google_crc32c.extend, pieces, 0) for pieces in packed], np.uint32)
        return cls(storage, key, forms, starts, checksums, weights, fill)

    def fragment(self, number: int) -> "Fragment":
        start, stop = self.starts[number : number + 2].tolist()
        return Fragment(self.storage, self.key, self.forms, start, stop - start, int(self.checksums[number]), self.fill)


@dataclass(frozen=True, eq=False)
class Fragment:
    storage: Storage
    key: str
    forms: Mapping[str, _Form]
    start: int
    size: int
    checksum: int
    fill: Fill | None

    def read(self) -> Columns:
        try:
            data = self.storage.read(self.key, self.start, self.size)
        except FileNotFoundError:
            data = b""
        if len(data) != self.size or google_crc32c.value(data) != self.checksum:
            raise DamagedStoreError(
                f"{self.storage.url}/{self.key} is missing or damaged. Every worker must reach it: make the view again."
            )
        return _unpacked(data, self.forms)

    def filled(self) -> Columns:
        return self.fill(self.read()) if self.fill else self.read()


def _forms(columns: Columns) -> dict[str, _Form]:
    shared = {id(each.offsets): n for n, each in enumerate(columns.values()) if each.offsets is not None}
    return {
        name: _Form(each.values.dtype, each.values.shape[1:], shared.get(id(each.offsets)), each.arrangement)
        for name, each in columns.items()
    }


def _packed(columns: Columns, forms: Mapping[str, _Form]) -> list[Bytes]:
    """Each array follows its length and its number of stored bytes."""
    blosc = blosc_codec()
    arrays, seen = [], set()
    for name, column in columns.items():
        if column.offsets is not None and forms[name].lists not in seen:
            arrays.append(column.offsets.astype(np.int64, copy=False))
            seen.add(forms[name].lists)
        arrays += encoded(column.values) if column.is_text else [np.ascontiguousarray(column.values)]
    pieces: list[Bytes] = []
    for each in arrays:
        data = blosc.compress(each, b"lz4", 1, blosc.BITSHUFFLE) if each.nbytes >= _WORTH_PACKING else each.tobytes()
        pieces += _HEAD.pack(len(each), len(data)), data, bytes(-len(data) % _WORD)
    return pieces


def _unpacked(data: bytes, forms: Mapping[str, _Form]) -> Columns:
    blosc = blosc_codec()
    at, columns = 0, {}

    def array(dtype: DTypeLike, shape: tuple[int, ...] = ()) -> Array:
        nonlocal at
        start, (length, size) = at + _HEAD.size, _HEAD.unpack_from(data, at)
        at = start + size + -size % _WORD
        if length * math.prod(shape) * np.dtype(dtype).itemsize < _WORTH_PACKING:
            return np.ndarray((length, *shape), dtype, data, start)
        blosc.decompress(memoryview(data)[start : start + size], out := np.empty((length, *shape), dtype))
        return out

    offsets: dict[int | None, Array | None] = {None: None}
    for name, form in forms.items():
        if form.lists not in offsets:
            offsets[form.lists] = array(np.int64)
        values = decoded(array(np.uint8), array(np.int64)) if form.dtype == object else array(form.dtype, form.shape)
        columns[name] = Column(values, offsets[form.lists], form.arrangement)
    return columns
