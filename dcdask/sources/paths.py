"""Columns whose values come from a file's path: `source.path_pattern`, `samples`, and the list of files."""

import fnmatch
import re

import numpy as np

from dcdask.columns import Column
from dcdask.errors import DataError
from dcdask.pipeline import Pipeline
from dcdask.pipeline.source import Constant, Source
from dcdask.sources.listed import BadMembersError, Listed

PathValues = dict[str, Constant | list[Constant]]  # a list has a value for each member of a pack


def path_values(pipeline: Pipeline, path: Listed) -> PathValues:
    if not path.members:
        return dict(_of_file(pipeline, path))
    lines, causes = [], {}
    for member in path.members:
        try:
            lines.append(_of_file(pipeline, member))
        except DataError as error:
            causes[member.name] = f"{member.name}: {error}"
    if causes:
        raise BadMembersError(causes)
    return dict(side_by_side(lines))


def side_by_side(lines: list[dict[str, Constant]]) -> dict[str, list[Constant]]:
    """The values of several files, by name. Those that lack one get an empty string, or -1 for a number."""
    examples = {name: value for line in lines for name, value in line.items()}
    blanks: dict[str, Constant] = {name: "" if isinstance(value, str) else -1 for name, value in examples.items()}
    return {name: [line.get(name, blank) for line in lines] for name, blank in blanks.items()}


def own_values(source: Source, path: Listed) -> dict[str, Constant]:
    """The values of a file that need no `samples`."""
    values: dict[str, Constant] = {**path.values, "source_file": path.name}
    if pattern := source.path_pattern:
        match = re.search(pattern, path.name)
        if match is None:
            raise DataError(f"its path does not match source.path_pattern, {pattern}. Correct the pattern.")
        values |= match.groupdict("")
    return values


def samples_of(pipeline: Pipeline, path: str) -> list[str]:
    return [name for name, keys in pipeline.samples.items() if _matches(path, keys["match"])]


def _of_file(pipeline: Pipeline, path: Listed) -> dict[str, Constant]:
    values = own_values(pipeline.source, path)
    if pipeline.samples:
        names = samples_of(pipeline, path.name)
        if not names:
            raise DataError("its path matches none of `samples`. Add a sample, or widen a `match`.")
        if len(names) > 1:
            raise DataError(f"its path matches the samples {' and '.join(names)}. Narrow their `match`.")
        keys = pipeline.samples[names[0]]
        values |= {"sample": names[0]} | {k: v for k, v in keys.items() if k != "match" and not isinstance(v, list)}
    return values


def column_of(values: list[Constant]) -> Column:
    if any(isinstance(value, str) for value in values):
        return Column(np.array(list(map(str, values)), object))
    return Column(np.array(values))


def _matches(path: str, patterns: Constant | list[str]) -> bool:
    """A pattern may match the whole path, or its end from a slash on."""
    return any(
        fnmatch.fnmatchcase(path, pattern) or fnmatch.fnmatchcase(path, f"*/{pattern}")
        for pattern in (patterns if isinstance(patterns, list) else [str(patterns)])
    )
