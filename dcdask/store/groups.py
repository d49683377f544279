"""Columns as a Zarr group: the only writer of a part's values, and the only reader."""

import functools
import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Field

from dcdask.columns import Array, Column, Columns, decoded, encoded, offsets_of, row_count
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
    texts = column.values
    if column.offsets is not None:
        texts = np.array([json.dumps(texts[a:b].tolist()) for a, b in itertools.pairwise(column.offsets)], object)
    return Column(*encoded(texts))


def _bytes_to_text(values: Array, offsets: Array, encoding: str) -> tuple[Array, Array | None]:
    texts = decoded(values, offsets)
    if encoding == "utf-8":
        return texts, None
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
        self.storage, self.folder, self.key = storage, folder, f"{folder}/zarr.json"
        with decoding(storage, self.key):
            attributes = from_json(_Description, read_pinned(storage, self.key, pinned)).attributes
        self.rows, self.class_names = attributes.rows, attributes.class_names
        self.columns = _shared(tuple(attributes.columns.items()))
        self._pinned = attributes.arrays
        self._arrays: dict[str, shards.ShardedArray] = {}

    def array(self, name: str) -> shards.ShardedArray:
        if name not in self._arrays:
            self._arrays[name] = shards.ShardedArray(self.storage, f"{self.folder}/{name}", self._pinned[name])
        return self._arrays[name]

    def check(self) -> None:
        """Read every byte of the group."""
        for name in self._pinned:
            self.array(name).check()

    def read(self, start: int, stop: int, names: Iterable[str]) -> Columns:
        return read([(self, start, stop)], names)


Span = tuple[Group, int, int]  # rows from start to stop


@functools.lru_cache(maxsize=64)
def _shared(places: tuple[tuple[str, _Place], ...]) -> dict[str, _Place]:
    """One object for all the groups that are laid out alike, as most of a store's are."""
    return dict(places)


class Table(NamedTuple):
    """Where the values of some rows lie in one array of each group."""

    members: dict[int, str]  # the wanted columns, by their places in it
    spans: list[shards.Span]
    offsets: Array | None


def tables(spans: Sequence[Span], names: Iterable[str]) -> list[Table]:
    """For use under `decoding`. The groups must be laid out alike."""
    _check(spans)
    wanted: dict[tuple[str, str | None], dict[int, str]] = defaultdict(dict)
    for name in names:
        place = spans[0][0].columns[name]
        demand(wanted[place.array, place.counts].setdefault(place.index, name) == name, "a place for each column")
    lists = {counts: _elements(spans, counts) for counts in {key[1] for key in wanted} if counts}
    found = []
    for (array, counts), members in wanted.items():
        ranges, offsets = lists[counts] if counts else (spans, None)
        found.append(Table(members, [(own.array(array), start, stop) for own, start, stop in ranges], offsets))
    return found


def read(spans: Sequence[Span], names: Iterable[str], empty: shards.Empty = np.empty) -> Columns:
    """The rows of all spans, end to end."""
    group, columns = spans[0][0], {}
    with decoding(group.storage, group.key):
        for members, ranges, offsets in tables(spans, names):
            for name, values in zip(members.values(), shards.read(ranges, list(members), empty), strict=True):
                place, content = group.columns[name], (values, offsets)
                if place.text and offsets is not None:
                    content = _bytes_to_text(values, offsets, place.text)
                columns[name] = Column(*content, place.arrangement)
    return columns


def lengths(spans: Sequence[Span], name: str) -> Array:
    """The lengths of a column's lists, without decoding numbers."""
    group = spans[0][0]
    with decoding(group.storage, group.key):
        _check(spans)
        place = group.columns[name]
        plain = place.counts and not place.text
        return np.diff(_elements(spans, place.counts)[1] if plain else read(spans, [name])[name].offsets)  # type: ignore[arg-type]


def _check(spans: Sequence[Span]) -> None:
    places = spans[0][0].columns
    for group, _, stop in spans:
        demand(stop <= group.rows and (group.columns is places or group.columns == places), "more rows or columns")


def _elements(spans: Sequence[Span], name: str) -> tuple[list[Span], Array]:
    """Where each span's elements lie, and the offsets of all their lists."""
    arrays = [group.array(name) for group, _, _ in spans]
    whole = [
        (array, start - start % array.chunk[1], stop) for array, (_, start, stop) in zip(arrays, spans, strict=True)
    ]
    counts = shards.read(whole, [0])[0]
    sums, at, found, own = offsets_of(counts), 0, [], []
    demand(counts.ndim == 1 and (sums[1:] >= sums[:-1]).all(), "counts of 0 or more")
    for (group, start, stop), (array, first, _) in zip(spans, whole, strict=True):
        shift, low, at = (
            array.chunk_starts[first // array.chunk[1]] - sums.item(at),
            at + start - first,
            at + stop - first,
        )
        found.append((group, shift + sums.item(low), shift + sums.item(at)))
        own.append(counts[low:at])
    return found, offsets_of(np.concatenate(own))
