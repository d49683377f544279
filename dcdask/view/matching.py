"""Finding rows by the values of key columns."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dcdask.columns import Array, Columns, Field, offsets_of
from dcdask.errors import DataError, UsageError, listing
from dcdask.hashing import row_hash
from dcdask.pipeline.outputs import stored_name
from dcdask.view.view import View

Tags = Iterable[Any] | str | os.PathLike[str]
_EXAMPLES = 3


@dataclass(frozen=True, eq=False)
class Keys:
    """The 64-bit hash of each key, and a way back to its values for messages."""

    hashes: Array
    value: Callable[[int], tuple[Any, ...]]
    where: str

    @classmethod
    def of(cls, view: View, stored: Sequence[str], where: str) -> Self:
        return cls(row_hashes(view, stored), functools.partial(values_at, view, stored), where)

    @classmethod
    def listed(cls, tags: Tags, like: Field, where: str) -> Self:
        """From values or a file of them, for a column of the type `like`."""
        if isinstance(tags, str | os.PathLike):
            from dcdask.sources.returnn_lists import read_tags

            tags = read_tags(where := os.fspath(tags))
        values = _typed(list(tags), like, where)
        return cls(row_hash([values], 0), lambda row: tuple(values[row : row + 1].tolist()), where)

    def __getitem__(self, rows: Array) -> "Keys":
        return Keys(self.hashes[rows], lambda row: self.value(rows[row]), self.where)

    def _examples(self, rows: Array) -> str:
        values = [self.value(int(row)) for row in rows[:_EXAMPLES]]
        return listing(repr(value[0] if len(value) == 1 else value) for value in values)

    def require_in(self, other: "Keys", found: Array, advice: str) -> None:
        if not found.all():
            absent = np.flatnonzero(~found)
            first = np.sort(absent[np.unique(self.hashes[absent], return_index=True)[1]])
            raise DataError(
                f"{len(first):,} key(s) of {self.where} are absent from {other.where}, such as "
                f"{self._examples(first)}. {advice}"
            )

    def places(self, wanted: "Keys", advice: str) -> Array:
        """Where each wanted key is among these, or -1. Refuses repeats among these."""
        order = np.argsort(self.hashes)
        rising = self.hashes[order]
        if len(repeats := np.flatnonzero(rising[1:] == rising[:-1])):
            rows = np.sort(order[repeats[np.unique(rising[repeats], return_index=True)[1]]])
            raise DataError(
                f"{len(rows):,} key(s) are repeated in {self.where}, such as {self._examples(rows)}. {advice}"
            )
        places = np.full(len(wanted.hashes), -1)
        if len(order):
            asked = np.argsort(wanted.hashes)  # searching in order keeps to the CPU's cache
            hashes = wanted.hashes[asked]
            at = np.minimum(np.searchsorted(rising, hashes), len(order) - 1)
            places[asked] = np.where(rising[at] == hashes, order[at], -1)
        return places


def key_column(view: View, name: str) -> str:
    """The stored column that a user's key means."""
    stored = stored_name(view.pipeline, view.fields, name)
    if view.fields[stored].is_list or view.fields[stored].shape:
        raise UsageError(f"'{name}' is {view.fields[stored].describe()}. A key has one value for each row.")
    return stored


def row_hashes(view: View, stored: Sequence[str]) -> Array:
    return np.concatenate([np.empty(0, np.uint64), *view.scan(functools.partial(_hashes, stored), stored)])


def _hashes(stored: Sequence[str], columns: Columns) -> Array:
    return row_hash([columns[name].values for name in stored], 0)


def values_at(view: View, stored: Sequence[str], row: int) -> tuple[Any, ...]:
    first_rows = offsets_of(view.blocks.rows)
    block = int(np.searchsorted(first_rows, row, side="right")) - 1
    columns = view.only(slice(block, block + 1)).read(stored)
    return tuple(columns[name].values.tolist()[row - first_rows[block]] for name in stored)


def _typed(tags: list[Any], like: Field, where: str) -> Array:
    """Numbers may come as text, as they do from a file."""
    if like.is_text:
        for tag in (tag for tag in tags if not isinstance(tag, str)):
            raise UsageError(f"{where} holds {tag!r}, and the key column holds text. Give a list of strings.")
        return np.array(tags, object)
    try:
        if np.dtype(like.dtype).kind == "f":
            return np.array(tags, like.dtype).reshape(len(tags))
        return np.array([int(str(tag)) % 2**64 for tag in tags], np.uint64).view(
            np.uint64 if like.dtype == "uint64" else np.int64
        )
    except (TypeError, ValueError) as error:
        raise UsageError(f"{where} does not fit the key column, which is {like.dtype}: {error}.") from None
