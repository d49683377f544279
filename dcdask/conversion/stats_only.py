"""Statistics straight from the source files, without parts."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from dcdask.columns import Array, Columns, Field
from dcdask.conversion.job import Job
from dcdask.conversion.merge import Summary, merge_summaries, refuse_empty_splits, unmeasured_view
from dcdask.conversion.recipe import Recipe
from dcdask.conversion.stock import Item
from dcdask.conversion.tasks import OpenFile, Outcome, Task, on_file, outcome_of, tasks_of, training_rows
from dcdask.execution import Executor
from dcdask.pipeline.model import TRAIN
from dcdask.stats import Stats, Tallier, Tally
from dcdask.store.versions import SourceFile
from dcdask.view import Blocks, View
from dcdask.view.slabs import class_numbers
from dcdask.view.view import merged
from dcdask.view.writing import Inventory

R = TypeVar("R")


@dataclass(frozen=True)
class Measured:
    """What stands in for a part's record."""

    facts: dict[str, Any]
    fields: dict[str, Field]
    tally: Tally
    part: None = None


def measure_file(recipe: Recipe, task: Task) -> Outcome:
    tallier = Tallier(recipe.pipeline)

    def measure(source: OpenFile, number: int) -> Measured:
        rows = source.convert(number)
        fields = {name: Field.of(column) for name, column in rows.columns.items()}
        return Measured(rows.facts, fields, tallier(training_rows(recipe, rows, tallier.names)))

    def work(source: OpenFile) -> Outcome:
        return Outcome(
            task.number, source.file, {number: measure(source, number) for number in task.ranges}, len(task.ranges)
        )

    return outcome_of(recipe, task, work)


def fold_file(
    recipe: Recipe,
    function: Callable[[Columns], R],
    merge: Callable[[Sequence[R]], R],
    names: Collection[str],
    task: Task,
) -> R:
    def work(source: OpenFile) -> R:
        return merged((function(training_rows(recipe, source.convert(number), names)) for number in task.ranges), merge)

    return on_file(recipe, task, work)


def measured_view(
    job: Job, items: Sequence[Item], files: Sequence[SourceFile], classes: Sequence[str], executor: Executor
) -> tuple[View, Mapping[str, Array]]:
    """A view without rows. For `robust` inputs, the files are read again."""
    nothing = np.zeros(len(classes) + 1, np.int64)

    def summary_of(file: SourceFile, each: Measured) -> Summary:
        names = each.facts.get("class_names")
        tally = each.tally.in_version(None if names is None else class_numbers(names, classes), file.weight_scale)
        return Summary(Inventory(each.fields, Blocks.none(), nothing, file.path), tally)

    def fold(function: Callable[[Columns], R], merge: Callable[[Sequence[R]], R], names: Collection[str]) -> R:
        tasks = [task for item, file in zip(items, files, strict=True) for task in tasks_of(0, item.path, file)]
        return merged(executor.stream(functools.partial(fold_file, job.recipe, function, merge, names), tasks), merge)

    pairs = ((file, each) for item, file in zip(items, files, strict=True) for _, each in sorted(item.records.items()))
    summary = merged((summary_of(file, each) for file, each in pairs), merge_summaries)
    assert summary.tally is not None
    refuse_empty_splits({TRAIN: int(summary.tally.sums[:, 0].sum())})
    view = unmeasured_view(job, files, classes, summary.inventory, executor)
    stats = Stats.measure(view.pipeline, view.fields, classes, summary.tally, fold)
    return view.with_stats(stats), dict.fromkeys(view.pipeline.split_names, nothing)
