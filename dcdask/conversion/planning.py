"""What a conversion would do, without writing anything."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from dcdask import markup
from dcdask.conversion.job import Job
from dcdask.conversion.run import survey_all
from dcdask.conversion.stock import Stock
from dcdask.conversion.tasks import Outcome, Task, convert_file
from dcdask.execution import Executor
from dcdask.execution.executor import merge_tree
from dcdask.store.parts import find_record


@dataclass(frozen=True)
class PlannedTask:
    file: str
    start: int
    stop: int
    reason: str


@dataclass(frozen=True)
class Plan:
    """`tasks` has a line for each part to be made. `problems` are the files that would fail."""

    store: str
    tasks: list[PlannedTask]
    tasks_reused: int
    problems: list[str]
    dropped: list[str]
    _calls: Sequence[Callable[[], Outcome]] = field(repr=False, compare=False)

    @property
    def reasons(self) -> dict[str, int]:
        return dict(Counter(task.reason for task in self.tasks))

    @property
    def graph(self) -> Any:
        """The tasks as a Dask collection. Computing it writes their parts, which `convert` then reuses."""
        calls: Sequence[Callable[[], Any]] = self._calls or [list]
        return merge_tree(calls, list[Any])

    def to_json(self) -> dict[str, Any]:
        counts = {"tasks_run": 0, "tasks_planned": len(self.tasks), "tasks_reused": self.tasks_reused}
        return {
            "store": self.store,
            **counts,
            "tasks": list(map(asdict, self.tasks)),
            "problems": self.problems,
            "dropped": self.dropped,
        }

    def __str__(self) -> str:
        lines = [f"{self.store}: {len(self.tasks):,} task(s) to run, {self.tasks_reused:,} to reuse"]
        lines += [f"  {task.file}, entries {task.start:,} to {task.stop:,}: {task.reason}" for task in self.tasks]
        lines += [f"  would be dropped: {path}" for path in self.dropped]
        return "\n".join(lines + [f"  would fail: {problem}" for problem in self.problems])

    def _repr_html_(self) -> str:
        tasks = [[task.file, task.start, task.stop, task.reason] for task in self.tasks]
        details = markup.table(["file", "first entry", "stop", "reason"], tasks)
        return markup.card(
            "Plan",
            f"{self.store}: {markup.counted(len(tasks), 'task')} to run, {self.tasks_reused:,} to reuse",
            markup.table(["reason", "tasks"], list(self.reasons.items())) if tasks else None,
            markup.folded("Each task", details) if tasks else None,
            markup.table(["would be dropped"], [[path] for path in self.dropped]) if self.dropped else None,
            markup.table(["would fail"], [[problem] for problem in self.problems]) if self.problems else None,
        )


def plan(job: Job, executor: Executor) -> Plan:
    stock, storage = Stock(job, job.store.latest()), job.store.storage

    def each(function: Callable[[Task], Outcome], tasks: list[Task]) -> None:
        for outcome in executor.completed(function, tasks):
            stock.items[outcome.number].take(outcome)

    survey_all(stock, each)
    tasks, reused = [], 0
    for item in stock.items:
        if (file := item.file) is None or item.kept:
            reused += len(file.parts) if file else 0
            continue
        for number, name in enumerate(job.recipe.fingerprints(file.path, file.identity, file.survey)):
            if not job.options.stats_only and (record := find_record(storage, name)):
                item.records[number] = record
            else:
                start, stop = file.survey["ranges"][number]
                tasks.append(PlannedTask(file.path, start, stop, stock.reason(item)))
        reused += len(item.records)
    calls = [functools.partial(_convert, job, task) for task in stock.tasks()]
    dropped = [file.path for file in stock.unlisted] if job.options.prune else []
    return Plan(str(job.store), tasks, reused, [str(item.error) for item in stock.items if item.error], dropped, calls)


def _convert(job: Job, task: Task) -> Outcome:
    job.store.create()
    return convert_file(job.recipe, job.store.storage, task)
