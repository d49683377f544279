"""`source.files`: time, selection, a cap and a hold-out for whole files, from their paths alone."""

import contextlib
import datetime
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

from dcdask.columns import Column
from dcdask.errors import DataError, PipelineError, suggest
from dcdask.expressions import Program, Scope, quoted
from dcdask.hashing import text_word
from dcdask.pipeline.source import Cap, FileChoice, HoldOut, Source, Timeline
from dcdask.sources import access
from dcdask.sources.listed import Listed
from dcdask.sources.packs import is_packed
from dcdask.sources.paths import column_of, own_values, side_by_side
from dcdask.sources.table import content_digest, naming

# Year first, then month, day, and any of hour, minute and second: with separators, or with two digits each.
_TIME = re.compile(r"(\d{4})" + r"(\D\d\d?|\d\d)" * 2 + r"(\D\d\d?|\d\d)?" * 3)


class NoneChosenError(DataError):
    """No file passes `source.files.select`."""


def chosen(
    listed: Sequence[Listed],
    source: Source,
    kept: Sequence[Listed] = (),
    earlier: Iterable[Listed] = (),
    before: FileChoice | None = None,
) -> tuple[list[Listed], list[Listed]]:
    """Those of `listed` that are chosen, and all of `kept`, with the columns that the choice gives them.

    `before` is what chose the `earlier` files. While it holds, they keep their place under the cap and their split,
    so that adding files moves none.
    """
    if source.files is None:
        return list(listed), list(kept)
    files, fixed = [*listed, *kept], set(kept)
    choice = _Choice(source, source.files, earlier if before == source.files else ())
    if timeline := source.files.timeline:
        files = choice.timed(files, timeline, fixed if before and before.timeline == timeline else set())
    for text in source.files.select:
        passed = choice.scope(files, [text]).test(text)
        files = [file for file, passes in zip(files, passed, strict=True) if passes or file in fixed]
        if not files:
            raise NoneChosenError(f'None of the files passes "{text}". Check `source.files.select`.')
    if source.files.cap:
        files = choice.capped(files, source.files.cap, fixed)
    if source.files.hold_out:
        files = choice.held_out(files, source.files.hold_out)
    return [file for file in files if file not in fixed], [file for file in files if file in fixed]


class _Choice:
    def __init__(self, source: Source, settings: FileChoice, earlier: Iterable[Listed]) -> None:
        self.source, self.seed = source, settings.seed
        self.earlier = {file.name: file.values.get("file_split") for file in earlier}

    def scope(self, files: Sequence[Listed], texts: Sequence[str]) -> Scope:
        """A row for each file."""
        lines = []
        for file in files:
            with naming(file.name):
                lines.append(own_values(self.source, file))
        columns = side_by_side(lines)

        def fetch(name: str) -> Column:
            if name not in columns:
                raise PipelineError(
                    f"source.files: the paths give no '{name}'. {suggest(name, columns)} "
                    "Only values from `path_pattern`, `timeline` and the list of files are known before reading."
                )
            return column_of(columns[name])

        return Scope(Program(texts), len(files), fetch)

    def keys(self, files: Sequence[Listed], texts: Sequence[str]) -> list[tuple[Any, ...]]:
        if not texts:
            return [()] * len(files)
        scope = self.scope(files, texts)
        return list(zip(*(scope.scalar(text).tolist() for text in texts), strict=True))

    def groups(self, files: Sequence[Listed], texts: Sequence[str]) -> dict[tuple[Any, ...], list[Listed]]:
        groups = defaultdict(list)
        for file, key in zip(files, self.keys(files, texts), strict=True):
            groups[key].append(file)
        return groups

    def lot(self, purpose: str, key: object) -> tuple[int, str]:
        """A file draws by its own name, which stays when its folder is moved."""
        name = key.name.rpartition("/")[2] if isinstance(key, Listed) else key
        return text_word(f"{purpose} {self.seed} {name}"), str(key)

    def timed(self, files: Sequence[Listed], timeline: Timeline, timed: set[Listed]) -> list[Listed]:
        """In time order for each value of the first of `within`.

        Files that were `timed` before recall their start and end, which may be those of files that were not chosen.
        """
        texts = self.keys(files, [quoted(timeline.time)])
        times = {file: _time(str(text), file) for file, (text,) in zip(files, texts, strict=True)}
        placed = []
        for key, group in self.groups(files, timeline.within).items():
            owner = str(key[0]) if key else ""
            span = [times[file] for file in group]
            for file in timed.intersection(group):
                shifts = -float(file.values.get("hours", 0)), float(file.values.get("hours_left", 0))
                span += [times[file] + datetime.timedelta(hours=shift) for shift in shifts]
            start, end = timeline.starts.get(owner, min(span)), timeline.ends.get(owner, max(span))
            for file in group:
                time = times[file]
                values = {
                    "hours": (time - start).total_seconds() / 3600,
                    "hours_left": (end - time).total_seconds() / 3600,
                    "day": (time.date() - start.date()).days,
                    "days_left": (end.date() - time.date()).days,
                }
                placed.append((key[:1], time, file.with_values(values)))
        return [file for *_, file in sorted(placed)]

    def capped(self, files: Sequence[Listed], cap: Cap, fixed: set[Listed]) -> list[Listed]:
        def rank(file: Listed) -> tuple[bool, bool, tuple[int, str]]:
            return file not in fixed, file.name not in self.earlier, self.lot("cap", file)

        taken = {file for group in self.groups(files, cap.per).values() for file in sorted(group, key=rank)[: cap.most]}
        return [file for file in files if file in taken or file in fixed]

    def held_out(self, files: Sequence[Listed], hold_out: HoldOut) -> list[Listed]:
        """With `file_split`. Where folders or lists are named for the splits, nothing is drawn."""
        named = [None if file.values.get("drawn") else file.values.get("file_split") for file in files]
        if "val" in named or "test" in named:
            splits = [name or self.earlier.get(file.name) or "train" for name, file in zip(named, files, strict=True)]
            if "train" in splits:
                return [file.with_values({"file_split": split}) for file, split in zip(files, splits, strict=True)]
        units = dict(zip(files, self.keys(files, [hold_out.by]) if hold_out.by else self.originals(files), strict=True))
        split_of = {units[file]: split for file in files if (split := self.earlier.get(file.name))}
        for _, group in sorted(self.groups(files, hold_out.per).items()):
            own = {units[file] for file in group}
            lacking = math.ceil(Fraction(str(hold_out.share)) * len(own))
            lacking -= sum(split_of.get(unit, "train") != "train" for unit in own)
            for place, unit in enumerate(sorted(own - split_of.keys(), key=lambda unit: self.lot("hold out", unit))):
                split_of[unit] = "test" if place < lacking else "train"
        return [file.with_values({"file_split": split_of[units[file]], "drawn": True}) for file in files]

    def originals(self, files: Sequence[Listed]) -> list[Listed]:
        """For each file, the first with its content. Only packs may hold copies, and those must share a split."""
        by_size, original = defaultdict(list), {}
        for file in files if is_packed(self.source) and any(each.name not in self.earlier for each in files) else ():
            with contextlib.suppress(OSError):  # the task that reads it reports the cause
                by_size[access.stamp(file)[0]].append(file)
        for alike in by_size.values():
            if len(alike) > 1 and any(file.name not in self.earlier for file in alike):
                first: dict[str, Listed] = {}
                for file in sorted(alike):
                    with contextlib.suppress(OSError):
                        original[file] = first.setdefault(content_digest(file), file)
        return [original.get(file, file) for file in files]


def _time(text: str, file: Listed) -> datetime.datetime:
    try:
        if match := _TIME.fullmatch(text):
            numbers = [int(re.sub(r"\D", "", field)) for field in match.groups() if field]
            return datetime.datetime(*numbers)  # type: ignore[arg-type]
    except ValueError:
        pass
    raise DataError(
        f"{file.name}: '{text}' is not a time with the year first, such as 2016-04-07T04-59-42. "
        "Check `source.path_pattern` and `source.files.timeline.time`."
    )
