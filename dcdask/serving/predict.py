"""A run of `predict`: its tasks, and where they run."""

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from dcdask.errors import RunError, UsageError
from dcdask.execution import Executor, Threads
from dcdask.execution.clusters import executor_for
from dcdask.loader.options import whole_number
from dcdask.serving.files import Location, local_path
from dcdask.serving.models import Function, ModelLike, model_of
from dcdask.serving.options import PredictOptions
from dcdask.serving.scores import Scorer, require_same_columns
from dcdask.view import View

R = TypeVar("R")
PIECE_BYTES = 64_000_000  # of stored rows, for one task of a table


@dataclass(frozen=True)
class Predictions:
    """What `predict` did. `files` maps each source file to the file that holds its predictions."""

    output: str
    files: dict[str, str]
    columns: list[str]
    rows: int
    tasks_run: int
    tasks_reused: int


def predict(view: View, given: ModelLike, out: Location, client: Any, options: PredictOptions) -> Predictions:
    if not len(view):
        raise UsageError("This collection has no rows to predict. Loosen its filter, or convert without --stats-only.")
    path, model, names = local_path(out), model_of(given), _listed(options.names)
    for name in [*names, options.tree]:
        if not isinstance(name, str) or not re.fullmatch(r"\w+", name):
            raise UsageError(f"{name!r} cannot name a branch or a tree. Use letters, digits and underscores.")
    batch_size = whole_number("batch_size", options.batch_size, 1)
    scorer = Scorer(view, model, names or None, _listed(options.metadata), batch_size)
    with _executor(view, client, options) as executor:
        if isinstance(model, Function) and not isinstance(executor, Threads):
            model.packed  # noqa: B018 (Dask would hide the reason why it cannot be sent)
        write = _table if path.suffix.lower() in (".parquet", ".parq", ".pq") else _friends
        return write(view, scorer, path, executor, options)


def _listed(names: str | Iterable[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else [] if names is None else list(names)


def _executor(view: View, client: Any, options: PredictOptions) -> contextlib.AbstractContextManager[Executor]:
    """The cluster named, else that on which the view reads, else this thread: a model may hold a GPU."""
    places: dict[str, Any] = {"workers": options.workers, "scheduler": options.scheduler, "cluster": options.cluster}
    if any(choice is not None for choice in (client, *places.values())):
        return executor_for(client, **places)
    return contextlib.nullcontext(Threads(0) if isinstance(view.executor, Threads) else view.executor)


def _friends(view: View, scorer: Scorer, folder: Path, executor: Executor, options: PredictOptions) -> Predictions:
    from dcdask.serving.friends import FriendWriter, friends_of

    friends, writer = friends_of(view, scorer, folder), FriendWriter(scorer, view.pipeline.source, options.tree)
    results = list(_run(executor, writer, [friend for friend in friends if friend.reads], options.progress))
    blank = results[0][1]  # only the model can say what its columns are
    for _, later in results:
        require_same_columns(list(blank), list(later))
    results += _run(executor, writer, [replace(each, blank=blank) for each in friends if not each.reads], False)
    _require_here(friend.path for friend in friends)
    files = {friend.file.path: str(friend.path) for friend in friends}
    columns = [name for name in blank if name not in scorer.row_key or name in scorer.metadata]
    written = sum(wrote for wrote, _ in results)
    return Predictions(str(folder), files, columns, len(view), written, len(friends) - written)


def _table(view: View, scorer: Scorer, path: Path, executor: Executor, options: PredictOptions) -> Predictions:
    from dcdask.serving.table import TableWriter

    writer, jobs = TableWriter(scorer, path), list(view.jobs(PIECE_BYTES))
    found, written = writer.found(), 0
    with contextlib.closing(executor.stream(writer.key, jobs)) as keys:
        is_current = len(found) == len(jobs) and all(a == b for a, b in zip(found, keys, strict=True))
    if not is_current:
        wrote, pieces = zip(*_run(executor, writer, jobs, options.progress), strict=True)
        _require_here(pieces)
        writer.join(pieces)
        written = sum(wrote)
    files = {file.path: str(path) for file in view.files}
    return Predictions(str(path), files, writer.columns(), len(view), written, len(jobs) - written)


def _run(executor: Executor, task: Callable[[Any], R], items: Sequence[Any], shown: bool) -> Iterator[R]:
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True, force_jupyter=False)
    hidden = not (shown and console.is_terminal)
    with contextlib.closing(executor.stream(task, items)) as results:
        yield from track(results, "predicting", len(items), console=console, transient=True, disable=hidden)


def _require_here(paths: Iterable[Path]) -> None:
    for path in paths:
        if not path.exists():
            raise RunError(
                f"A worker wrote {path}, and it is not here. Give an output on a file system that all share."
            )
