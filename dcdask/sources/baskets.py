"""Branches of plain numbers, straight from their baskets.

These are scalars, fixed and counted arrays, and `std::vector`s. uproot finds and decompresses the baskets; its
general way from there to an array costs several times as much as that.
"""

import bisect
import struct
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
import uproot

from dcdask.columns import Array, Column, offsets_of

_KEY = struct.Struct(">i2xi4xh")  # bytes in the file, bytes when decompressed, bytes of the key
_END_OF_KEY = struct.Struct(">iix")  # entries, and where their values end


class NotPlainError(Exception):
    """The branch or field, or one of its baskets, needs uproot's general reader."""


def decompressed(owner: Any, data: Array, nbytes: int) -> Array:
    """The bytes of a basket or page of `owner`. Those that did not shrink are stored as they are."""
    if len(data) == nbytes:
        return data
    chunk = uproot.source.chunk.Chunk.wrap(owner.file.source, data)
    return uproot.compression.decompress(chunk, uproot.Cursor(0), {}, len(data), nbytes).raw_data


@dataclass(frozen=True, eq=False)
class _Basket:
    number: int
    data: Array  # bytes
    edges: Array | None  # of a list's entries within them


class PlainBranch:
    def __init__(self, branch: Any, file: BinaryIO) -> None:
        kind = branch.interpretation
        self._is_list = type(kind) is uproot.AsJagged
        self._header: int = kind.header_bytes if self._is_list else 0
        kind = kind.content if self._is_list else kind
        if type(kind) is not uproot.AsDtype or kind.from_dtype.base.kind not in "biuf":
            raise NotPlainError
        self._item: np.dtype[Any] = kind.from_dtype
        self._branch, self._file = branch, file
        self._entries: list[int] = branch.entry_offsets[: branch.num_baskets - len(branch.embedded_baskets) + 1]
        self._unfinished: _Basket | None = None  # the next read is likely to begin in it

    def read(self, start: int, stop: int) -> Column:
        if stop > self._entries[-1]:
            raise NotPlainError
        numbers = range(bisect.bisect_right(self._entries, start) - 1, bisect.bisect_left(self._entries, stop))
        pieces, counts = [np.empty(0, self._item)], [np.empty(0, np.int64)]
        for number in numbers if start < stop else ():
            basket = (
                self._unfinished if self._unfinished and self._unfinished.number == number else self._basket(number)
            )
            low, high = self._entries[number : number + 2]
            self._unfinished = basket if stop < high else None
            first, last = max(start, low) - low, min(stop, high) - low
            if basket.edges is None:
                data = basket.data[first * self._item.itemsize : last * self._item.itemsize]
            else:
                data, sizes = self._lists(basket.data, basket.edges[first : last + 1])
                counts.append(sizes)
            pieces.append(np.frombuffer(data, self._item))
        values = np.concatenate(pieces, dtype=self._item.base.newbyteorder("="))
        return Column(values, offsets_of(np.concatenate(counts)) if self._is_list else None)

    def _lists(self, data: Array, edges: Array) -> tuple[Array, Array]:
        """The bytes of these entries without their headers, and the count of items in each."""
        sizes = edges[1:] - edges[:-1] - self._header
        counts = sizes // self._item.itemsize
        if (
            edges[0] < 0
            or edges[-1] > len(data)
            or sizes.min() < 0
            or counts.sum() * self._item.itemsize != sizes.sum()
        ):
            raise ValueError("a basket's entries do not fit it")
        if not self._header:
            return data[edges[0] : edges[-1]], counts
        from dcdask import kernels

        values = np.empty(sizes.sum(), np.uint8)
        kernels.chain(np.column_stack([data.ctypes.data + self._header + edges[:-1], sizes]), 1, values)
        return values, counts

    def _basket(self, number: int) -> _Basket:
        self._file.seek(self._branch.member("fBasketSeek")[number])
        stored = np.frombuffer(self._file.read(self._branch.member("fBasketBytes")[number]), np.uint8)
        stored_bytes, nbytes, key_bytes = _KEY.unpack_from(stored.data)
        entries, end = _END_OF_KEY.unpack_from(stored.data, key_bytes - _END_OF_KEY.size)
        data, end = stored[key_bytes:], end - key_bytes
        if stored_bytes != len(stored) or entries != self._entries[number + 1] - self._entries[number]:
            raise ValueError("a basket is not the one that its branch describes")
        data = decompressed(self._branch, data, nbytes)
        if not self._is_list and end == entries * self._item.itemsize <= len(data):
            return _Basket(number, data, None)
        if not self._is_list or len(data) != end + 4 * (entries + 2):  # such as lists whose lengths are not stored
            raise NotPlainError
        edges = np.subtract(data[end + 4 :].view(">i4"), key_bytes, dtype=np.int64)
        edges[-1] = end
        return _Basket(number, data, edges)
