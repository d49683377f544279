"""What would fail in a conversion, and how large its store would be."""

import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from dcdask import markup
from dcdask.columns import Field
from dcdask.conversion.job import Job
from dcdask.conversion.merge import refuse_differing_codings, with_sample_weights
from dcdask.errors import DataError, listing
from dcdask.execution import Executor
from dcdask.pipeline.model import TRAIN
from dcdask.pipeline.outputs import outputs
from dcdask.sizes import format_bytes
from dcdask.sources import access
from dcdask.sources.listed import Listed
from dcdask.starting.trial import Trial, Trier
from dcdask.view.slabs import CONSTANT_FIELDS

ENTRIES = 2_000_000  # through cuts, labels, weights and splits, over all files
_IN_FULL = 10_000  # through the whole pipeline


@dataclass
class Check:
    """What `check` found. Unless `exact`, counts are scaled up from the entries that were looked at."""

    files: int
    entries: int = 0
    entries_looked_at: int = 0
    rows: int = 0
    stored_bytes: int = 0
    splits: dict[str, int] = field(default_factory=dict)
    classes: dict[str, int] = field(default_factory=dict)  # training rows
    ledger: list[tuple[str, int]] = field(default_factory=list)
    shapes: dict[str, list[int | None]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.problems

    @property
    def exact(self) -> bool:
        return self.entries_looked_at == self.entries

    def to_json(self) -> dict[str, Any]:
        return {"ok": self.ok, "exact": self.exact, **asdict(self)}

    def _headline(self) -> str:
        looked = "" if self.exact else f", from the first {self.entries_looked_at / self.entries:.1%} of the entries"
        return (
            f"{markup.counted(self.files, 'file')} with {self.entries:,} entries: {'' if self.exact else 'about '}"
            f"{self.rows:,} rows and about {format_bytes(self.stored_bytes)}{looked}"
        )

    def _facts(self) -> dict[str, str]:
        cuts = [(name, count) for name, count in self.ledger[1:-1] if count]
        counts = {"splits": self.splits.items(), "training rows": self.classes.items(), "removed": cuts}
        facts = {key: listing((f"{name}: {count:,}" for name, count in own), 30) for key, own in counts.items()}
        shapes = (
            f"{key} ({', '.join(['B', *(str(n or 'longest') for n in shape)])})" for key, shape in self.shapes.items()
        )
        return {key: text for key, text in (facts | {"batch": listing(shapes, 30)}).items() if text}

    def __str__(self) -> str:
        lines = [self._headline(), *(f"  {key:14} {text}" for key, text in self._facts().items())]
        lines += [f"warning: {text}" for text in self.warnings] + [f"problem: {text}" for text in self.problems]
        return "\n".join([*lines, f"{markup.counted(len(self.problems), 'problem')} found."])

    def _repr_html_(self) -> str:
        findings = [["problem", text] for text in self.problems] + [["warning", text] for text in self.warnings]
        table = markup.table(["", "finding"], findings) if findings else None
        return markup.card("No problem" if self.ok else "Check", self._headline(), markup.facts(self._facts()), table)


def check(job: Job, executor: Executor, entries: int) -> Check:
    count = len(job.paths)
    trier = Trier.of(job.recipe, max(_IN_FULL // count, 50), max(entries // count, 50))
    trials = list(executor.stream(trier, job.paths))
    result = Check(count, problems=[*_failures(trials), *_duplicates(trials)])
    if good := [trial for trial in trials if trial.looked]:
        _estimate(job, good, result)
        _fit_together(job, good, result)
        _find_empty(job, good, result)
    elif result.ok:
        result.problems.append("Every file is empty. Check the list of files.")
    return result


def _failures(trials: Sequence[Trial]) -> Iterator[str]:
    """One line for all the files that fail alike."""
    files: dict[str, list[str]] = defaultdict(list)
    for trial in (trial for trial in trials if trial.error):
        name = access.redacted(trial.path)
        files[str(trial.error).removeprefix(f"{name}: ")].append(name)
    return (f"{listing(names, 10)}: {cause}" for cause, names in files.items())


def _duplicates(trials: Sequence[Trial]) -> Iterator[str]:
    """As in a conversion, packs of equal images are allowed."""
    first: dict[str, str] = {}
    for file in (trial.file for trial in trials if trial.file and trial.looked and not Listed.of(trial.path).members):
        if (other := first.setdefault(file.identity, file.path)) != file.path:
            yield f"{other} and {file.path} hold the same data, and its rows would count twice. Leave one out."


def _estimate(job: Job, trials: Sequence[Trial], result: Check) -> None:
    entries = np.array([trial.file.entries for trial in trials if trial.file])
    scales = entries / [trial.looked for trial in trials]
    result.entries, result.entries_looked_at = int(entries.sum()), sum(trial.looked for trial in trials)

    def scaled(counts: list[Sequence[int]]) -> list[int]:
        return np.rint(scales @ np.array(counts, float).reshape(len(trials), -1)).astype(int).tolist()

    result.ledger = list(zip(job.recipe.ledger, scaled([trial.ledger for trial in trials]), strict=True))
    result.rows = result.ledger[-1][1]
    result.splits = dict(zip(job.recipe.pipeline.split_names, scaled([trial.splits for trial in trials]), strict=True))
    met = sorted(
        {name for trial in trials for name in trial.classes}, key=lambda name: (len(name) * name.isdigit(), name)
    )
    names = list(dict.fromkeys([*job.classes, *met])) if job.recipe.pipeline.labels else []
    result.classes = dict(
        zip(names, scaled([[trial.classes[name] for name in names] for trial in trials]), strict=True)
    )
    sizes = np.array([trial.row_bytes for trial in trials])
    typical = np.nanmean(sizes) if np.isfinite(sizes).any() else 0
    rows = scales * [trial.ledger[-1] for trial in trials]
    result.stored_bytes = math.ceil(rows @ np.where(np.isnan(sizes), typical, sizes))


def _fit_together(job: Job, trials: Sequence[Trial], result: Check) -> None:
    pipeline, fields = job.recipe.pipeline, dict(trials[0].fields)
    for name in fields:
        for trial in (trial for trial in trials if name in trial.fields):
            try:
                fields[name] = Field.common(name, [fields[name], trial.fields[name]])
            except DataError as error:
                pair = " and ".join(access.redacted(each.path) for each in (trials[0], trial))
                result.problems.append(f"{pair} do not fit together: {error} Give it one type with `define`.")
                break
    result.shapes = {output.key: list(output.shape) for output in outputs(pipeline, CONSTANT_FIELDS | fields)}
    if job.lender:
        job.lender.stats.lent_to(pipeline, fields, job.classes, job.lender.name)
    if void := sorted(frozenset.intersection(*(trial.void for trial in trials))):
        result.warnings.append(f"Every value that was looked at is missing in {listing(void)}.")
    for step in refuse_differing_codings, functools.partial(with_sample_weights, job.recipe):
        try:
            step([trial.file for trial in trials if trial.file])
        except DataError as error:
            result.problems.append(str(error))


def _find_empty(job: Job, trials: Sequence[Trial], result: Check) -> None:
    among = "" if result.exact else f" among the first {result.entries_looked_at:,} entries (--entries looks further)"
    if not result.rows:
        result.problems.append(f"No row is left{among}. Check the files, `select` and `labels`.")
        return
    if empty := [name for name, rows in result.splits.items() if not rows]:
        result.problems.append(f"The split {listing(empty)} gets no row{among}. Add files, or change `splits`.")
    if job.lender or not result.splits[TRAIN]:
        return
    fine = sum((trial.weight_classes for trial in trials), Counter[str]())
    counts = {name: fine[name] for name in job.recipe.weights.classes or ()}
    if empty := [name for name, rows in result.classes.items() if not rows]:
        result.problems.append(f"The class {listing(empty)} is empty{among}. Add files that hold it, or remove it.")
    if empty := [name for name, rows in counts.items() if not rows]:
        is_fatal = job.recipe.weights.reference in empty
        (result.problems if is_fatal else result.warnings).append(f"The weight class {listing(empty)} is empty{among}.")
