"""Lists of recordings with a `path,label,rows,animal` line for each."""

import os
import re

from dcdask.errors import DataError
from dcdask.pipeline.source import Constant, Source
from dcdask.sources import access
from dcdask.sources.cells import is_number
from dcdask.sources.folders import resolved, split_in_name
from dcdask.sources.listed import Listed
from dcdask.sources.sheets import Opening, Record, lines_of, records, text_of
from dcdask.sources.table import FORMATS, has_ending, naming, reading

HEADER = ["path", "label", "rows", "animal"]


def find(path: str, source: Source) -> list[Listed] | None:
    """The header may be left out, or give another order. `rows` is never trusted."""
    if access.is_url(path) or not os.path.isfile(path) or not has_ending(path, (".txt", ".csv", ".tsv")):
        return None
    try:
        with reading(), text_of(path, source.encoding) as text:
            start = text.read(4000).replace('"', "").splitlines()[:20]
    except DataError:  # converting the file reports it
        return None
    if not any(_opens_a_list(line.rstrip(mark).split(mark)) for line in start for mark in ",;\t"):
        return None
    with naming(path):
        delimiter = Opening(path, Source(encoding=source.encoding)).delimiter
        with reading(), text_of(path, source.encoding) as text:
            return _listed(list(records(lines_of(text), delimiter)), path)


def _names(cells: list[str]) -> list[str] | None:
    names = [cell.strip().lower() for cell in cells]
    return names if {"path", "label"} <= set(names) else None


def _opens_a_list(cells: list[str]) -> bool:
    """A segment's own name may end in .csv too, but its line is longer."""
    return bool(_names(cells)) or (len(cells) == len(HEADER) and _is_a_path(cells[0]) and is_number(cells[2]))


def _is_a_path(cell: str) -> bool:
    return has_ending(cell.strip(), FORMATS["segments"].endings)


def _label(cell: str) -> int | str:
    """A whole number, also as 1.0 or as NumPy's 1.000e+00; or a name."""
    is_plain = re.fullmatch(r"-?[0-9]{1,9}(\.[0-9]*)?([eE]\+?0?[0-9])?", cell)
    return int(float(cell)) if is_plain and float(cell).is_integer() else cell


def _listed(lines: list[Record], path: str) -> list[Listed]:
    """A file with a line for each of several labels or animals is listed once, without those columns."""
    first = next((at for at, line in enumerate(lines) if _names(line.cells) or _is_a_path(line.cells[0])), None)
    if first is None:
        raise DataError(f"it starts as a list of files, but its lines are not `{','.join(HEADER)}`. Correct them.")
    names, found = _names(lines[first].cells), dict[str, Listed]()
    for line in lines[first + bool(names) :]:
        cells = dict(zip(names or HEADER, map(str.strip, line.cells), strict=False))
        if len(line.cells) < len(names or HEADER) or not _is_a_path(cells["path"]):
            raise DataError(f"line {line.first_line:,} is not `{','.join(names or HEADER)}`. Complete or remove it.")
        label = cells["label"]
        values: dict[str, Constant] = {"list_animal": cells.get("animal", "")}
        if label:
            values["list_label"] = _label(label)
        file = resolved(cells["path"], os.path.dirname(path))
        if file in found:
            values = {key: value for key, value in values.items() if found[file].values.get(key) == value}
        found[file] = Listed(file, values=values | split_in_name(path), place=f"{path}, line {line.first_line:,}")
    if not found:
        raise DataError("it lists no file. Add a line for each.")
    return list(found.values())
