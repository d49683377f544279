"""Reading a window's share of a block, on a thread or on a Dask worker."""

from dataclasses import dataclass

import numpy as np

from dcdask.columns import Array, Columns, row_count, take
from dcdask.errors import RunError
from dcdask.loader.order import Draw
from dcdask.loader.prepare import Prepared, Preparer
from dcdask.view import Slab
from dcdask.view.keeping import Keeping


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
    return [preparer(_read(preparer.names, keeping, draw, piece)) for piece in pieces]


def _read(names: set[str], keeping: Keeping | None, draw: Draw, piece: Piece) -> Columns:
    if not (piece.slab.steps or piece.mixed or keeping):
        return piece.slab.read(piece.start + piece.first, piece.start + piece.last, names)
    columns = piece.slab.read(piece.start, piece.stop, names | keeping.names if keeping else names)
    return take(columns, piece.index(draw, row_count(columns), keeping(columns) if keeping else None))
