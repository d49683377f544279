"""A delimited text file as rows of cells, read in pieces. A fault is found with its line."""

import bisect
import bz2
import contextlib
import csv
import gzip
import io
import itertools
import lzma
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from dcdask.errors import DataError
from dcdask.pipeline.source import Source
from dcdask.sources import access
from dcdask.sources.cells import Notation, decimal_mark

LINE_CHARACTERS = 4_000_000
COLUMNS = 200_000
PIECE_CHARACTERS = 8_000_000
HELD_BYTES = 128_000_000  # a file whose cells fit in this is parsed only once
_SAMPLE_LINES, _SAMPLE_CHARACTERS = 200, 200_000


def _unzipped(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX/")]
    if len(names) != 1:
        raise DataError(f"it holds {len(names)} files, not one table. Unpack it, and convert those.")
    return archive.open(names[0])


_UNPACK: dict[str, Callable[[Any], Any]] = {"gz": gzip.open, "bz2": bz2.open, "xz": lzma.open, "zip": _unzipped}


@dataclass(frozen=True)
class Record:
    first_line: int
    last_line: int
    cells: list[str]

    @property
    def filled(self) -> int:
        return sum(bool(cell.strip()) for cell in self.cells)


def records(lines: Iterable[str], delimiter: str, first: int = 1) -> Iterator[Record]:
    """Those that are not blank. `first` is the number of the first line."""
    reader, done = csv.reader(lines, delimiter=delimiter, strict=True), 0
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield Record(first + done, first + reader.line_num - 1, cells)
            done = reader.line_num
    except csv.Error as error:
        raise DataError(f"line {first + done:,} cannot be split into cells ({error}). Check its quotes.") from None


@contextlib.contextmanager
def text_of(path: str, encoding: str) -> Iterator[IO[str]]:
    with access.open_file(path) as file:
        unpack = _UNPACK.get(access.redacted(path).lower().rpartition(".")[2], lambda file: file)
        try:
            yield io.TextIOWrapper(unpack(file), "utf-8-sig" if encoding == "utf-8" else encoding)
        except UnicodeError:
            raise DataError(f"it is not {encoding} text. Save it so, or set `source.encoding`.") from None


def lines_of(text: IO[str]) -> Iterator[str]:
    while line := text.readline(LINE_CHARACTERS + 1):
        if len(line) > LINE_CHARACTERS:
            raise DataError(f"it has a line of over {LINE_CHARACTERS:,} characters. Check that it is a text table.")
        yield line


class Opening:
    """The first records of a file, which show its delimiter and its notation."""

    def __init__(self, path: str, source: Source) -> None:
        self.path, self.encoding = path, source.encoding
        lines, size = [], 0
        with text_of(path, source.encoding) as text:
            for line in lines_of(text):
                lines.append(line if line.strip() else "")
                size += len(lines[-1])
                if size > _SAMPLE_CHARACTERS or (size and len(lines) % _SAMPLE_LINES == 0):
                    break
        if any("\0" in line for line in lines):
            raise DataError(f"it is not {source.encoding} text. Save it so, or set `source.encoding`.")
        if declared := re.fullmatch(r"sep=([\t -~])\s*", lines[0] if lines else ""):  # Excel's first line
            lines[0] = ""
        choices = source.delimiter or (declared[1] if declared else "\t;|,")
        tried = {delimiter: _tentative(lines, delimiter) for delimiter in choices}
        scores = {delimiter: _agreement(found) for delimiter, found in tried.items()}
        self.delimiter = max(scores, key=scores.__getitem__) if any(scores.values()) else choices[-1]
        self.records = tried[self.delimiter]
        mark = source.decimal or decimal_mark(cell for record in self.records for cell in record.cells[:200])
        self.notation = Notation(mark or (None if self.delimiter == ";" else "."), bool(source.decimal))


def _tentative(lines: Sequence[str], delimiter: str) -> list[Record]:
    """The records up to the first fault, which may be the end of the sample, or the wrong delimiter."""
    found: list[Record] = []
    with contextlib.suppress(DataError):
        for record in records(lines, delimiter):
            found.append(record)
    return found


def usual_width(found: Sequence[Record]) -> int:
    """The commonest number of cells; of equally common ones, the largest."""
    counts = Counter(len(record.cells) for record in found)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _agreement(found: Sequence[Record]) -> int:
    """How many records a delimiter cuts into the same number of cells; none if it is a rare guest."""
    split = [record for record in found if len(record.cells) > 1]
    width = usual_width(split)
    return sum(len(record.cells) == width for record in split) if 4 * len(split) >= len(found) else 0


class Sheet:
    """The records of `width` cells after the first `skip` lines. They are counted when it is opened."""

    def __init__(self, opening: Opening, skip: int, width: int) -> None:
        if width > COLUMNS:
            raise DataError(f"it has {width:,} columns, and the limit is {COLUMNS:,}. Save it as HDF5 or .npy.")
        self.opening, self.skip, self.width = opening, skip, width
        self.edges, self.nbytes = [0], 0
        self.last_key = ""  # the first cell of the last row
        self._held: dict[int, Any] = {}
        self._last_line = skip  # that is not blank
        for number, (first, text) in enumerate(self._texts()):
            if filled := text.rstrip(f" \t\n{opening.delimiter}"):
                self._last_line = first + filled.count("\n")
            piece = self._parsed(first, text)
            self.edges.append(self.edges[-1] + piece.num_rows)
            self.nbytes += piece.get_total_buffer_size()
            self.last_key = piece[0][-1].as_py() if piece.num_rows else self.last_key
            if self.nbytes <= HELD_BYTES or not number:
                self._held[number] = piece
        self.entries = self.edges[-1]
        self._stream: Iterator[tuple[int, Any]] = iter(())
        self._next = len(self.edges)  # the piece that the stream gives next

    def cells(self, start: int, stop: int) -> Any:
        """An Arrow table of text. It is quickest to go through the file in order."""
        first, last = bisect.bisect_right(self.edges, start) - 1, bisect.bisect_left(self.edges, stop)
        if self.nbytes > HELD_BYTES:
            self._held = {number: piece for number, piece in self._held.items() if number >= first or not number}
        pieces = [self._piece(number) for number in range(first, last)]
        return pa.concat_tables(pieces).slice(start - self.edges[first], stop - start)

    def line_of(self, entry: int) -> int:
        number = bisect.bisect_right(self.edges, entry) - 1
        found = self._records(*next(itertools.islice(self._texts(), number, None)))
        return next(itertools.islice(found, entry - self.edges[number], None)).first_line

    def gap(self) -> int | None:
        """A blank line between two rows, unless the whole file is double-spaced."""
        if self._last_line == self.skip + self.entries:
            return None
        rows, lines = itertools.chain.from_iterable(itertools.starmap(self._records, self._texts())), dict[int, int]()
        for above, below in itertools.pairwise(rows):
            lines.setdefault(below.first_line - above.last_line, below.first_line - 1)
        is_even = lines.keys() <= {1} or lines.keys() == {self.line_of(0) - self.skip}
        return None if is_even else lines[max(lines)]

    def _piece(self, number: int) -> Any:
        if number not in self._held:
            if number < self._next:
                self._stream = enumerate(self._texts())
            first, text = next(text for at, text in self._stream if at == number)
            self._held[number], self._next = self._parsed(first, text), number + 1
        return self._held[number]

    def _texts(self) -> Iterator[tuple[int, str]]:
        """Runs of whole records, each with the number of its first line."""
        with text_of(self.opening.path, self.opening.encoding) as file:
            lines, first = lines_of(file), self.skip + 1
            for _ in itertools.islice(lines, self.skip):
                pass
            while text := file.read(PIECE_CHARACTERS):
                text += next(lines, "")
                if text.count('"') % 2:  # a quoted cell may go on in the next line
                    text = self._completed(first, text, lines)
                yield first, text
                first += text.count("\n")

    def _completed(self, first: int, text: str, lines: Iterator[str]) -> str:
        taken, end = [text], first + text.count("\n") - 1

        def further() -> Iterator[str]:
            for line in lines:
                taken.append(line)
                yield line

        found = records(itertools.chain(io.StringIO(text), further()), self.opening.delimiter, first)
        any(record.last_line >= end for record in found)
        return "".join(taken)

    def _records(self, first: int, text: str) -> Iterator[Record]:
        return records(io.StringIO(text), self.opening.delimiter, first)

    def _parsed(self, first: int, text: str) -> Any:
        names, delimiter, data = list(map(str, range(self.width))), self.opening.delimiter, text.encode()
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(data),
                pyarrow.csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
                pyarrow.csv.ParseOptions(
                    delimiter=delimiter,
                    newlines_in_values=True,
                    invalid_row_handler=lambda row: "error" if row.text.replace(delimiter, "").strip() else "skip",
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
            )
        except pa.ArrowInvalid:
            for record in self._records(first, text):
                if len(record.cells) != self.width:
                    raise DataError(
                        f"line {record.first_line:,} has {len(record.cells):,} cell(s), where {self.width:,} are "
                        "expected. Complete or remove the line; if the delimiter is not "
                        f"{delimiter!r}, set `source.delimiter`."
                    ) from None
            raise
        return _without_blank_rows(table)


def _without_blank_rows(table: Any) -> Any:
    blank = True
    for column in table.itercolumns():
        blank = pc.and_(blank, pc.equal(pc.utf8_trim_whitespace(column), ""))
        if not pc.any(blank).as_py():
            return table
    return table.filter(pc.invert(blank))
