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
from dcdask.view.slabs import read_stored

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
    nbytes: int  # of the whole block

    def index(self, draw: Draw, rows: int, keep: Array | None) -> Array | slice:
        """Its rows among the `rows` of the whole block, whose keep probabilities are `keep`."""
        index = None
        if keep is not None:
            index = draw.kept_rows(self.block, keep, self.phase)
            index = index if self.mixed else np.sort(index)
        elif self.mixed:
            index = draw.block(self.block, rows)
        if (found := rows if index is None else len(index)) != self.rows:
            raise RunError(
                f"A block of {self.slab.path} gave {self.rows} rows when the view was made, and {found} now. "
                "A function in a filter must give the same result every time, and on every machine."
            )
        if index is None:
            return slice(self.first, self.last)
        return np.sort(index[self.first : self.last]) if self.mixed else index[self.first : self.last]


def read_pieces(preparer: Preparer, keeping: Keeping | None, draw: Draw, pieces: list[Piece]) -> list[Prepared]:
    return [preparer(_read(preparer, keeping, draw, run)) for run in _runs(pieces)]


def _runs(pieces: list[Piece]) -> Iterator[list[Piece]]:
    """Neighbours that can be read as one, which shares the interpreter's work among them."""
    sizes = itertools.accumulate(piece.nbytes for piece in pieces)
    keys = [
        (size // _TOGETHER_BYTES, piece.slab.shelf, piece.mixed, piece.slab.steps and number + 1)
        for number, (piece, size) in enumerate(zip(pieces, sizes, strict=True))
    ]
    for _, run in itertools.groupby(zip(keys, pieces, strict=True), key=lambda pair: pair[0]):
        yield [piece for _, piece in run]


def _read(preparer: Preparer, keeping: Keeping | None, draw: Draw, run: list[Piece]) -> Columns:
    first, empty = run[0], preparer.decoded.brief
    names = preparer.names | keeping.names if keeping else preparer.names
    if first.slab.steps:
        columns = first.slab.read(first.start, first.stop, names)
        return take(columns, first.index(draw, row_count(columns), keeping(columns) if keeping else None))
    if not (first.mixed or keeping):
        return read_stored([(each.slab, each.start + each.first, each.start + each.last) for each in run], names, empty)
    columns = read_stored([(each.slab, each.start, each.stop) for each in run], names, empty)
    keep, at, chosen = keeping(columns) if keeping else None, 0, []
    for piece in run:
        rows = slice(at, at := at + piece.stop - piece.start)
        chosen.append(np.r_[rows][piece.index(draw, piece.stop - piece.start, None if keep is None else keep[rows])])
    return take(columns, np.concatenate(chosen))
