"""What each of a file's columns is likely to be for, from its name and its first values."""

import contextlib
import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dcdask.columns import Column
from dcdask.errors import DataError
from dcdask.expressions import Program, quoted
from dcdask.pipeline.model import PROVENANCE
from dcdask.sources.rows import RowSource
from dcdask.starting.inspecting import names_in

MOST_SCALARS, MOST_LISTS, MOST_INPUTS = 1000, 40, 8
_SAMPLE_ENTRIES, _SAMPLE_BYTES = 10_000, 30_000_000
_SENTINELS = (-99, -999, -1000, -9999, -99999)

_FLAG = re.compile(r"(?:\w+_)?is[A-Z_]\w*|label_\w+")
_LABEL = re.compile(r"labels?|class(es)?(_?name)?|category|y|targets?|truth|(fine|truth)_label|\w*hadronflavou?r", re.I)
_ANSWER = re.compile(r"masks?|boxes|box_\w+", re.I)  # of an image
_EVENT = re.compile(r"(event|evt)_?(no|id|number|num)?", re.I)
_IDENTITY = re.compile(
    rf"{_EVENT.pattern}|run(_?(no|number))?|lumi\w*|(\w+_)?(id|no)|index|tag|name|Unnamed: \d+", re.I
)
# Known only in simulation, or no property of a row. As inputs, these would hand a model the answer.
_NO_FEATURE = re.compile(
    r"(^|[_.])([Gg]en|GEN|LHE|[Mm]c|MC|aux)([A-Z_.]|$)|^(Particle|HLT|L1|Flag|Pileup|HTXS)[_.]|Idx\w*$|\.f[A-Z]|"
    r"(?i:label|flavou?r|truth|target|(?<!puppi)weight|^file_|^box|^marker|^timestamps?$|^attributes$)"
)


@dataclass
class Guess:
    """The sections of a pipeline, and the columns that are in none."""

    inputs: dict[str, dict[str, Any]] = field(default_factory=dict)
    labels: dict[str, Any] = field(default_factory=dict)
    targets: dict[str, str] = field(default_factory=dict)
    metadata: list[str] = field(default_factory=list)
    key: str | None = None  # tells events apart, and has many values
    rows: int = 0
    withheld: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)


class Guesser:
    def __init__(self, origin: RowSource, is_alone: bool) -> None:
        table, self.collection = origin.table, origin.source.rows
        self.names = [name for name in names_in(origin) if name not in PROVENANCE and "`" not in name]
        step = len(table.names) // 50 + 1  # asking for each of a thousand sizes takes seconds
        size = step * sum(map(table.nbytes, list(table.names)[::step])) / max(table.entries, 1)
        entries = min(table.entries, _SAMPLE_ENTRIES, int(_SAMPLE_BYTES / max(size, 1)) + 1)
        self.is_whole = is_alone and entries == table.entries
        self._sample = origin.rows(origin.entries(Program([]), 0, entries))
        self._types = origin.rows(origin.entries(Program([]), 0, 0))
        self.values = functools.cache(self._values)

    def _values(self, name: str, types_only: bool = False) -> Column | None:
        with contextlib.suppress(DataError):
            return (self._types if types_only else self._sample)[name]
        return None

    def guess(self) -> Guess:
        guess = Guess(rows=self._sample.rows)
        taken = self._truth(guess)
        features = []
        for name in (name for name in self.names if name not in taken):
            if _NO_FEATURE.search(name) or self._is_label(name) or self._is_flag(name):
                guess.withheld.append(name)
            elif not (self._is_own(name) or _IDENTITY.fullmatch(name)) or (column := self.values(name, True)) is None:
                guess.unused.append(name)
            elif column.is_scalar and (column.is_text or _IDENTITY.fullmatch(name)):
                (guess.metadata if self.values(name) is not None and len(guess.metadata) < 10 else guess.unused).append(
                    name
                )
            elif column.is_text or not self._is_own(name):
                guess.unused.append(name)
            else:
                features.append(name)
        self._inputs(guess, features or [name for name in guess.metadata if not self._sample[name].is_text])
        events = [name for name in guess.metadata if _EVENT.fullmatch(name)]
        guess.key = next((name for name in events if len(set(self._sample[name].values)) >= 200), None)
        return guess

    def _is_own(self, name: str) -> bool:
        """Whether it describes the row itself, not the entry that the row is an element of."""
        return not self.collection or name.startswith((f"{self.collection}_", f"{self.collection}."))

    def _is_flag(self, name: str) -> bool:
        if not (_FLAG.fullmatch(name) and self._is_own(name)):
            return False
        column = self.values(name)
        return bool(
            column is not None and column.is_scalar and not column.is_text and np.isin(column.values, (0, 1)).all()
        )

    def _truth(self, guess: Guess) -> set[str]:
        answers = filter(_ANSWER.fullmatch, self.names) if "image" in self.names else ()  # elsewhere masks mark padding
        guess.targets = {name: _bare(name) for name in answers if self._numbers(name) is not None}
        tolerant = {} if self.is_whole else {"unmatched": "drop"}
        for name in filter(self._is_label, self.names):
            if not self._is_own(name) or (column := self.values(name)) is None:
                continue
            if column.is_scalar and (labels := _classes_in(name, column)):
                guess.labels = labels | tolerant
                return {name, *guess.targets}
            if not column.is_text and _LABEL.fullmatch(name.rpartition("_")[2]):
                guess.targets["truth" if name == "label" else name] = _bare(name)
                return {name, *guess.targets}
        flags = list(filter(self._is_flag, self.names))
        flags = [name for name in flags if name.startswith("label_")] or flags
        if len(flags) > 1 and (held := sum(self._sample[name].values.astype(int) for name in flags)).any():  # type: ignore[union-attr]
            guess.labels = {"classes": flags} | (tolerant if np.all(held) else {"unmatched": "drop"})
            guess.labels |= {"overlap": "first"} if np.max(held) > 1 or not self.is_whole else {}
            return {*flags, *guess.targets}
        return set(guess.targets)

    def _is_label(self, name: str) -> bool:
        return bool(_LABEL.fullmatch(name)) and not (name == "y" and "z" in self.names)

    def _numbers(self, name: str) -> Column | None:
        column = self.values(name)
        if column is None or column.is_text:
            return None
        wide = column.values.dtype == np.float64
        return None if wide and (np.abs(column.values[np.isfinite(column.values)]) > 1e38).any() else column

    def _inputs(self, guess: Guess, features: Sequence[str]) -> None:
        groups: dict[tuple[str, object], list[str]] = defaultdict(list)
        for name in features:
            kind = self._types[name]
            prefix = "features" if kind.is_scalar else _prefix(name) if kind.values.ndim == 1 else name
            held = sum(len(names) for key, names in groups.items() if key[0] == prefix)
            is_full = held >= (MOST_SCALARS if kind.is_scalar else MOST_LISTS) if held else len(groups) >= MOST_INPUTS
            if is_full or (column := self._numbers(name)) is None:
                guess.unused.append(name)
            elif column.values.ndim > 1:
                groups[prefix, None].append(name)
            else:
                groups[prefix, None if column.offsets is None else column.offsets.tobytes()].append(name)
        for (prefix, _), names in groups.items():
            key = re.sub(r"\W+", "_", prefix or (names[0] if len(names) == 1 else "")).strip("_") or "series"
            while key in {*guess.inputs, *guess.targets, "label", "weight"} or key.endswith(("_mask", "_offsets")):
                key += "_in"
            guess.inputs[key] = _input(names, [self._sample[name] for name in names])


def _prefix(name: str) -> str:
    """Empty for a name of one word, such as a recording's channel."""
    first, *rest = re.split(r"[_.]", name.lstrip("_."))
    return first if rest else ""


def _bare(name: str) -> str:
    return name if name.isidentifier() and name != "class" else quoted(name)


def _classes_in(name: str, column: Column) -> dict[str, Any]:
    """Numbers that do not count up from 0 become classes by value. Nothing for what looks like a measurement."""
    if column.is_text:
        names = set(column.values)
        return (
            {"column": name} | ({"unmatched": "drop"} if "" in names else {}) if 0 < len(names - {""}) <= 1000 else {}
        )
    found = np.unique(column.values[np.isfinite(column.values)].astype(np.float64))
    gaps = {} if np.isfinite(column.values).all() else {"unmatched": "drop"}
    if not len(found) or (found != np.floor(found)).any():
        return {}
    if name.lower().endswith(("flavour", "flavor")):
        named = {"b": 5, "c": 4, "light": 0}
        other = {} if np.isin(found, list(named.values())).all() else {"unmatched": "drop"}
        return {"classes": {key: f"{_bare(name)} == {value}" for key, value in named.items()}} | gaps | other
    if found[0] >= 0 and found[-1] < 1000:
        return {"column": name} | gaps
    return (
        {"classes": {f"{each:.0f}": f"{_bare(name)} == {each:.0f}" for each in found}} | gaps
        if len(found) <= 50
        else {}
    )


def _input(names: list[str], columns: list[Column]) -> dict[str, Any]:
    spec: dict[str, Any] = {"columns": names}
    if (offsets := columns[0].offsets) is not None and columns[0].values.ndim == 1 and len(offsets) > 1:
        spec["length"] = max(int(np.percentile(np.diff(offsets), 99, method="higher")), 1)
    lows = {float(column.values.min(initial=0)) for column in columns if (column.values < 0).sum() > 1}
    return spec | ({"missing": found} if (found := [value for value in _SENTINELS if value in lows]) else {})
