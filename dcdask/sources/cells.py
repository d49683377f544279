"""From the cells of a text table to numbers."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from dcdask.columns import Array

_BLANKS = ["", "na", "n/a", "nan", "-nan", "null", "none", "<na>", "#n/a", "#na"]
_MINUS = "\N{MINUS SIGN}"
_SPACE = "[ '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
_PLAIN = r"(?i)^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_DIGITS = rf"\d+([.,]\d*)?|[.,]\d+|\d{{1,3}}(?P<gap>[.,]|{_SPACE})\d{{3}}((?P=gap)\d{{3}})*((?!(?P=gap))[.,]\d*)?"
_LIKE_A_NUMBER = re.compile(rf"[-+{_MINUS}]?(({_DIGITS})(e[-+]?\d+)?|inf|infinity)", re.I | re.A)
_EITHER = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"  # a fraction, or thousands
_FRACTION = re.compile(rf"(?!{_EITHER}$)[-+]?\d*(?:([.,])|(?:\.\d{3})+(,)|(?:,\d{3})+(\.))\d+(?:[eE][-+]?\d+)?")


def is_number(cell: str) -> bool:
    return bool(_LIKE_A_NUMBER.fullmatch(cell.strip()))


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that most of the cells which can be read in only one way have."""
    marks = [match[match.lastindex or 0] for cell in cells if (match := _FRACTION.fullmatch(cell.strip()))]
    return max(".,", key=marks.count) if marks else None


class BadCellError(Exception):
    def __init__(self, index: int, cell: str, cause: str = "") -> None:
        self.index, self.cell, self.cause = index, cell, cause


def _unrounded(values: Array, cells: Any) -> Array:
    """Refuses whole numbers, such as keys, that lost digits because a blank cell made floats of their column."""
    large = np.flatnonzero(np.abs(values) >= 2**53) if values.dtype.kind == "f" else ()
    if len(large) and pc.all(pc.match_substring_regex(cells, r"^[-+]?\d{1,20}$")).as_py():
        for index in large:
            if int(cell := cells[index].as_py()) != int(values[index]):
                advice = "Fill the column's blank cells, or list it in `source.text`."
                raise BadCellError(int(index), cell, f"which would lose digits as a float. {advice}")
    return values


@dataclass(frozen=True)
class Notation:
    """How a file writes numbers. Without `decimal`, or unless it `is_given`, 1,234 is not taken for thousands."""

    decimal: str | None
    is_given: bool

    def type_of(self, cells: list[str]) -> str:
        """A column's type, by most of its first cells."""
        filled = [cell for cell in (each.strip().lower() for each in cells) if cell not in _BLANKS]
        if filled and set(filled) <= {"true", "false"}:
            return "bool"
        if 2 * sum(map(is_number, filled)) < len(filled):
            return "object"
        whole = len(filled) == len(cells) and all(cell.lstrip("+-").isdecimal() for cell in filled)
        return "int64" if whole else "float64"

    def values(self, cells: Any, dtype: str) -> Array:
        """Integers and booleans widen to floats where a cell needs it. A blank cell is NaN."""
        if dtype == "object":
            return pc.utf8_trim_whitespace(cells).to_numpy(zero_copy_only=False)
        if self.decimal == "." or dtype != "float64":
            try:
                return _unrounded(pc.cast(cells, dtype).to_numpy(zero_copy_only=False), cells)
            except pa.ArrowInvalid:
                pass
        plain = self._plain(cells, dtype == "bool")
        if (bad := pc.index(pc.match_substring_regex(plain, _PLAIN), False).as_py()) >= 0:
            raise BadCellError(bad, cells[bad].as_py())
        for whole in () if plain.null_count or dtype == "float64" else (dtype, "uint64"):
            try:
                return pc.cast(pc.utf8_ltrim(plain, "+"), whole).to_numpy(zero_copy_only=False)
            except pa.ArrowInvalid:
                pass
        return _unrounded(np.asarray(pc.cast(plain, "float64").to_numpy(zero_copy_only=False)), plain)

    def _plain(self, cells: Any, truths: bool) -> Any:
        """The cells as Python writes numbers; null where blank, and no number where they cannot be read."""
        cells = pc.utf8_lower(pc.utf8_trim_whitespace(pc.replace_substring(cells, _MINUS, "-")))
        cells = pc.if_else(pc.is_in(cells, pa.array(_BLANKS)), None, cells)
        if truths:
            return pc.replace_substring_regex(pc.replace_substring_regex(cells, "^true$", "1"), "^false$", "0")
        mark, other = (",", r"\.") if self.decimal == "," else (r"\.", ",")
        grouped = rf"^[-+]?[1-9]\d{{0,2}}(({other}|{_SPACE})\d{{3}})+({mark}\d*)?$"
        if pc.any(is_grouped := pc.match_substring_regex(cells, grouped)).as_py():
            if not self.is_given:
                is_grouped = pc.and_not(is_grouped, pc.match_substring_regex(cells, f"^{_EITHER}$"))
            cells = pc.if_else(is_grouped, pc.replace_substring_regex(cells, f"{other}|{_SPACE}", ""), cells)
        if self.decimal is None:
            return pc.if_else(pc.match_substring_regex(cells, f"^{_EITHER}$"), "?", cells)
        return pc.replace_substring(pc.replace_substring(cells, ".", "?"), ",", ".") if self.decimal == "," else cells
