"""Predictions as ROOT friend trees: a file for each source file, entry for entry."""

import contextlib
import itertools
import os
import posixpath
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np
import uproot

from dcdask.arrays import to_awkward
from dcdask.columns import Array, Column, Columns, concatenate, constant, offsets_of, take
from dcdask.errors import DataError, UsageError
from dcdask.expressions.lists import as_list
from dcdask.hashing import fingerprint
from dcdask.pipeline.source import Source
from dcdask.serving.files import replacing
from dcdask.serving.scores import Scorer
from dcdask.sources.rows import RowSource
from dcdask.sources.table import format_by_name, open_table, reading
from dcdask.store.versions import SourceFile
from dcdask.view import View
from dcdask.view.slabs import Read

_BASKET = 100_000  # entries
# A tree's title says that it is ours, and of what: so it is as atomic as the file, and adds no key to it.
_TITLE = "dcdask predictions {key} for {source}"
_INSTEAD = "Predict into one table instead, with an output that ends in .parquet."


@dataclass(frozen=True)
class Friend:
    """One file to write. `blank` gives the columns where no row can."""

    file: SourceFile
    path: Path
    reads: Sequence[Read]
    blank: Columns | None = None


def friends_of(view: View, scorer: Scorer, folder: Path) -> list[Friend]:
    """Refuses rows that are not entries, and columns that a tree cannot hold."""
    pipeline = view.pipeline
    reads: dict[str, list[Read]] = {file.identity: [] for file in view.files}
    for file in view.files:
        kind = (pipeline.source.format or format_by_name(file.path) or "").lower()
        if kind not in ("root", "parquet") or file.identity.startswith("memory:"):
            raise UsageError(f"Friend trees are for ROOT and Parquet files, and {file.path} is neither. {_INSTEAD}")
    if view.row_key != pipeline.row_key or view.rows_by(lambda slab: slab.identity).keys() - reads.keys():
        raise UsageError(
            "Friend trees need rows that are entries, file by file, and this collection's are cut into segments, "
            f"mixed or reordered. {_INSTEAD}"
        )
    for output in (output for output in scorer.preparer.outputs if output.key in scorer.metadata):
        if output.is_list or output.item or (output.dtype == "object" and pipeline.source.rows):
            raise UsageError(f"'{output.key}' is not one number for each row, as a friend tree needs. {_INSTEAD}")
    if folder.suffix.lower() == ".root" or folder.is_file():
        raise UsageError(f"{folder} cannot be the output: each source gets a file of its own. Give a folder.")
    for read in view.reads():
        reads[read[0].identity].append(read)
    places = _places([file.path for file in view.files])
    return [
        Friend(replace(file, parts=[], survey={}), folder / place, reads[file.identity])
        for file, place in zip(view.files, places, strict=True)
    ]


def _places(paths: Sequence[str]) -> list[str]:
    """Each file's path below the folder that all share."""
    steps = [[step for step in path.split("://")[-1].split("/") if step not in ("", ".", "..")] for path in paths]
    shared = len(os.path.commonprefix([own[:-1] for own in steps]))  # noqa: RUF071 (of lists)
    places = [posixpath.join(*own[shared:]).removesuffix(".root") + ".root" for own in steps]
    for place, count in Counter(places).items():
        if count > 1:
            first, second, *_ = (path for path, own in zip(paths, places, strict=True) if own == place)
            raise UsageError(f"{first} and {second} would both get the friend {place}. Rename one. {_INSTEAD}")
    return places


@dataclass(frozen=True)
class FriendWriter:
    scorer: Scorer
    source: Source
    tree: str

    def __call__(self, friend: Friend) -> tuple[bool, Columns]:
        """Write the file unless it is up to date. Gives whether it did, and its columns without rows."""
        file, place = friend.file, self.scorer.row_key
        found = _key_of(friend)
        with contextlib.closing(self.scorer.scored(friend.reads, place)) as batches:
            first = friend.blank or next(batches)
            blank = {name: Column(column.values[:0].copy()) for name, column in first.items()}
            types = [(name, column.values.dtype.name) for name, column in blank.items()]
            key = self.scorer.key(friend.reads, first, file.identity, self.tree, types)
            if key == found:
                return False, blank
            offsets = self._offsets(file)
            columns = concatenate([first, *batches])
        at = _positions(file, offsets, *(columns[name].values for name in place))
        values = {name: c for name, c in columns.items() if name not in place or name in self.scorer.metadata}
        with replacing(friend.path) as draft, uproot.recreate(draft, compression=uproot.LZ4(1)) as top:
            self._write(top, _TITLE.format(key=key, source=_source_mark(file)), file.entries, offsets, at, values)
        return True, blank

    def _offsets(self, file: SourceFile) -> Array | None:
        """Where each entry's elements begin. The store knows only of those that passed the cuts."""
        if self.source.rows is None:
            return None
        if not file.entries:
            return offsets_of(np.zeros(0))
        try:
            with open_table(file.path, self.source) as table, reading():
                if table.identity() != file.identity:
                    raise DataError("it has changed since it was converted.")
                lead = RowSource(table, self.source, {}).first_list(self.source.rows, set())
                pieces = (as_list(table.read(lead, *each)) for each in _ranges(file.entries))
                return offsets_of(np.concatenate([np.diff(offsets) for _, offsets in pieces]))
        except DataError as error:
            raise DataError(
                f"{file.path}: {error} Its friend needs the number of {self.source.rows} in each of its entries. "
                f"If it has moved or changed, convert it again. Or: {_INSTEAD}"
            ) from None

    def _write(self, top: Any, title: str, entries: int, offsets: Array | None, at: Array, values: Columns) -> None:
        order = np.argsort(at, kind="stable")
        at = at[order]

        def basket(start: int, stop: int) -> dict[str, Any]:
            low, high = (start, stop) if offsets is None else (offsets[start], offsets[stop])
            own = slice(*np.searchsorted(at, [low, high]))
            arrays = {
                name: _spread(column.values, at[own] - low, high - low)
                for name, column in take(values, order[own]).items()
            }
            if offsets is None:
                return arrays
            return {str(self.source.rows): ak.unflatten(ak.zip(arrays), np.diff(offsets[start : stop + 1]))}

        types = {name: array.type.content for name, array in basket(0, 0).items()}
        tree = top.mktree(self.tree, types, title, field_name=lambda collection, name: name)
        for start, stop in _ranges(entries):
            tree.extend(basket(start, stop))


def _ranges(entries: int) -> list[tuple[int, int]]:
    return list(itertools.pairwise([*range(0, entries, _BASKET), entries]))


def _positions(file: SourceFile, offsets: Array | None, entry: Array, element: Array | None = None) -> Array:
    """Each row's place among the file's entries, or among all its elements."""
    at = entry if offsets is None or element is None else offsets[entry] + element
    if (np.diff(np.sort(at)) == 0).any():
        raise UsageError(f"Several rows of this collection come from one entry of {file.path}. {_INSTEAD}")
    return at


def _spread(values: Array, at: Array, count: int) -> Any:
    """`values` at their places, and between them NaN, -1 (wrapped if unsigned), False or an empty string."""
    absent = {"f": np.nan, "b": False, "O": ""}.get(values.dtype.kind, np.array(-1).astype(values.dtype))
    spread = constant(absent, count, np.float32 if values.dtype == np.float16 else values.dtype)
    spread.values[at] = values
    return to_awkward(spread)


def _source_mark(file: SourceFile) -> str:
    return f"{fingerprint(file.path)[:16]} {fingerprint(file.identity)[:16]}"


def _key_of(friend: Friend) -> str | None:
    """The key of the predictions that lie at the friend's place. Any other file there is refused."""
    if not os.path.lexists(friend.path):
        return None
    titles = []
    with contextlib.suppress(DataError), reading(), friend.path.open("rb") as file, uproot.open(file) as top:
        if list(top.classnames().values()) == ["TTree"]:
            titles = [tree.title for tree in top.values()]
    match = re.fullmatch(_TITLE.format(key=r"(\w+)", source=r"(\w+ \w+)"), "".join(titles))
    if match is None:
        cause = "is not a file of dcdask's predictions, or is damaged"
    elif not set(match[2].split()) & set(_source_mark(friend.file).split()):
        cause = f"holds the predictions for another source file than {friend.file.path}"
    else:
        return match[1]
    raise UsageError(f"{friend.path} {cause}, so it is not replaced. Choose another output folder, or delete it.")
