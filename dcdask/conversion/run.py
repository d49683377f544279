"""A whole conversion."""

import contextlib
import functools
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from dcdask.conversion.handover import handing_over
from dcdask.conversion.job import Job
from dcdask.conversion.merge import classes_of, merged_view, with_sample_weights
from dcdask.conversion.progress import Progress, shown
from dcdask.conversion.splits import refuse_unmet_values
from dcdask.conversion.stats_only import measure_file, measured_view
from dcdask.conversion.stock import Item, Stock
from dcdask.conversion.tasks import Outcome, Task, convert_file, survey_file
from dcdask.errors import DataError, listing, warn
from dcdask.execution import Executor, Threads
from dcdask.execution.clusters import current_client, executor_for
from dcdask.hashing import fingerprint
from dcdask.pipeline.model import TRAIN
from dcdask.sources import access
from dcdask.store import leases
from dcdask.store.versions import Manifest, SourceFile
from dcdask.view.stored import version_of

_RANGES_AT_ONCE = 8
_WORTH_A_CLUSTER = 1_000_000_000  # bytes of parts to merge


@dataclass(frozen=True)
class Run:
    """What a conversion did. A task makes one part."""

    store: str
    version: int
    published: bool  # False if there was nothing to do
    rows: int
    splits: dict[str, int]
    files: int
    tasks_run: int
    tasks_reused: int
    skipped: list[dict[str, str]]
    waiting: list[str]
    reasons: dict[str, int] = field(default_factory=dict)
    seconds: float = 0


def run(job: Job, client: Any = None, command: str = "") -> Run:
    options, progress = job.options, Progress()
    is_local = not (client or options.scheduler or options.cluster or current_client())
    with contextlib.ExitStack() as stack:
        if is_local and options.workers == 0:
            stack.enter_context(handing_over())
        if not (existed := job.store.exists()):  # so that a mistake leaves no folder behind
            job.probe(job.paths, is_local)
        where = {"workers": options.workers, "scheduler": options.scheduler, "cluster": options.cluster}
        executor = stack.enter_context(executor_for(client, **where))  # type: ignore[arg-type]
        job.store.create()
        lease = stack.enter_context(leases.hold(job.store.storage, "write", functools.partial(asdict, progress)))
        if options.progress:
            stack.enter_context(shown(progress))
        reasons: Counter[str] = Counter()
        while True:  # the loser of a race for a version starts again from the winner's
            stock = Stock(job, job.store.latest())
            if existed:
                job.probe([task.path for task in stock.unsurveyed()], is_local)
            _Builder(stock, executor, progress).build()
            while stock.set_aside_bad_members():
                _Builder(stock, executor, progress).build()
            for item in stock.items:
                reasons.update({stock.reason(item): item.written} if item.written else {})
            progress.phase = "merging"
            if manifest := _publish(stock, executor, lease, command):
                break
    parts = sum(len(file.survey["ranges"]) for file in manifest.files)
    written = sum(item.written for item in stock.items if not item.error)
    return Run(
        store=str(job.store),
        version=manifest.version,
        published=manifest is not stock.latest,
        rows=sum(manifest.rows.values()),
        splits=manifest.rows,
        files=len(manifest.files),
        tasks_run=reasons.total(),
        tasks_reused=parts - written,
        skipped=_skipped(stock.items),
        waiting=[access.redacted(item.path) for item in stock.items if item.waiting],
        reasons=dict(reasons),
        seconds=round(time.time() - progress.started, 3),
    )


def survey_all(
    stock: Stock,
    each: Callable[[Callable[[Task], Outcome], list[Task]], None],
    eager: Callable[[Task], Outcome] | None = None,
) -> None:
    """Survey every file. `eager` may also convert, and is used unless the whole picture is needed first."""
    options, look = stock.job.options, functools.partial(survey_file, stock.job.recipe)
    needs_picture = options.limit or (stock.unlisted and not (options.append or options.prune))
    function = look if needs_picture or not eager else eager
    each(function, stock.unsurveyed())
    if (
        not any(item.error for item in stock.items if not item.before)
        or options.skip_bad
        or options.append
        or options.prune
    ):
        stock.settle_unlisted()  # otherwise an unlisted file may be one that moved, and could not be read
    each(function, stock.unsurveyed())
    stock.refuse_duplicates()
    if options.limit:
        stock.apply_limit(options.limit)


class _Builder:
    def __init__(self, stock: Stock, executor: Executor, progress: Progress) -> None:
        self.stock, self.executor, self.progress = stock, executor, progress

    def build(self) -> None:
        job, progress = self.stock.job, self.progress
        progress.phase, progress.files = "converting", len(self.stock.items)
        progress.files_done = progress.files_reused = sum(not item.is_open for item in self.stock.items)
        if job.options.stats_only:
            survey_all(self.stock, self._each)
            self._each(functools.partial(measure_file, job.recipe), self.stock.tasks())
        else:
            convert = functools.partial(convert_file, job.recipe, job.store.storage, at_once=self._at_once())
            survey_all(self.stock, self._each, convert)
            self._each(convert, self.stock.tasks())

    def _at_once(self) -> int:
        """Where there are files enough to keep every worker busy, a task takes a whole file of a few ranges."""
        files = len(self.stock.unsurveyed())
        if not files or self.stock.job.options.cluster:  # such a cluster grows with the number of tasks
            return 1
        return _RANGES_AT_ONCE if self.executor.width == 1 or files >= 4 * self.executor.width else 1

    def _each(self, function: Callable[[Task], Outcome], tasks: list[Task]) -> None:
        progress, items = self.progress, self.stock.items
        added = len(items) - progress.files  # the store's other files, under --append
        progress.files += added
        progress.files_done += (kept := sum(item.kept and not item.listed for item in items) if added else 0)
        progress.files_reused += kept
        if tasks and self.executor.width:  # asking for the width starts the cluster
            progress.dashboard = self.executor.dashboard
        with contextlib.closing(self.executor.completed(function, tasks)) as outcomes:
            for outcome in outcomes:
                item = items[outcome.number]
                before, failed = _share_done(item), bool(item.error)
                item.take(outcome)
                progress.files_done += (share := _share_done(item) - before)
                progress.files_reused += share * (not outcome.written)
                progress.parts_written += outcome.written
                progress.parts_reused += len(outcome.records) - outcome.written
                progress.rows += (rows := sum(record.facts["ledger"][-1] for record in outcome.records.values()))
                progress.rows_reused += rows * (not outcome.written)
                if outcome.error and not failed:
                    progress.failed += 1
                    progress.failures = [*progress.failures, str(outcome.error)][:10]


def _share_done(item: Item) -> float:
    if item.error or not item.file:
        return float(bool(item.error))
    ranges = len(item.file.survey["ranges"])
    return len(item.records) / ranges if ranges else 1.0


def _skipped(items: Sequence[Item]) -> list[dict[str, str]]:
    paths = ((access.redacted(item.path), item.error) for item in items if item.error)
    return [{"file": path, "error": str(error).removeprefix(f"{path}: ")} for path, error in paths]


def _usable(stock: Stock) -> list[Item]:
    """The items that go into the version. Raises if the others forbid one."""
    bad = [item for item in stock.items if item.error]
    good = [item for item in stock.items if item.file and not item.error]
    causes = "\n".join(
        [*(str(item.error) for item in bad[:10]), *[f"... and {len(bad) - 10:,} more."] * (len(bad) > 10)]
    )
    if bad and not good:
        raise DataError(f"No file could be converted.\n{causes}")
    if lost := [item for item in bad if not item.listed]:
        raise DataError(
            f"{lost[0].error}\nThe store holds this file, and must convert it again. "
            "Restore it, or drop it with `dcdask remove`."
        )
    if bad and not stock.job.options.skip_bad:
        raise DataError(
            f"{len(bad):,} of {len(stock.items):,} files could not be converted, so no version was added.\n{causes}\n"
            "Run the same command again once that is fixed: the other files are reused. --skip-bad leaves these out."
        )
    for item in (item for item in stock.items if item.waiting and item.before and not item.kept):
        raise DataError(
            f"{item.path.name} is in the store and must be converted again, but is still changing. Run again later."
        )
    if bad:
        warn(f"Left out {len(bad):,} file(s):\n{causes}")
    return good


def _refuse_no_rows(stock: Stock, files: Sequence[SourceFile]) -> None:
    if not files:
        raise DataError("Every file changed too recently to be converted. Run again later, or lower --settle.")
    totals = [sum(line) for line in zip(*(file.ledger for file in files), strict=True)]
    if not totals[-1]:
        lines = ", ".join(f"{name}: {count:,}" for name, count in zip(stock.job.recipe.ledger, totals, strict=True))
        raise DataError(f"No row is left ({lines}). Check the files, `select` and `labels`.")


def _warn_of_training_files(job: Job, files: Sequence[SourceFile]) -> None:
    if not job.lender or job.options.no_truth or TRAIN in job.recipe.pipeline.split_names:
        return
    if both := [file.path for file in files if file.identity in job.lender.training_files]:
        warn(
            f"{job.lender.name} has training rows from {listing(both, 3)}, so this test data holds rows that the model "
            "has seen, and will flatter it. Give other files, or test on a held-out split of that store."
        )


def signature_of(
    job: Job, files: Sequence[SourceFile], classes: Sequence[str], skipped: Sequence[dict[str, str]]
) -> str:
    """Equal for runs that would publish the same."""
    return fingerprint(
        job.recipe.pipeline.model_dump(mode="json"),
        job.recipe.digest,
        classes,
        [(file.path, file.identity, file.survey["ranges"], [part.folder for part in file.parts]) for file in files],
        [each["file"] for each in skipped],
        job.options.stats_only,
        job.lender and job.lender.stats.digest,
    )


def _publish(stock: Stock, executor: Executor, lease: leases.Lease, command: str) -> Manifest | None:
    """The version that holds the run's files: the latest, a new one, or None if another run published first."""
    job, latest, items = stock.job, stock.latest, _usable(stock)
    files = [item.finished() for item in items]
    files = [file if file.ledger else replace(file, ledger=[0] * len(job.recipe.ledger)) for file in files]
    _refuse_no_rows(stock, files)
    if not job.options.limit:  # the first entries need not have them all
        refuse_unmet_values(job.recipe, files)
    _warn_of_training_files(job, files)
    files, classes = with_sample_weights(job.recipe, files), classes_of(job, files, latest)
    settings = {
        "limit": job.options.limit,
        "stats_only": job.options.stats_only,
        "stats_from": job.lender and job.lender.name,
    }
    skipped = _skipped(stock.items)
    signature = signature_of(job, files, classes, skipped)
    if latest and latest.signature == signature:
        return latest
    if not executor.is_started and sum(part.nbytes for file in files for part in file.parts) < _WORTH_A_CLUSTER:
        executor = Threads(job.store.storage.readers or None)
    if job.options.stats_only:
        view, class_rows = measured_view(job, items, files, classes, executor)
    else:
        view, class_rows = merged_view(job, files, classes, executor)
    about = {
        "recipe": job.recipe.digests,
        "options": settings,
        "skipped": skipped,
        "signature": signature,
        "command": access.scrubbed(command),
    }
    manifest, table = version_of(view, class_rows, **about)
    lease.check()
    return job.store.publish(manifest, table, latest.version if latest else 0)
