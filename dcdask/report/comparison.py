"""How far the variables of two surveys lie apart."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dcdask.columns import Array
from dcdask.markup import percent
from dcdask.report.findings import Finding
from dcdask.report.histograms import shares
from dcdask.report.survey import Survey
from dcdask.report.variables import Variable

_CHANCE = 2.5  # Kolmogorov's distribution exceeds this once in 130,000 times
_NOTABLE = 0.05


@dataclass(frozen=True, eq=False)
class Change:
    """`distance` is Kolmogorov's: the largest gap between the two cumulative shares, with missing values last."""

    variable: Variable
    within: str | None  # the class, where the change is mostly in one
    edges: Array
    slots: Array  # (2, slots): here, and in the other
    distance: float
    beyond_chance: float

    @property
    def is_notable(self) -> bool:
        return self.beyond_chance > _NOTABLE


def changes(here: Survey, other: Survey) -> list[Change]:
    """The variables that both have, the most changed first."""
    theirs = {each.name: each for each in other.variables}
    found = [_change(each, here, theirs[each.name], other) for each in here.variables if each.name in theirs]
    return sorted(found, key=lambda change: (change.beyond_chance <= 0, -change.distance))


def _change(variable: Variable, here: Survey, theirs: Variable, other: Survey) -> Change:
    slots = np.array([here.of(variable).slots, other.of(theirs).slots])
    rows = np.array([here.sums.rows, other.sums.rows])

    def between(within: str | None, slots: Array, rows: Array) -> Change:
        distance = np.abs(np.subtract(*np.cumsum(shares(slots), axis=1))).max()
        chance = _CHANCE * np.sqrt((1 / np.maximum(np.minimum(rows, slots.sum(axis=1)), 1)).sum())
        return Change(variable, within, here.of(variable).edges, slots, float(distance), float(distance - chance))

    overall = between(None, slots.sum(axis=1), rows.sum(axis=1))
    classes = [between(name, slots[:, at], rows[:, at]) for at, name in enumerate(here.curves.own)]
    worst = max(classes, key=lambda change: change.beyond_chance, default=overall)
    return worst if worst.beyond_chance > 1.5 * max(overall.beyond_chance, 0) else overall


def changed(found: Sequence[Change], other: str) -> Iterator[Finding]:
    for change in (change for change in found if change.is_notable):
        where = f" in the class {change.within}" if change.within else ""
        text = f"differs from {other}{where}, by {percent(change.distance)}."
        yield Finding("changed", change.variable.name, text, "Check that this is meant.")
