"""Finding rows by the values of key columns."""

import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dcdask.columns import Array, Columns, Field, encoded, offsets_of
from dcdask.errors import DataError, UsageError, listing
from dcdask.hashing import row_hash
from dcdask.pipeline.outputs import stored_name
from dcdask.view.view import View

Tags = Iterable[Any] | str | os.PathLike[str]
_EXAMPLES = 3


class Index:
    """Finds lines among `hashes`. `firsts` has, for each of those, the first line that equals it."""

    def __init__(self, hashes: Array) -> None:
        bits = (2 * len(hashes) + 1).bit_length()
        self._hashes, self._slots = np.ascontiguousarray(hashes), np.full(2**bits, -1, np.int32 if bits < 32 else int)
        odd = np.frombuffer(os.urandom(16), np.uint64) | np.uint64(1)  # so that no choice of keys makes it slow
        self._factors = np.append(odd, np.uint64(64 - bits))
        self.firsts = self._probe(self._hashes, insert=True)

    def places(self, wanted: Array) -> Array:
        """The first line that equals each of these, or -1."""
        return self._probe(np.array(wanted, order="C"), insert=False)

    def _probe(self, wanted: Array, insert: bool) -> Array:
        from dcdask.view.kernels import probe

        probe(self._hashes, self._factors, self._slots, int(insert), wanted, found := np.empty(len(wanted), np.int64))
        return found


@dataclass(frozen=True)
class Faults:
    """How many keys are at fault, and the first rows that have one."""

    count: int
    rows: list[int]

    @classmethod
    def of(cls, rows: Array) -> Self:
        """From a row for each key."""
        return cls(len(rows), np.sort(rows)[:_EXAMPLES].tolist())

    def __add__(self, other: Self) -> "Faults":
        return Faults(self.count + other.count, sorted(self.rows + other.rows)[:_EXAMPLES])

    def refuse(self, fault: str, value: Callable[[int], tuple[Any, ...]], advice: str) -> None:
        if self.count:
            examples = listing(repr(key[0] if len(key) == 1 else key) for key in map(value, self.rows))
            raise DataError(f"{self.count:,} key(s) {fault}, such as {examples}. {advice}")


@dataclass(frozen=True, eq=False)
class Keys:
    """The 128-bit hash of each key, as a line of two words, and a way back to its values for messages."""

    hashes: Array
    value: Callable[[int], tuple[Any, ...]]
    where: str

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


def key_column(view: View, name: str) -> str:
    """The stored column that a user's key means."""
    if not isinstance(name, str):
        raise UsageError(f'Name one key column as text, such as on="seq_tag", in place of {name!r:.60}.')
    stored = stored_name(view.pipeline, view.fields, name)
    if view.fields[stored].is_list or view.fields[stored].shape:
        raise UsageError(f"'{name}' is {view.fields[stored].describe()}. A key has one value for each row.")
    return stored


def hashes_of(view: View, stored: Sequence[str]) -> Iterator[Array]:
    """Those of each block's keys."""
    return view.scan(functools.partial(hash_rows, stored), stored)


def hash_rows(stored: Sequence[str], columns: Columns) -> Array:
    return _hashes([columns[name].values for name in stored])


def _hashes(keys: Sequence[Array]) -> Array:
    halves = zip(*(_text_hashes(key).T if key.dtype == object else (key, key) for key in keys), strict=True)
    return np.column_stack([row_hash(own, seed) for seed, own in enumerate(halves)])


def _text_hashes(texts: Array) -> Array:
    from dcdask.view.kernels import hash_texts

    changes = np.concatenate([[True], texts[1:] != texts[:-1]])[: len(texts)]  # a file's name comes in long runs
    hashes = np.empty((np.count_nonzero(changes), 2), np.uint64)
    hash_texts(*encoded(texts[changes]), hashes)
    return hashes if len(hashes) == len(texts) else hashes[np.cumsum(changes) - 1]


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
