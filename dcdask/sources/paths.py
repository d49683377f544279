"""Columns whose values come from a file's path: `source.path_pattern` and `samples`."""

import fnmatch
import re

from dcdask.errors import DataError
from dcdask.pipeline import Pipeline
from dcdask.pipeline.source import Constant


def path_values(pipeline: Pipeline, path: str) -> dict[str, Constant]:
    values: dict[str, Constant] = {"source_file": path}
    if pattern := pipeline.source.path_pattern:
        match = re.search(pattern, path)
        if match is None:
            raise DataError(f"its path does not match source.path_pattern, {pattern}. Correct the pattern.")
        values |= match.groupdict("")
    if pipeline.samples:
        names = [name for name, keys in pipeline.samples.items() if _matches(path, keys["match"])]
        if not names:
            raise DataError("its path matches none of `samples`. Add a sample, or widen a `match`.")
        if len(names) > 1:
            raise DataError(f"its path matches the samples {' and '.join(names)}. Narrow their `match`.")
        keys = pipeline.samples[names[0]]
        values |= {"sample": names[0]} | {k: v for k, v in keys.items() if k != "match" and not isinstance(v, list)}
    return values


def _matches(path: str, patterns: Constant | list[str]) -> bool:
    """A pattern may match the whole path, or its end from a slash on."""
    return any(
        fnmatch.fnmatchcase(path, pattern) or fnmatch.fnmatchcase(path, f"*/{pattern}")
        for pattern in (patterns if isinstance(patterns, list) else [str(patterns)])
    )
