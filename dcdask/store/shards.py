"""One Zarr array in one shard. zarr-python describes it; Blosc packs and unpacks its chunks.

An array holds columns of one type side by side, as (columns, values, *shape), and is chunked along
its values. A lone column has no first axis, which changes no byte of a chunk.
"""

import functools
import itertools
import json
import math
import operator
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from google_crc32c import value as crc32c

from dcdask.columns import Array
from dcdask.store.forms import NUMBER_TYPES
from dcdask.store.sealed import Count, damaged, decoding, demand, from_json, read_pinned, strict_json
from dcdask.store.storage import Bytes, Storage

CHUNK_BYTES = 172_032
_LEVEL = 1
_READ_BYTES = 2**21  # are read before any are decoded, and stay in the cache until then
_WORTH_DECODING = 5 / 6  # a large chunk that shrinks less, as noise does, is stored as it is, and decodes as a copy
_TOGETHER = 4  # chunks, which still fit the cache
_MOST_COMPRESSION = 256  # LZ4 cannot do better, so a file that claims more would only exhaust memory
_LEAST = 20  # bytes of a chunk: Blosc's header, and the checksum


def blosc_codec() -> Any:
    """That of numcodecs, which is slow to import. Its threads would reorder bytes, and do not survive a fork."""
    from numcodecs import blosc

    blosc.use_threads = False
    return blosc


def chunk_length(columns: Sequence[Array], most: int) -> int:
    """How many values of each column go in a chunk."""
    width = len(columns) * columns[0].itemsize * math.prod(columns[0].shape[1:])
    length = max(1, min(CHUNK_BYTES // max(width, 1), most))
    return min(length if length < 64 else length // 64 * 64, -(-max(len(columns[0]), 1) // 8) * 8)


def pack(
    columns: Sequence[Array], length: int, dimensions: Sequence[str], attributes: dict[str, Any]
) -> dict[str, list[Bytes]]:
    """The array's files, by their keys within it. `dimensions` names every axis of (columns, values, ...)."""
    first, encoder = columns[0], blosc_codec()
    shuffled = first.itemsize > 1 or first.ndim < 3  # pixels hardly shrink, and decode five times as fast without
    pieces: list[Bytes] = []
    sums = []
    for chunk in _chunks(columns, length):
        packed = encoder.compress(chunk, b"lz4", _LEVEL, encoder.BITSHUFFLE if shuffled else encoder.NOSHUFFLE)
        if len(packed) > _WORTH_DECODING * max(chunk.nbytes, CHUNK_BYTES // 2):
            packed = encoder.compress(chunk, b"lz4", 0, encoder.NOSHUFFLE)
        sums.append(crc32c(packed))
        pieces += [packed, sums[-1].to_bytes(4, "little")]
    sizes = np.array([len(packed) + 4 for packed in pieces[::2]], "<u8")
    index = _index(sizes)
    attributes = {**attributes, "chunk_crc32c": sums, "index_offset": int(sizes.sum())}
    skip = 1 if len(columns) == 1 else 0
    shape, chunks = (
        (len(columns), *first.shape),
        tuple(max(size, 1) for size in (len(columns), length, *first.shape[1:])),
    )
    shard = (len(columns), length * max(len(sums), 1), *chunks[2:])
    description = json.loads(_template(first.dtype, len(shape) - skip, shuffled))
    description |= {"shape": shape[skip:], "dimension_names": dimensions[skip:], "attributes": attributes}
    description["chunk_grid"]["configuration"]["chunk_shape"] = shard[skip:]
    description["codecs"][0]["configuration"]["chunk_shape"] = chunks[skip:]
    files: dict[str, list[Bytes]] = {"zarr.json": [strict_json(description)]}
    if sums:
        files[_shard_key(len(shape) - skip)] = [*pieces, index, crc32c(index).to_bytes(4, "little")]
    return files


def _chunks(columns: Sequence[Array], length: int) -> Iterator[Array]:
    """Each is valid until the next is taken. A few are filled at once, which saves going through the columns."""
    first = columns[0]
    group = np.empty((_TOGETHER, len(columns), length, *first.shape[1:]), first.dtype.newbyteorder("<"))
    for start in range(0, len(first) if first.size else 0, _TOGETHER * length):
        whole, rest = divmod(min(_TOGETHER * length, len(first) - start), length)
        end = start + whole * length
        for lines, values in zip(group.swapaxes(0, 1), columns, strict=True):
            lines[:whole] = values[start:end].reshape(whole, *lines.shape[1:])
            if rest:
                lines[whole, :rest], lines[whole, rest:] = values[end:], 0
        yield from group[: whole + bool(rest)]


def _index(sizes: Array) -> bytes:
    return np.stack([np.cumsum(sizes) - sizes, sizes], axis=1).astype("<u8").tobytes()


def _shard_key(axes: int) -> str:
    return "c" + ".0" * axes


@functools.cache
def _template(dtype: np.dtype[Any], axes: int, shuffled: bool) -> bytes:
    """zarr-python's description of such an array with one value."""
    import zarr
    from zarr.codecs import BloscCodec, Crc32cCodec

    files: dict[str, Any] = {}
    zarr.create_array(
        files,
        shape=(1,) * axes,
        chunks=(1,) * axes,
        shards=(1,) * axes,
        dtype=dtype,
        compressors=[
            BloscCodec(
                cname="lz4", clevel=_LEVEL, shuffle="bitshuffle" if shuffled else "noshuffle", typesize=dtype.itemsize
            ),
            Crc32cCodec(),
        ],
        chunk_key_encoding={"name": "default", "separator": "."},
        zarr_format=3,
    )
    return files["zarr.json"].to_bytes()


@dataclass(frozen=True)
class _Attributes:
    columns: list[str]
    chunk_crc32c: list[Count]
    index_offset: Count
    chunk_starts: list[Count] | None = None


@dataclass(frozen=True)
class _Description:
    data_type: str
    shape: list[Count]
    codecs: list[dict[str, Any]]
    attributes: _Attributes


class ShardedArray:
    """Reads ranges of an array, and checks every byte that it uses against the pinned description."""

    def __init__(self, storage: Storage, folder: str, pinned: str) -> None:
        self.storage = storage
        with decoding(storage, key := f"{folder}/zarr.json"):
            description = from_json(_Description, read_pinned(storage, key, pinned))
            attributes = description.attributes
            demand(re.fullmatch(NUMBER_TYPES, description.data_type), "numbers")
            self.dtype = np.dtype(description.data_type).newbyteorder("<")
            lone = [1] if len(attributes.columns) == 1 else []
            self.shape = (*lone, *description.shape)
            length = operator.index(description.codecs[0]["configuration"]["chunk_shape"][1 - len(lone)])
            self.chunk = (self.shape[0], length, *self.shape[2:])
            chunks = -(-self.shape[1] // length) if all(self.shape) else 0
            demand(length > 0 and chunks == len(attributes.chunk_crc32c), "a checksum for each chunk")
        self.key = f"{folder}/{_shard_key(len(description.shape))}"
        self.chunk_starts = attributes.chunk_starts or []
        self.form = (self.dtype, self.shape[0], self.shape[2:])
        self._table = self._read_index(attributes.index_offset, attributes.chunk_crc32c)
        self.address = self._table.ctypes.data

    def _read_index(self, end: int, sums: list[int]) -> Array:
        """The offset and checksum of each chunk, and a last line for where they end."""
        table, size = np.zeros((len(sums) + 1, 2), np.int64), 16 * len(sums)
        if not sums:
            return table
        try:
            data = self.storage.read(self.key, end, size + 5)  # one byte too many shows a file that has grown
        except FileNotFoundError:
            raise damaged(self.storage, self.key, "is missing") from None
        if len(data) != size + 4 or crc32c(data[:-4]) != int.from_bytes(data[-4:], "little"):
            raise damaged(self.storage, self.key, "is cut short, or its index does not match its checksum")
        sizes = np.frombuffer(data[:-4], "<u8")[1::2]
        least = max(_LEAST, math.prod(self.chunk) * self.dtype.itemsize // _MOST_COMPRESSION)
        if int(sizes.min()) < least or sum(sizes.tolist()) != end or _index(sizes) != data[:-4]:
            raise damaged(self.storage, self.key, "has an index that does not fit its chunks")
        table[1:, 0], table[:-1, 1] = sizes.cumsum(), sums
        return table

    def check(self) -> None:
        """Decode every chunk, and keep nothing."""
        for number in range(0, len(self._table) - 1, 32):
            read([(self, number * self.chunk[1], min((number + 32) * self.chunk[1], self.shape[1]))], [0])

    def stored(self, start: int, stop: int) -> tuple[int, int]:
        """The offset and size of the chunks with these values."""
        length, offset = self.chunk[1], self._table.item
        return (first := offset(start // length, 0)), offset((stop - 1) // length + 1, 0) - first


Span = tuple[ShardedArray, int, int]  # values from start to stop
Empty = Callable[[tuple[int, ...], Any], Array]  # as `np.empty`


def read(spans: Sequence[Span], columns: Sequence[int], empty: Empty = np.empty) -> Array:
    """These columns of all spans, end to end. The arrays must have one `form`."""
    from dcdask.store import chunks

    check_spans(spans, columns)
    dtype, _, item = spans[0][0].form
    out = empty((len(columns), sum([stop - start for _, start, stop in spans]), *item), dtype)
    if out.size:
        _decode(spans, empty, chunks.copy_chunks, np.array(columns), out.reshape(len(out), -1).view(np.uint8))
    return out


def visit(
    spans: Sequence[Span], columns: Sequence[int], empty: Empty, loop: Callable[..., None], *state: Array
) -> None:
    """Decode the spans for a kernel built on `chunks.each_chunk`, which uses these columns."""
    check_spans(spans, columns)
    _decode(spans, empty, loop, *state)


def check_spans(spans: Sequence[Span], columns: Sequence[int]) -> None:
    form, last = spans[0][0].form, max(columns)
    for array, start, stop in spans:
        if not 0 <= start <= stop <= array.shape[1]:
            raise damaged(array.storage, array.key, f"has {array.shape[1]} values, not those from {start} to {stop}")
        if array.form != form or last >= array.shape[0]:
            raise damaged(array.storage, array.key, f"has no column number {last} of the expected type")


def _decode(spans: Sequence[Span], empty: Empty, loop: Callable[..., None], *state: Array) -> None:
    from dcdask.store import chunks

    dtype, width, shape = spans[0][0].form
    item, position = dtype.itemsize * math.prod(shape), 0
    placed = [(array, start, stop, *array.stored(start, stop)) for array, start, stop in spans if start < stop]
    sizes = [each[-1] for each in placed]
    data = empty((min(sum(sizes), max([_READ_BYTES, *sizes])),), np.uint8)
    address, buffer, done = data.ctypes.data, data.data, 0
    while done < len(placed):
        used, runs = 0, []
        for array, start, stop, offset, size in itertools.islice(placed, done, None):
            if used + size > len(buffer):
                break
            try:
                count = array.storage.read_into(array.key, offset, buffer[used : used + size])
            except FileNotFoundError:
                raise damaged(array.storage, array.key, "is missing") from None
            runs.append((address + used, count, array.address, array.chunk[1], start, stop))
            used += size
        if fault := chunks.decode(runs, width, item, position, loop, *state):
            array, number, cause = placed[done + fault[0]][0], *fault[1:]
            raise damaged(array.storage, array.key, f"has {cause} (number {number})")
        done, position = done + len(runs), position + sum([run[5] - run[4] for run in runs])
