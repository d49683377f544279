"""What in a view needs attention."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dcdask.errors import listing
from dcdask.markup import counted, number, percent
from dcdask.pipeline import Contents
from dcdask.report.leaks import identified_classes
from dcdask.report.outliers import odd_files
from dcdask.report.survey import Channels, Survey
from dcdask.report.variables import Variable

_MOSTLY = 0.5
_HEAVY_CUT = 0.1  # of the rows
_FEW_EFFECTIVE = 0.1  # of the rows
_IF_MISSING = "Check its definition, `where` and `missing`."
_IF_CONSTANT = "A model learns nothing from it."


@dataclass(frozen=True)
class Finding:
    """`subject` is a column, class, split or file; `text` says what is wrong with it, and `advice` what to do."""

    kind: str
    subject: str
    text: str
    advice: str
    plot: str | None = None  # the variable whose plot shows it

    @classmethod
    def on(cls, variable: Variable, kind: str, text: str, advice: str) -> "Finding":
        return cls(kind, variable.name, text, advice, variable.name)

    def __str__(self) -> str:
        return f"{self.kind}: {self.subject} {self.text} {self.advice}"


def findings(survey: Survey, skipped: Sequence[Mapping[str, str]]) -> list[Finding]:
    """The gravest kinds come first."""
    left_out = [
        Finding("skipped file", each["file"], f"was left out: {each['error']}", "Converting again retries it.")
        for each in skipped
    ]
    odd = [
        Finding("odd file", path, f"is unlike the other files in {listing(names, 5)}.", "Check how it was produced.")
        for path, names in odd_files(survey).items()
    ]
    return [*_leaks(survey), *odd, *left_out, *_classes(survey), *_weights(survey), *_columns(survey), *_cuts(survey)]


def _distinct(variables: Sequence[Variable]) -> list[Variable]:
    """A quantity under its first name only."""
    return list({each.quantity: each for each in reversed(variables)}.values())[::-1]


def _columns(survey: Survey) -> Iterator[Finding]:
    for variable in _distinct(survey.with_role("input", "target")):
        histogram = survey.of(variable)
        if histogram.missing_share > _MOSTLY or not histogram.slots.any():
            share = f"is missing in {percent(histogram.missing_share)} of its {variable.unit}."
            text = share if histogram.slots.any() else "has no values: every list is empty."
            yield Finding.on(variable, "mostly missing", text, _IF_MISSING)
        elif (value := histogram.low.min()) == histogram.high.max():
            yield Finding.on(variable, "constant", f"is always {number(value)}.", _IF_CONSTANT)
        elif channels := survey.sums.channels.get(variable.quantity):
            yield from _channels(variable, channels)


def _channels(variable: Variable, channels: Channels) -> Iterator[Finding]:
    absent = channels.missing > _MOSTLY * channels.count
    constant = (channels.low == channels.high) & ~absent
    for kind, chosen, advice in ("mostly missing", absent, _IF_MISSING), ("constant", constant, _IF_CONSTANT):
        if len(own := np.flatnonzero(chosen)):
            text = f"is {kind} in {len(own):,} of its {variable.channels:,} channels: {listing(own)}."
            yield Finding.on(variable, kind, text, advice)


def _classes(survey: Survey) -> Iterator[Finding]:
    if not survey.view.pipeline.labels:
        return
    classes, total = np.array(survey.view.classes, object), np.sum(list(survey.class_rows.values()), axis=0)[:-1]
    for name in classes[total == 0]:
        yield Finding("empty class", name, "has no rows.", "Add files that hold it, or remove it from `labels`.")
    for split, rows in survey.class_rows.items():
        for name in classes[(rows[:-1] == 0) & (total > 0)]:
            yield Finding("empty class", name, f"has no rows in {split}.", "Add rows, or split by another key.")


def _weights(survey: Survey) -> Iterator[Finding]:
    weighter, control = survey.view.stats.weighter, survey.sums.control
    if weighter is None or control is None:
        return
    for name, counts in weighter.counts.items():
        if counts.any() and not counts.all():
            first = zip(weighter.bins.items(), np.argwhere(counts == 0)[0], strict=True)
            place = ", ".join(f"{axis} {edges[at]:g} to {edges[at + 1]:g}" for (axis, edges), at in first)
            empty = f"{np.count_nonzero(counts == 0):,} of the weighter's {counted(counts.size, 'bin')}"
            text = f"has no training rows in {empty}, the first at {place}."
            yield Finding("empty bins", name, text, "The spectra cannot be matched there: use wider bins.")
    if (share := control.effective_rows[-1] / len(survey.view)) < _FEW_EFFECTIVE:
        text = f"leaves an effective sample of {percent(share)} of the rows."
        yield Finding("uneven weights", "weight", text, "Try wider bins, or `weights.clip_percentile`.")


def _cuts(survey: Survey) -> Iterator[Finding]:
    for variable, rows, elements in survey.truncation():
        if rows > _HEAVY_CUT:
            loss = f"losing {percent(elements)} of its elements"
            text = f"is cut at {variable.length:,} in {percent(rows)} of the rows, {loss}."
            yield Finding(
                "truncation",
                variable.key,
                text,
                "Raise `length` and convert again: that reads no source.",
                variable.name,
            )


def _leaks(survey: Survey) -> Iterator[Finding]:
    advice = "Make sure that it is known without the truth."
    targets = defaultdict(list)
    for name, stored in Contents(survey.view.pipeline).targets.items():
        targets[stored].append(name)
    inputs = _distinct(
        [each for each in survey.with_role("input", "length") if each.key in survey.view.pipeline.inputs]
    )
    identified = identified_classes(survey, [each.quantity for each in inputs])
    for variable in inputs:
        quantity = variable.quantity
        if told := identified.get(quantity):
            yield Finding.on(variable, "gives the label away", f"alone identifies {listing(told)}.", advice)
        elif not quantity.is_length and (same := targets[str(quantity.source)]):
            yield Finding.on(variable, "gives the label away", f"is also the target {listing(same)}.", advice)
