"""The split of each row."""

from collections.abc import Sequence

import numpy as np

from dcdask.columns import Array, Column, Columns, row_count
from dcdask.conversion.recipe import Recipe, path_ends
from dcdask.errors import DataError, PipelineError, listing
from dcdask.hashing import row_hash, unit_interval
from dcdask.pipeline.model import TRAIN, key_columns
from dcdask.sources.listed import Listed
from dcdask.sources.rows import RowSource
from dcdask.store.versions import SourceFile


def split_numbers(recipe: Recipe, origin: RowSource, columns: Columns) -> tuple[Array, list[str] | None]:
    """The number of each row's split; and, where `splits.values` lists a column's values, those that occur."""
    splits, rows = recipe.pipeline.splits, row_count(columns)
    if "source_file" in columns and recipe.split_of_file("") is not None:  # the rows of a pack
        return np.array([recipe.split_of_file(path) for path in columns["source_file"].values], np.int16), None
    of_file = recipe.split_of_file(origin.table.path)
    if splits is None or of_file is not None or len(splits.names) == 1:
        return np.full(rows, of_file or 0, np.int16), None
    keys = []
    for name in recipe.contents.keys if splits.values else key_columns(recipe.contents.keys):
        key = columns[name] if name in columns else Column(np.full(rows, origin.constants[name], np.uint64))
        if not key.is_scalar:
            raise PipelineError(f"splits.by: '{name}' has several values for each row. Split by one value for each.")
        keys.append(key.values)
    if splits.fractions:
        edges, places = np.cumsum(list(splits.fractions.values()))[:-1], unit_interval(row_hash(keys, splits.seed))
        return np.searchsorted(edges, places, side="right").astype(np.int16), None
    numbers, met = np.full(rows, splits.names.index(TRAIN), np.int16), []
    for name, values in (splits.values or {}).items():
        for value in values:
            if np.any(equal := keys[0] == (str(value) if keys[0].dtype == object else value)):
                numbers[equal] = splits.names.index(name)
                met.append(str(value))
    return numbers, met


def refuse_unmet_values(recipe: Recipe, files: Sequence[SourceFile]) -> None:
    """A misspelt value would leave the rows that it should hold out in `train`."""
    splits = recipe.pipeline.splits
    if not (splits and splits.values):
        return
    if splits.by == ["source_file"]:
        paths = (Listed.of(file.path, file.survey) for file in files)
        met = {end for path in paths for member in path.members or [path] for end in path_ends(member)}
    elif all("split_values" in file.survey for file in files):  # parts that an earlier release wrote do not tell
        met = {value for file in files for value in file.survey["split_values"]}
    else:
        return
    for name, values in splits.values.items():
        unmet = [repr(value) for value in values if str(value) not in met]
        if unmet and name not in (TRAIN, *splits.optional):
            raise DataError(
                f"splits.values: no row has {listing(unmet)} in '{splits.by[0]}', so none of it is in '{name}'. "
                "Write each value as the data does: text such as '007' in quotes, and numbers without. "
                f"If its rows come later, list '{name}' in `splits.optional`."
            )
