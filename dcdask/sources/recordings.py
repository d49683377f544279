"""Recordings in text files: a segment a line, or a time step a line; and lists of such files."""

import itertools
import os
from collections.abc import Collection
from typing import BinaryIO

import numpy as np
import pyarrow as pa

from dcdask.columns import Column
from dcdask.errors import DataError, PipelineError
from dcdask.pipeline.source import Constant, Source
from dcdask.sources import access
from dcdask.sources.cells import is_number
from dcdask.sources.delimited import CsvTable, counts_up
from dcdask.sources.folders import resolved, split_in_name
from dcdask.sources.listed import Listed
from dcdask.sources.sheets import Opening, Record, lines_of, records, text_of, usual_width
from dcdask.sources.table import FORMATS, has_ending, reading

LIST_HEADER = ["path", "label", "rows", "animal"]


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
        return 8 * self.entries * self._steps if name == "signal" else 64 * self.entries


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
        self._steps = source.steps
        self.entries = -(-self.sheet.entries // self._steps)

    def read(self, name: str, start: int, stop: int) -> Column:
        lines = np.minimum(np.arange(start, stop + 1) * self._steps, self.sheet.entries)
        return Column(super().read(name, int(lines[0]), int(lines[-1])).values, lines - lines[0])

    def boundaries(self, names: Collection[str]) -> list[int]:
        return [0, self.entries]


def in_file_list(path: str, source: Source) -> list[Listed] | None:
    """The recordings of a `path,label,rows,animal` list, with or without that header. `rows` is not trusted."""
    if access.is_url(path) or not os.path.isfile(path) or not has_ending(path, (".txt", ".csv", ".tsv")):
        return None
    try:
        with reading(), text_of(path, source.encoding) as text:
            start = text.read(4000).lower()
    except DataError:  # converting the file reports it
        return None
    if not any(map(_names_a_recording, _short_records(start))):
        return None
    try:
        opening = Opening(path, Source(encoding=source.encoding))
        with text_of(path, source.encoding) as text:
            lines = list(records(lines_of(text), opening.delimiter))
        return _listed(list(itertools.dropwhile(lambda line: not _is_a_path(line.cells[0]), lines)), path)
    except DataError as error:
        raise DataError(f"{path}: {error}") from None


def _short_records(start: str) -> list[list[str]]:
    return [line.replace('"', "").split(mark) for line in start.splitlines()[:20] for mark in ",;\t"]


def _names_a_recording(cells: list[str]) -> bool:
    """A segment's own name may end in .csv too, but its line is longer."""
    return len(cells) == len(LIST_HEADER) and _is_a_path(cells[0]) and cells[2].strip().isdecimal()


def _is_a_path(cell: str) -> bool:
    return has_ending(cell.strip(), FORMATS["segments"].endings)


def _listed(lines: list[Record], path: str) -> list[Listed]:
    """A file with a line for each of several labels or animals is listed once, without those columns."""
    found: dict[str, Listed] = {}
    for line in lines:
        if len(line.cells) != len(LIST_HEADER):
            raise DataError(f"line {line.first_line:,} is not `{','.join(LIST_HEADER)}`. Complete or remove it.")
        name, label, _, animal = map(str.strip, line.cells)
        values: dict[str, Constant] = {"list_label": int(label) if label.isdecimal() else label, "list_animal": animal}
        file = resolved(name, os.path.dirname(path))
        if file in found:
            values = {key: value for key, value in values.items() if found[file].values.get(key) == value}
        found[file] = Listed(file, values=values | split_in_name(path), place=f"{path}, line {line.first_line:,}")
    return list(found.values())
