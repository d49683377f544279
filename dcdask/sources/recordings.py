"""Recordings in text files: a segment a line, or a time step a line."""

import itertools
from collections.abc import Collection
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from dcdask.columns import Column
from dcdask.errors import DataError, PipelineError
from dcdask.pipeline.source import Source
from dcdask.sources.cells import is_number
from dcdask.sources.delimited import CsvTable, counts_up
from dcdask.sources.sheets import Opening, Record, usual_width


class SegmentsTable(CsvTable):
    """No header. A line is a name, a label, and the samples of one segment."""

    keys = ("delimiter", "decimal", "encoding", "text", "steps")

    def __init__(self, file: BinaryIO, path: str, source: Source) -> None:
        super().__init__(file, path, source)
        self.names = ["name", "name_prefix", "label", "signal"]

    def _layout(self, opening: Opening) -> tuple[int, list[str]]:
        rows = list(itertools.dropwhile(_is_heading, opening.records))
        if opening.records and not rows:
            raise DataError("none of its first lines is a name, a label and samples. Check `source.format`.")
        width = usual_width(rows) or 3
        spare = bool(rows) and not any(row.cells[-1].strip() for row in rows)  # each line ends in a delimiter
        self._steps = self.source.steps or width - 2 - spare
        return rows[0].first_line - 1 if rows else 0, ["name", "label", *[""] * (self._steps + spare)]

    def _type_of(self, name: str) -> str:
        return super()._type_of(name) if name == "label" else "float64" if name == "signal" else "object"

    def read(self, name: str, start: int, stop: int) -> Column:
        if name == "name_prefix":
            return Column(np.array([text.partition("-")[0] for text in self.read("name", start, stop).values], object))
        if name != "signal":
            return super().read(name, start, stop)
        rows, offsets = stop - start, np.arange(stop - start + 1) * self._steps
        if not rows:
            return Column(np.empty(0), offsets)
        columns = self.sheet.cells(start, stop).columns[2 : 2 + self._steps]
        cells = pa.concat_arrays([chunk for column in columns for chunk in column.chunks])
        values = self.values(cells, "float64", lambda index: (start + index % rows, f"cell {3 + index // rows:,}"))
        if "" in (ends := columns[-1].to_pylist()):  # a spreadsheet fills short lines with empty cells
            line = self.sheet.line_of(start + ends.index(""))
            raise DataError(f"line {line:,} has fewer than {self._steps:,} samples. Complete or remove the line.")
        return Column(values.reshape(self._steps, rows).T.ravel(), offsets)

    def nbytes(self, name: str) -> int:
        return 8 * self.entries * self._steps if name == "signal" else super().nbytes(name)


def _is_heading(record: Record) -> bool:
    """A title, or names for the cells. A line that was cut short is neither, since its label is a number."""
    _, label, *samples = (cell.strip() for cell in [*record.cells, ""])
    samples = list(filter(None, samples))
    if is_number(label):
        return len(samples) > 8 and counts_up([cell.strip() for cell in record.cells])
    return not any(map(is_number, samples)) or (
        label.lower() == "label" and any(counts_up(samples, n) for n in range(3))
    )


class RecordingTable(CsvTable):
    """A header, and a time step a line. An entry is `steps` lines, as a list for each column; the last may be short."""

    keys = (*CsvTable.keys, "steps")

    def __init__(self, file: BinaryIO, path: str, source: Source) -> None:
        if source.steps is None:
            raise PipelineError("source.steps: a recording needs the number of time steps in a row, such as 256.")
        super().__init__(file, path, source)
        if line := self.sheet.gap():
            raise DataError(
                f"line {line:,} is blank. If it is a lost time step, write NaN in each of its cells, or later samples "
                "would shift in time; if not, remove it."
            )
        self._steps = source.steps
        self.entries = -(-self.sheet.entries // self._steps)

    def read(self, name: str, start: int, stop: int) -> Column:
        lines = np.minimum(np.arange(start, stop + 1) * self._steps, self.sheet.entries)
        return Column(super().read(name, int(lines[0]), int(lines[-1])).values, lines - lines[0])

    def boundaries(self, names: Collection[str]) -> list[int]:
        return [0, self.entries]
