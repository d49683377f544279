"""CSV and TSV tables."""

from collections.abc import Callable, Collection
from typing import Any, BinaryIO, ClassVar

import numpy as np

from dcdask.columns import Array, Column
from dcdask.errors import DataError
from dcdask.pipeline.source import Source
from dcdask.sources.cells import BadCellError, is_number
from dcdask.sources.sheets import Opening, Record, Sheet, usual_width
from dcdask.sources.table import Table, plain_name

_TYPED_BY = 1000  # cells


class CsvTable(Table):
    keys: ClassVar[tuple[str, ...]] = ("delimiter", "decimal", "encoding", "header", "text", "rename")

    def __init__(self, file: BinaryIO, path: str, source: Source) -> None:
        super().__init__(file, path, source)
        self.source, opening = source, Opening(self.path, source)
        skip, header = self._layout(opening)
        self.sheet = Sheet(opening, skip, len(header))
        self._places: dict[str, list[int]] = {}
        rename = {plain_name(old): new for old, new in source.rename.items()}
        self._text = set(map(plain_name, source.text))
        for place, name in enumerate(header):
            self._places.setdefault(rename.get(plain_name(name), name), []).append(place)
        self.entries, self.names = self.sheet.entries, self._places
        self._types: dict[str, str] = {}
        if self.entries > 1 and plain_name(next(iter(self._places))) not in self._text:
            self._refuse_totals(self.sheet.last_key.strip())

    def _refuse_totals(self, cell: str) -> None:
        if cell.lower().rstrip(":") in ("total", "totals", "sum", "grand total"):
            raise DataError(
                f"line {self.sheet.line_of(self.entries - 1):,}, the last, starts with '{cell}'. Remove a row of "
                "totals; if this one is data, list the first column in `source.text`."
            )

    def _layout(self, opening: Opening) -> tuple[int, list[str]]:
        """The lines before the first row, and the name of each cell."""
        if self.source.header:
            return 0, self.source.header
        header = _header(opening.records)
        return header.last_line, [cell.strip() or f"Unnamed: {place}" for place, cell in enumerate(header.cells)]

    def _place(self, name: str) -> int:
        if len(places := self._places[name]) > 1:
            raise DataError(f"its columns {places[0] + 1} and {places[1] + 1} are both named '{name}'. Rename one.")
        return places[0]

    def type_of(self, name: str) -> str:
        if name not in self._types:
            self._types[name] = self._type_of(name)
        return self._types[name]

    def _type_of(self, name: str) -> str:
        if plain_name(name) in self._text:
            return "object"
        first = min(_TYPED_BY, next(filter(None, self.sheet.edges), 0))
        cells = self.sheet.cells(0, first).column(self._place(name)).to_pylist() if first else []
        return self.sheet.opening.notation.type_of(cells)

    def read(self, name: str, start: int, stop: int) -> Column:
        if start == stop:
            return Column(np.empty(0, self.type_of(name)))
        cells = self.sheet.cells(start, stop).column(self._place(name))
        return Column(self.values(cells, self.type_of(name), lambda index: (start + index, f"the column '{name}'")))

    def values(self, cells: Any, dtype: str, locate: Callable[[int], tuple[int, str]]) -> Array:
        """`locate` gives the entry of a cell, and names its place in the line."""
        try:
            return self.sheet.opening.notation.values(cells, dtype)
        except BadCellError as bad:
            entry, where = locate(bad.index)
            cause = bad.cause or (
                "whose point or comma may mark decimals or thousands. Set `source.decimal` to the decimal mark."
                if is_number(bad.cell) and dtype != "bool"
                else "among numbers. Correct the cell or leave it blank; list a column of text in `source.text`."
            )
            raise DataError(f"line {self.sheet.line_of(entry):,} has {bad.cell[:40]!r} in {where}, {cause}") from None

    def nbytes(self, name: str) -> int:
        """The columns in use share the text of all cells, some of which is in memory while they are read."""
        own = self.sheet.entries * (64 if self.type_of(name) == "object" else 8)
        return own + self.sheet.nbytes // (4 * len(self._types))

    def boundaries(self, names: Collection[str]) -> list[int]:
        return self.sheet.edges

    def can_seek(self, entry: int) -> bool:
        return False


def _header(found: list[Record]) -> Record:
    """The first record that is as wide as the table and mostly filled. Those above it are a title."""
    if not found:
        raise DataError("it has no header and no rows. Leave the file out.")
    width = usual_width([record for record in found if len(record.cells) > 1] or found)
    used = max(record.filled for record in found if len(record.cells) == width)

    def is_full(record: Record) -> bool:
        return len(record.cells) == width and (2 * record.filled > used or not record.cells[0].strip())

    at = next(at for at, record in enumerate(found) if is_full(record))
    if not _holds_data(found[at]):
        return found[at]
    if at and not _holds_data(found[at - 1]):  # the rows do not fit their header, which reading them reports
        return found[at - 1]
    raise DataError(
        f"line {found[at].first_line:,} holds numbers where the names of columns should be. Add a header, "
        "list the names in `source.header`, or set `source.format: segments` for a recording."
    )


def _holds_data(record: Record) -> bool:
    """Whether most cells are numbers, other than the 0, 1, 2… by which pandas names columns."""
    numbers = [cell.strip() for cell in record.cells if is_number(cell)]
    return 2 * len(numbers) > record.filled and not counts_up(numbers)


def counts_up(cells: list[str], first: int = 0) -> bool:
    return cells == list(map(str, range(first, first + len(cells))))
