"""How a notebook shows a collection and a weighter. Neither reads a row, nor needs Matplotlib."""

import dataclasses
from typing import Any, Self

import numpy as np
from markupsafe import Markup

from dcdask.errors import UsageError, listing
from dcdask.extras import require
from dcdask.markup import bar, beside, card, counted, facts, number, percent, table
from dcdask.pipeline.outputs import outputs
from dcdask.report.weighting import training_spectra, weight_curves
from dcdask.stats import Weighter
from dcdask.view import View


def collection_card(view: View, name: str) -> str:
    splits = [[split, rows, bar(rows / len(view))] for split, rows in view.splits.items()]
    return card(
        "DataCollection",
        f"{name}: {counted(len(view), 'row')}",
        beside(table(["split", "rows", ""], splits), batch_table(view)),
        facts({"classes": listing(view.classes, 30), "metadata": listing(view.pipeline.metadata, 30)}),
    )


def batch_table(view: View) -> Markup:
    lines = []
    for output in outputs(view.pipeline, view.fields):
        shape = ", ".join(["B", *("longest" if size is None else str(size) for size in output.shape)])
        lines.append(
            [output.key, output.dtype, f"({shape}{',' * (not output.shape)})" + " with a mask" * output.masked]
        )
    return table(["batch key", "type", "shape"], lines)


class ShownWeighter(Weighter):
    """A weighter that can draw itself."""

    @classmethod
    def of(cls, weighter: Weighter) -> Self:
        return cls(**{field.name: getattr(weighter, field.name) for field in dataclasses.fields(weighter)})

    def plot(self) -> Any:
        """Each class's spectrum in the training rows. Gives Matplotlib axes: a line for each axis, before and after."""
        from dcdask.report import drawing

        if not self.bins:
            raise UsageError("This weighter has no `bins`, so it has no spectra. Try dc.plot(COLUMN, weighted=True).")
        pyplot, count = require("matplotlib.pyplot", "plot"), len(self.bins)
        _, axes = pyplot.subplots(count, 2, figsize=(9, 3.1 * count), layout="constrained", squeeze=False)
        for line, (name, both) in zip(axes, training_spectra(self).items(), strict=True):
            for ax, sums, when in zip(line, both, ["before", "after"], strict=True):
                drawing.spectrum(ax, name, self.bins[name], sums, weight_curves(self), when)
        return axes

    def _repr_html_(self) -> str:
        lines = []
        for name, counts in self.counts.items():
            total, kept = counts.sum(), (counts * self.keep[name]).sum()
            share = kept / total if total else 0
            lines.append([name, total, kept, percent(share), bar(share), np.count_nonzero(counts == 0)])
        bins = {
            name: f"{counted(len(edges) - 1, 'bin')} from {number(edges[0])} to {number(edges[-1])}"
            for name, edges in self.bins.items()
        }
        header = ["class", "before", "after", "kept", "", "empty bins"]
        return card("Weighter", "of the training rows", table(header, lines), facts(bins))
