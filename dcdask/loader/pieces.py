"""Reading a window's share of a block, on a thread or on a Dask worker."""

from dataclasses import dataclass

import numpy as np

from dcdask.columns import Columns, row_count, take
from dcdask.errors import RunError
from dcdask.loader.order import Draw
from dcdask.loader.prepare import Prepared, Preparer
from dcdask.view import Slab
from dcdask.view.blocks import fixed_point


@dataclass(frozen=True, slots=True)
class Piece:
    """Rows `first` to `last` of the `rows` that a block gives this epoch."""

    slab: Slab
    start: int
    stop: int
    block: int
    rows: int
    first: int
    last: int
    mixed: bool  # the block's rows are taken in random order
    phase: int | None  # of its resampling


def read_pieces(preparer: Preparer, draw: Draw, pieces: list[Piece]) -> list[Prepared]:
    return [preparer(_read(preparer, draw, piece)) for piece in pieces]


def _read(preparer: Preparer, draw: Draw, piece: Piece) -> Columns:
    slab, names = piece.slab, preparer.names
    if not (slab.steps or piece.mixed or piece.phase is not None):
        return slab.read(piece.start + piece.first, piece.start + piece.last, names)
    columns = slab.read(piece.start, piece.stop, names)
    index = None
    if piece.phase is not None and preparer.weighter:
        keep = fixed_point(preparer.weighter.probabilities(preparer.weighing, columns))
        index = draw.kept_rows(piece.block, keep, piece.phase)
        index = index if piece.mixed else np.sort(index)
    elif piece.mixed:
        index = draw.block(piece.block, row_count(columns))
    if (found := row_count(columns) if index is None else len(index)) != piece.rows:
        raise RunError(
            f"A block of {slab.path} gave {piece.rows} rows when the view was made, and {found} now. "
            "A function in a filter must give the same result every time, and on every machine."
        )
    return take(columns, slice(piece.first, piece.last) if index is None else np.sort(index[piece.first : piece.last]))
