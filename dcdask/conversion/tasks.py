"""The plain functions that Dask schedules. A bad file is an outcome, not an exception, so the others go on."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from dcdask.columns import Columns, constant, take
from dcdask.conversion.handover import table_at
from dcdask.conversion.labels import RowsError
from dcdask.conversion.recipe import Recipe
from dcdask.conversion.rows import Converted, convert_entries
from dcdask.conversion.survey import steps_of, survey
from dcdask.errors import DataError, PipelineError
from dcdask.execution.allocator import keep_freed_memory
from dcdask.hashing import text_word
from dcdask.pipeline.model import TRAIN
from dcdask.retry import retried
from dcdask.sources import access
from dcdask.sources.listed import BadMembersError, Listed
from dcdask.sources.rows import RowSource
from dcdask.sources.table import reading
from dcdask.stats import Tallier
from dcdask.store.parts import Record, find_record
from dcdask.store.sealed import decoding, demand
from dcdask.store.storage import Storage
from dcdask.store.versions import SourceFile
from dcdask.view.writing import write_rows

R = TypeVar("R")


@dataclass(frozen=True)
class Task:
    """Work on one file. `ranges` are numbers of the ranges in its survey; without `file`, it is surveyed first."""

    number: int  # the file's place in the run
    path: str  # with any credentials
    file: SourceFile | None = None
    ranges: Sequence[int] = ()
    is_trial: bool = False  # only the pipeline is tried on it, so its content need not be digested


@dataclass(frozen=True)
class Outcome:
    number: int
    file: SourceFile | None = None
    records: dict[int, Any] = field(default_factory=dict)  # by range: a Record, or whatever else has its `facts`
    written: int = 0  # how many of those this task made
    error: DataError | None = None


class OpenFile:
    """A source file that is known to be the one surveyed."""

    def __init__(self, recipe: Recipe, task: Task, origin: RowSource, stamp: list[object], file: SourceFile) -> None:
        self.recipe, self.path, self.origin, self.stamp, self.file = recipe, task.path, origin, stamp, file

    def convert(self, number: int) -> Converted:
        found = self.file.survey
        try:
            with reading():
                steps = steps_of(self.origin.table.boundaries(found["used"]), found, *found["ranges"][number])
                self.origin.table.announce(found["used"], *found["ranges"][number])
            return convert_entries(self.recipe, self.origin, steps, found["total"] is None)
        finally:  # what was read, or the error that it gave, means nothing if the file changed meanwhile
            with reading():
                if self.origin.table.path.stamp() != self.stamp:
                    raise DataError("it changed while it was being read. Run again when it is complete.")


@contextlib.contextmanager
def opened(recipe: Recipe, task: Task) -> Iterator[OpenFile]:
    path = Listed.of(task.path, task.file.survey if task.file else None)
    constants = recipe.constants(path)
    with reading():
        stamp = path.stamp()
    with table_at(path, recipe.pipeline.source, stamp, keep=task.is_trial) as table:
        file = task.file
        with reading():
            identity = file.identity if file and file.stamp == stamp else "" if task.is_trial else table.identity()
        edited = file and file.survey.get("revision", table.revision) != table.revision
        if file and (edited or (file.identity, file.entries) != (identity, table.entries)):
            raise DataError("it was replaced after it was first opened. Run again when it no longer changes.")
        origin = RowSource(table, recipe.pipeline.source, constants | {"source_id": text_word(identity)})
        if file is None:
            found = survey(recipe, origin)
            file = SourceFile(path.name, identity, stamp, table.entries, found, sample=recipe.sample_of(path))
        yield OpenFile(recipe, task, origin, stamp, file)


def on_file(recipe: Recipe, task: Task, work: Callable[[OpenFile], R]) -> R:
    """`work` on the open file, again after transient errors. Errors get the file's name."""

    def attempt() -> R:
        with opened(recipe, task) as source:
            return work(source)

    try:
        return retried(attempt)
    except BadMembersError:  # it names its files
        raise
    except (DataError, PipelineError) as error:
        raise type(error)(f"{access.redacted(task.path)}: {error}") from None


def outcome_of(recipe: Recipe, task: Task, work: Callable[[OpenFile], Outcome]) -> Outcome:
    try:
        return on_file(recipe, task, work)
    except RowsError:
        raise
    except DataError as error:
        return Outcome(task.number, error=error)


def survey_file(recipe: Recipe, task: Task) -> Outcome:
    return outcome_of(recipe, task, lambda source: Outcome(task.number, source.file))


def convert_file(recipe: Recipe, storage: Storage, task: Task, at_once: int = 1) -> Outcome:
    """Write the parts of the task's ranges.

    A file that is surveyed here is also converted, which saves opening it again, if it makes at most `at_once` tasks.
    """
    keep_freed_memory()
    records: dict[int, Record] = {}
    written: set[int] = set()

    def work(source: OpenFile) -> Outcome:
        file = source.file
        fingerprints = recipe.fingerprints(file.path, file.identity, file.survey)
        wanted = task.ranges if task.file else range(len(fingerprints))
        for number in wanted:
            if record := find_record(storage, fingerprints[number]):
                with decoding(storage, record.part.record_key):
                    demand(len(record.facts["ledger"]) == len(recipe.ledger), "this pipeline's ledger")
                records[number] = record
            elif task.file or len(file.survey["starts"]) <= at_once:
                records[number] = _write(recipe, storage, fingerprints[number], source.convert(number))
                written.add(number)
        return Outcome(task.number, file, records, len(written))

    return outcome_of(recipe, task, work)


def _write(recipe: Recipe, storage: Storage, fingerprint: str, rows: Converted) -> Record:
    tallier = Tallier(recipe.pipeline)
    side = tallier.pack(tallier(training_rows(recipe, rows, tallier.names)))
    labelled = bool(recipe.pipeline.labels)
    return write_rows(
        storage, fingerprint, rows.columns, rows.split_rows, labelled=labelled, side=side, facts=rows.facts
    )


def training_rows(recipe: Recipe, rows: Converted, names: Collection[str]) -> Columns:
    """These columns of the rows in `train`, with the part's own class numbers and no scale of its sample."""
    splits, edges = recipe.pipeline.split_names, np.cumsum([0, *rows.split_rows])
    number = splits.index(TRAIN) if TRAIN in splits else None
    span = slice(0, 0) if number is None else slice(edges[number], edges[number + 1])
    columns = take({name: column for name, column in rows.columns.items() if name in names}, span)
    return columns | {"weight_scale": constant(1.0, span.stop - span.start)}


def tasks_of(number: int, path: str, file: SourceFile, done: Collection[int] = ()) -> list[Task]:
    """The tasks for the ranges that are not done."""
    runs = np.split(np.arange(len(file.survey["ranges"])), file.survey["starts"][1:])
    light = replace(file, parts=[])
    return [Task(number, path, light, todo) for run in runs if (todo := [n for n in run.tolist() if n not in done])]
