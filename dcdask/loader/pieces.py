"""Reading a window's share of a block, on a thread or on a Dask worker."""

import contextlib
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dcdask.columns import Array, Columns, row_count, take
from dcdask.errors import DamagedStoreError, RunError
from dcdask.loader.order import Draw
from dcdask.loader.prepare import Prepared, Preparer
from dcdask.view import Slab
from dcdask.view.keeping import Keeping
from dcdask.view.slabs import READ_ROW, Read, read_rows, stored_lists

_TOGETHER_BYTES = 6_000_000  # decoded, they stay in the last cache until they are normalised


@dataclass(frozen=True, slots=True)
class Piece:
    """Rows `first` to `last` of the `rows` that a block gives in this pass."""

    slab: Slab
    start: int
    stop: int
    block: int
    rows: int
    first: int
    last: int
    mixed: bool  # the block's rows are taken in random order
    phase: int  # of its resampling
    total: int  # the rows that the block has in the view
    nbytes: int  # of those

    def index(self, draw: Draw, keep: Array | None) -> Array | slice:
        """Its rows among those of the whole block, whose keep probabilities are `keep`."""
        index = None
        if keep is not None:
            index = draw.kept_rows(self.block, keep, self.phase)
            index = index if self.mixed else np.sort(index)
        elif self.mixed:
            index = draw.block(self.block, self.total)
        _check(self, self.rows, self.total if index is None else len(index))
        if index is None:
            return slice(self.first, self.last)
        return np.sort(index[self.first : self.last]) if self.mixed else index[self.first : self.last]


def _check(piece: Piece, expected: int, found: int) -> None:
    if found != expected:
        raise RunError(
            f"Reading from {piece.slab.path} gave {expected} rows when the view was made, and {found} now. "
            "A function in a filter must give the same result every time and on every machine, from its row alone."
        )


def read_pieces(preparer: Preparer, keeping: Keeping | None, draw: Draw, pieces: list[Piece]) -> list[Prepared]:
    found: list[Prepared] = []
    for run in _runs(pieces, max(1 - preparer.direct.share, 0.2)):  # a filter may read lists that are not counted
        if preparer.direct.names and all(step.only_chooses for step in run[0].slab.steps):
            with contextlib.suppress(DamagedStoreError):  # the other way reads unlike parts, and names damaged ones
                found.append(_read_directly(preparer, keeping, draw, run))
                continue
        found += [preparer(_read(preparer.names, preparer, keeping, draw, own)[0]) for own in _runs(run, 1)]
    return found


def _runs(pieces: list[Piece], share: float) -> Iterator[list[Piece]]:
    """Neighbours that can be read as one, which shares the interpreter's work. `share` of their bytes are held raw."""
    stored = itertools.accumulate(each.nbytes * max((each.stop - each.start) / each.total, 1) for each in pieces)

    def kind(piece: Piece) -> tuple[object, ...]:
        slab = piece.slab
        apart = None if all(step.only_chooses for step in slab.steps) else object()
        return next(stored) * share // _TOGETHER_BYTES, slab.shelf, slab.steps, piece.mixed and share == 1, apart

    return (list(run) for _, run in itertools.groupby(pieces, kind))


def _needs_whole_blocks(run: list[Piece], keeping: Keeping | None) -> bool:
    return bool(run[0].slab.steps or keeping or any(each.mixed for each in run))


def _read(
    names: set[str], preparer: Preparer, keeping: Keeping | None, draw: Draw, run: list[Piece]
) -> tuple[Columns, list[Read]]:
    empty = preparer.decoded.brief
    if not _needs_whole_blocks(run, keeping):
        reads = [(each.slab, each.start + each.first, each.start + each.last) for each in run]
        return read_rows(reads, names, empty), reads
    reads = [(each.slab, each.start, each.stop) for each in run]
    columns = read_rows(reads, names | keeping.names if keeping else names, empty)
    _check(run[0], sum(each.total for each in run), row_count(columns))
    keep, at, chosen = keeping(columns) if keeping else None, 0, []
    for piece in run:
        rows = slice(at, at := at + piece.total)
        chosen.append(np.arange(rows.start, rows.stop)[piece.index(draw, None if keep is None else keep[rows])])
    index = np.concatenate(chosen)
    return columns if len(index) == at else take(columns, index), reads


def _read_directly(preparer: Preparer, keeping: Keeping | None, draw: Draw, run: list[Piece]) -> Prepared:
    """First the other columns, which also shows the rows that are chosen; then those rows' lists."""
    numbered = {READ_ROW} if _needs_whole_blocks(run, keeping) else set()
    columns, reads = _read(preparer.other_names | numbered, preparer, keeping, draw, run)
    with stored_lists(reads, preparer.direct.names) as tables:
        made = preparer.direct(tables, columns[READ_ROW].values if numbered else None, preparer.decoded.brief)
    return preparer(columns, made)
