"""Reading a window's share of a block, on a thread or on a Dask worker."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dcdask.columns import Array, Columns, row_count, take
from dcdask.errors import RunError
from dcdask.loader.order import Draw
from dcdask.loader.prepare import Prepared, Preparer
from dcdask.view import Slab
from dcdask.view.keeping import Keeping
from dcdask.view.slabs import read_rows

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
    return [preparer(_read(preparer, keeping, draw, run)) for run in _runs(pieces)]


def _runs(pieces: list[Piece]) -> Iterator[list[Piece]]:
    """Neighbours that can be read as one, which shares the interpreter's work among them."""
    stored = itertools.accumulate(each.nbytes * max((each.stop - each.start) / each.total, 1) for each in pieces)

    def kind(piece: Piece) -> tuple[object, ...]:
        slab = piece.slab
        apart = None if all(step.takes_any_rows for step in slab.steps) else object()
        return next(stored) // _TOGETHER_BYTES, slab.shelf, slab.steps, piece.mixed, apart

    return (list(run) for _, run in itertools.groupby(pieces, kind))


def _read(preparer: Preparer, keeping: Keeping | None, draw: Draw, run: list[Piece]) -> Columns:
    first, empty = run[0], preparer.decoded.brief
    names = preparer.names | keeping.names if keeping else preparer.names
    if not (first.slab.steps or first.mixed or keeping):
        return read_rows([(each.slab, each.start + each.first, each.start + each.last) for each in run], names, empty)
    columns = read_rows([(each.slab, each.start, each.stop) for each in run], names, empty)
    _check(first, sum(each.total for each in run), row_count(columns))
    keep, at, chosen = keeping(columns) if keeping else None, 0, []
    for piece in run:
        rows = slice(at, at := at + piece.total)
        chosen.append(np.arange(rows.start, rows.stop)[piece.index(draw, None if keep is None else keep[rows])])
    index = np.concatenate(chosen)
    return columns if len(index) == at else take(columns, index)
