"""Columns as a Zarr group: the only writer of a part's values, and the only reader."""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from dcdask.columns import Array, Column, Columns, offsets_of, row_count
from dcdask.hashing import digest
from dcdask.store import shards
from dcdask.store.sealed import Count, Hex, decoding, demand, from_json, read_pinned, strict_json
from dcdask.store.storage import Bytes, Storage


def encode(columns: Columns, block_rows: int, class_names: list[str] | None) -> dict[str, list[Bytes]]:
    """The files of the group, by their keys within it. Its own zarr.json pins all the others."""
    writer = _Writer(block_rows)
    described: dict[str, dict[str, Any]] = {}
    tables: dict[tuple[str | None, str, tuple[int, ...]], dict[str, Array]] = defaultdict(dict)
    for name, column in columns.items():
        described[name] = {"arrangement": column.arrangement} if column.arrangement else {}
        if column.is_text:
            described[name]["text"] = "utf-8" if column.offsets is None else "json"
            column = _text_to_bytes(column)
        counts = None if column.offsets is None else writer.counts(name, column.offsets)
        described[name]["counts"] = counts
        tables[counts, column.values.dtype.name, column.values.shape[1:]][name] = column.values
    for (counts, dtype, _), members in tables.items():
        array = writer.table(members, counts, dtype)
        for index, name in enumerate(members):
            described[name] |= {"array": array, "index": index}
    attributes = {"rows": row_count(columns), "columns": described, "arrays": writer.pinned, "class_names": class_names}
    return writer.files | {
        "zarr.json": [strict_json({"zarr_format": 3, "node_type": "group", "attributes": attributes})]
    }


class _Writer:
    def __init__(self, block_rows: int) -> None:
        self.block_rows = block_rows
        self.files: dict[str, list[Bytes]] = {}
        self.pinned: dict[str, str] = {}
        self._lists: dict[str, Array] = {}
        self._taken = {"row", "c"}

    def _free_name(self, wish: str) -> str:
        """A name that is safe on any file system, whatever the user called the column."""
        base = re.sub(r"[^A-Za-z0-9]+", "_", wish).strip("_")[:60] or "column"
        names = itertools.chain([base], (f"{base}_{n}" for n in itertools.count(2)))
        name = next(name for name in names if name.lower() not in self._taken)
        self._taken.add(name.lower())
        return name

    def counts(self, column: str, offsets: Array) -> str:
        """The name of the array with these lists' lengths, written if it is the first of its kind."""
        for name, known in self._lists.items():
            if known is offsets or (known[-1] == offsets[-1] and np.array_equal(known, offsets)):
                return name
        name = self._free_name(f"{column}_count")
        self._lists[name] = offsets
        counts = np.diff(offsets).astype(np.int32 if offsets[-1] < 2**31 else np.int64)
        length = shards.chunk_length([counts], 4 * self.block_rows)
        attributes = {
            "columns": [name],
            "sample_dimension": f"{name}-element",
            "chunk_starts": offsets[::length].tolist(),
        }
        self._add(name, shards.pack([counts], length, ["", "row"], attributes))
        return name

    def table(self, members: dict[str, Array], counts: str | None, dtype: str) -> str:
        first, arrays = next(iter(members)), list(members.values())
        name = self._free_name(first if len(members) == 1 else f"{'lists' if counts else 'rows'}_{dtype}")
        length = shards.chunk_length(arrays, len(arrays[0]) if counts else 4 * self.block_rows)
        axes = [f"{name}-axis{axis}" for axis in range(1, arrays[0].ndim)]
        dimensions = [f"{name}-column", f"{counts}-element" if counts else "row", *axes]
        self._add(name, shards.pack(arrays, length, dimensions, {"columns": list(members)}))
        return name

    def _add(self, name: str, files: dict[str, list[Bytes]]) -> None:
        self.pinned[name] = digest(bytes(files["zarr.json"][0]))
        self.files |= {f"{name}/{key}": pieces for key, pieces in files.items()}


def _text_to_bytes(column: Column) -> Column:
    texts = column.values.tolist()
    if column.offsets is not None:
        texts = [json.dumps(texts[start:stop]) for start, stop in itertools.pairwise(column.offsets)]
    encoded = [text.encode(errors="surrogateescape") for text in texts]
    counts = np.fromiter(map(len, encoded), np.int64, len(encoded))
    return Column(np.frombuffer(b"".join(encoded), np.uint8), offsets_of(counts))


def _bytes_to_text(values: Array, offsets: Array, encoding: str) -> tuple[Array, Array | None]:
    data = values.tobytes()
    texts = [data[start:stop].decode(errors="surrogateescape") for start, stop in itertools.pairwise(offsets.tolist())]
    if encoding == "utf-8":
        return np.array(texts, object), None
    lists = [json.loads(text) for text in texts]
    demand(all(isinstance(own, list) and all(isinstance(text, str) for text in own) for own in lists), "lists of text")
    return np.array(list(itertools.chain(*lists)), object), offsets_of(np.array(list(map(len, lists)), np.int64))


@dataclass(frozen=True)
class _Place:
    array: str
    index: Count
    counts: str | None
    text: Literal["utf-8", "json"] | None = None
    arrangement: str = ""


@dataclass(frozen=True)
class _Attributes:
    rows: Count
    columns: dict[str, _Place]
    arrays: dict[Annotated[str, Field(pattern="^[A-Za-z0-9_]{1,99}$")], Hex]
    class_names: list[str] | None


@dataclass(frozen=True)
class _Description:
    attributes: _Attributes


class Group:
    """A written group, pinned by the digest of its zarr.json. Arrays are opened when first read."""

    def __init__(self, storage: Storage, folder: str, pinned: str) -> None:
        self.storage, self.folder, self._key = storage, folder, f"{folder}/zarr.json"
        with decoding(storage, self._key):
            attributes = from_json(_Description, read_pinned(storage, self._key, pinned)).attributes
        self.rows, self.columns, self.class_names = attributes.rows, attributes.columns, attributes.class_names
        self._pinned = attributes.arrays
        self._arrays: dict[str, shards.ShardedArray] = {}

    def _array(self, name: str) -> shards.ShardedArray:
        if name not in self._arrays:
            self._arrays[name] = shards.ShardedArray(self.storage, f"{self.folder}/{name}", self._pinned[name])
        return self._arrays[name]

    def _elements(self, counts: str, start: int, stop: int) -> tuple[int, Array]:
        """Where the rows' elements begin, and their offsets from there."""
        array = self._array(counts)
        chunk, skip = divmod(start, array.chunk[1])
        offsets = offsets_of(array.read(start - skip, stop, [0])[0])[skip:]
        demand(len(array.shape) == 2 and (offsets[1:] >= offsets[:-1]).all(), "counts of 0 or more")
        return array.chunk_starts[chunk] + int(offsets[0]), offsets - offsets[0]

    def check(self) -> None:
        """Read every byte of the group."""
        for name in self._pinned:
            self._array(name).check()

    def read(self, start: int, stop: int, names: Iterable[str]) -> Columns:
        with decoding(self.storage, self._key):
            return self._read(start, stop, {name: self.columns[name] for name in names})

    def lengths(self, start: int, stop: int, name: str) -> Array:
        """The lengths of a column's lists, without decoding numbers."""
        with decoding(self.storage, self._key):
            place = self.columns[name]
            if place.counts and not place.text:
                return np.diff(self._elements(place.counts, start, stop)[1])
            return np.diff(self._read(start, stop, {name: place})[name].offsets)  # type: ignore[arg-type]

    def _read(self, start: int, stop: int, places: dict[str, _Place]) -> Columns:
        demand(stop <= self.rows, f"{stop} rows")
        tables: dict[tuple[str, str | None], dict[int, str]] = defaultdict(dict)
        for name, place in places.items():
            demand(tables[place.array, place.counts].setdefault(place.index, name) == name, "a place for each column")
        lists = {counts: self._elements(counts, start, stop) for counts in {key[1] for key in tables} if counts}
        columns = {}
        for (array, counts), members in tables.items():
            first, offsets = lists[counts] if counts else (start, None)
            indices = sorted(members)
            table = self._array(array).read(first, stop if offsets is None else first + int(offsets[-1]), indices)
            for index, values in zip(indices, table, strict=True):
                place, content = places[members[index]], (values, offsets)
                if place.text and offsets is not None:
                    content = _bytes_to_text(values, offsets, place.text)
                columns[members[index]] = Column(*content, place.arrangement)
        return columns
