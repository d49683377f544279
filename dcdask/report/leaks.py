"""Quantities that tell a row's class on their own."""

import functools
from collections.abc import Iterator, Sequence

import numpy as np

from dcdask.columns import Array
from dcdask.report.groups import MOST_CURVES, Curves, Grouping
from dcdask.report.histograms import Filled, Filler, Histogram, shares
from dcdask.report.plotting import fill_histogram
from dcdask.report.survey import Survey
from dcdask.report.variables import Quantity

_OVERLAP, _LEAST_ROWS = 0.01, 30
_FEW_VALUES = 3  # enough in each class, where very many have a range of their own
_HISTOGRAMS = 10_000  # filled at once


def identified_classes(survey: Survey, quantities: Sequence[Quantity]) -> dict[Quantity, list[str]]:
    """For each quantity, the classes that it sets apart from all others."""
    view = survey.view
    if not view.pipeline.labels:
        return {}
    histograms: Iterator[tuple[Quantity, Histogram]]
    if set(view.classes) <= set(survey.curves.own):
        curves, rows = survey.curves, survey.sums.rows
        histograms = iter(survey.histograms.items())
    else:
        curves, rows = Curves(tuple(view.classes), "unlabelled"), np.sum(list(survey.class_rows.values()), axis=0)
        histograms = _refilled(survey, quantities, curves)
    return {quantity: [curves.own[at] for at in _apart(histogram, rows[:-1])] for quantity, histogram in histograms}


def _refilled(survey: Survey, quantities: Sequence[Quantity], curves: Curves) -> Iterator[tuple[Quantity, Histogram]]:
    """The survey's histograms with other curves. A pass reads only the few columns that it fills."""
    grouping, step = Grouping.by_class(survey.view, curves), max(_HISTOGRAMS // len(curves.names), 1)
    for start in range(0, len(quantities), step):
        filler = Filler({each: survey.histograms[each].edges for each in quantities[start:][:step]}, len(curves.names))
        fill = functools.partial(fill_histogram, filler, grouping, None)
        yield from filler.histograms(survey.view.fold(fill, Filled.merge, filler.names | grouping.names)).items()


def _apart(histogram: Histogram, rows: Array) -> Array:
    """The curves that share almost no bin with the others, or none of their range. Unlabelled rows do not count."""
    own, low, high, present = histogram.slots[:-1], histogram.low[:-1], histogram.high[:-1], histogram.present[:-1]
    sides = np.array([own, own.sum(axis=0) - own])
    starts, ends = np.sort(low[present > 0]), np.sort(high[present > 0])
    alone = np.searchsorted(starts, high, side="right") - np.searchsorted(ends, low) == 1
    if (solid := present >= _FEW_VALUES).sum() > MOST_CURVES and alone[solid].all():
        return np.flatnonzero(solid)
    parts = shares(sides)
    apart = (parts.min(axis=0).sum(axis=1) < _OVERLAP) | (alone & (parts[..., -1].max(axis=0) < 0.5))
    return np.flatnonzero(apart & (np.min([rows, rows.sum() - rows, *sides.sum(axis=2)], axis=0) >= _LEAST_ROWS))
