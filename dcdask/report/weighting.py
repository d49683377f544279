"""What the weighter does to a view's rows: spectra before and after, and the effective sample size."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dcdask.columns import Array, Columns, row_count
from dcdask.report.groups import Curves
from dcdask.report.histograms import shares
from dcdask.stats.weighter import Weighing, Weighter, cells_of


def weight_curves(weighter: Weighter) -> Curves:
    return Curves.of({name: counts.sum() for name, counts in weighter.counts.items()})


def training_spectra(weighter: Weighter) -> dict[str, Array]:
    """`Control.spectra` of the rows that the weighter was made from, out of its own tables."""
    curves = weight_curves(weighter)
    counts, keep = (np.array(list(tables.values())) for tables in (weighter.counts, weighter.keep))
    both = np.zeros((len(curves.names), 2, *counts.shape[1:]))
    np.add.at(both, curves.numbers(list(weighter.keep))[:-1], np.stack([counts, counts * keep], axis=1))
    axes = set(range(2, both.ndim))
    return {name: both.sum(axis=tuple(axes - {2 + at})).swapaxes(0, 1) for at, name in enumerate(weighter.bins)}


@dataclass(frozen=True, eq=False)
class Control:
    spectra: dict[str, Array]  # for each axis (2, curves, bins): the sums of |w| and of K |w|
    outside: Array  # for each axis: the rows beyond its edges
    sums: Array  # (4, curves): rows, and the sums of K, of the weight and of its square

    @classmethod
    def merge(cls, pieces: Sequence["Control"]) -> "Control":
        spectra = {name: np.sum([piece.spectra[name] for piece in pieces], axis=0) for name in pieces[0].spectra}
        return cls(spectra, np.sum([p.outside for p in pieces], axis=0), np.sum([p.sums for p in pieces], axis=0))

    @property
    def effective_rows(self) -> Array:
        """Kish's effective sample size of each curve and lastly of all: as precise as so many unweighted rows."""
        _, _, total, squares = np.column_stack([self.sums, self.sums.sum(axis=1)])
        return shares(total[:, None] ** 2, squares)[:, 0]


@dataclass(frozen=True, eq=False)
class Controller:
    weighing: Weighing
    weighter: Weighter

    def weights(self, columns: Columns) -> Array:
        """What batches hold as `weight`."""
        keep = self.weighter.probabilities(self.weighing, columns)
        return keep * self.weighing.values(columns) * self.weighter.factor

    def __call__(self, columns: Columns) -> Control:
        weighter, weighing, rows = self.weighter, self.weighing, row_count(columns)
        curves = weight_curves(weighter)
        groups, count = curves.numbers(list(weighter.keep))[weighing.classes(columns)], len(curves.names)
        keep, sizes = weighter.probabilities(weighing, columns), np.abs(weighing.values(columns))
        edges = list(weighter.bins.values())
        values = [columns[name].values for name in weighing.bins]
        cells = cells_of(values, edges, weighter.outside, rows)
        outside = [np.count_nonzero((x < axis[0]) | (x > axis[-1])) for x, axis in zip(values, edges, strict=True)]
        shape, inside = [len(axis) - 1 for axis in edges], cells >= 0
        spectra = {}
        for at, (name, bins) in enumerate(zip(weighter.bins, shape, strict=True)):
            slots = groups[inside] * bins + np.unravel_index(cells[inside], shape)[at]
            sums = [np.bincount(slots, each[inside], count * bins) for each in (sizes, keep * sizes)]
            spectra[name] = np.reshape(sums, (2, count, bins))
        weights = self.weights(columns)
        totals = [np.bincount(groups, each, count) for each in (None, keep, weights, weights**2)]
        return Control(spectra, np.array(outside), np.array(totals))
