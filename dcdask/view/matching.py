"""Finding rows by the values of key columns."""

import functools
import hashlib
import itertools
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
    """The 128-bit hash of each key, as a line of two words, and a way back to its values for messages."""

    hashes: Array
    value: Callable[[int], tuple[Any, ...]]
    where: str

    @classmethod
    def of(cls, view: View, stored: Sequence[str], where: str) -> Self:
        hashes = view.scan(functools.partial(_hash_rows, stored), stored)
        whole = np.concatenate([np.empty((0, 2), np.uint64), *hashes])
        return cls(whole, functools.partial(values_at, view, stored), where)

    @classmethod
    def listed(cls, tags: Tags, like: Field, where: str) -> Self:
        """From values or a file of them, for a column of the type `like`."""
        if isinstance(tags, str | os.PathLike):
            from dcdask.sources.returnn_lists import read_tags

            tags = read_tags(where := os.fspath(tags))
        if not isinstance(tags, Iterable):
            raise UsageError(f"Give {where} as a list or as the path of a file, in place of {tags!r:.60}.")
        values = _typed(list(tags), like, where)
        return cls(_hashes([values]), lambda row: tuple(values[row : row + 1].tolist()), where)

    def __getitem__(self, rows: Array) -> "Keys":
        return Keys(self.hashes[rows], lambda row: self.value(rows[row]), self.where)

    def _examples(self, rows: Array) -> str:
        values = [self.value(int(row)) for row in rows[:_EXAMPLES]]
        return listing(repr(value[0] if len(value) == 1 else value) for value in values)

    def require_in(self, other: "Keys", found: Array, advice: str) -> None:
        if not found.all():
            absent = np.flatnonzero(~found)
            first = np.sort(absent[np.unique(self.hashes[absent, 0], return_index=True)[1]])
            raise DataError(
                f"{len(first):,} key(s) of {self.where} are absent from {other.where}, such as "
                f"{self._examples(first)}. {advice}"
            )

    def places(self, wanted: "Keys", advice: str | None = None) -> Array:
        """Where each wanted key is among these, or -1. With `advice`, it refuses repeats among these."""
        for salt in itertools.count():  # 64 bits sort fast: find some that tell all different keys apart
            words = self._words(salt)
            order = np.argsort(words)
            rising = words[order]
            repeats = np.flatnonzero(rising[1:] == rising[:-1])
            if np.array_equal(self.hashes[order[repeats]], self.hashes[order[repeats + 1]]):
                break
        if advice and len(repeats):
            rows = np.sort(order[repeats[np.unique(rising[repeats], return_index=True)[1]]])
            raise DataError(
                f"{len(rows):,} key(s) are repeated in {self.where}, such as {self._examples(rows)}. {advice}"
            )
        places = np.full(len(wanted.hashes), -1)
        if len(order):
            words = wanted._words(salt)
            asked = np.argsort(words)  # searching in order keeps to the CPU's cache
            places[asked] = order[np.minimum(np.searchsorted(rising, words[asked]), len(order) - 1)]
            for ours, theirs in zip(self.hashes.T, wanted.hashes.T, strict=True):
                places[ours[places] != theirs] = -1
        return places

    def _words(self, salt: int) -> Array:
        return self.hashes[:, 0] + np.uint64(salt) * self.hashes[:, 1]


def key_column(view: View, name: str) -> str:
    """The stored column that a user's key means."""
    if not isinstance(name, str):
        raise UsageError(f'Name one key column as text, such as on="seq_tag", in place of {name!r:.60}.')
    stored = stored_name(view.pipeline, view.fields, name)
    if view.fields[stored].is_list or view.fields[stored].shape:
        raise UsageError(f"'{name}' is {view.fields[stored].describe()}. A key has one value for each row.")
    return stored


def _hash_rows(stored: Sequence[str], columns: Columns) -> Array:
    return _hashes([columns[name].values for name in stored])


def _hashes(keys: Sequence[Array]) -> Array:
    halves = zip(*(_text_halves(key) if key.dtype == object else (key, key) for key in keys), strict=True)
    return np.column_stack([row_hash(own, seed) for seed, own in enumerate(halves)])


def _text_halves(texts: Array) -> Array:
    known = {
        text: hashlib.blake2s(text.encode(errors="surrogateescape"), digest_size=16).digest() for text in set(texts)
    }
    return np.frombuffer(b"".join(map(known.__getitem__, texts)), "<u8").reshape(-1, 2).T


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
