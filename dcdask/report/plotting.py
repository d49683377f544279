"""`dc.plot`: one histogram, on axes that the caller may go on with."""

import functools
from collections.abc import Sequence, Sized
from typing import Any

import numpy as np

from dcdask.columns import Array, Columns
from dcdask.errors import UsageError
from dcdask.extras import require
from dcdask.report import drawing
from dcdask.report.groups import Grouping
from dcdask.report.histograms import BINS, Filled, Filler, even_edges, is_whole, shares
from dcdask.report.variables import Quantity, variable_named
from dcdask.report.weighting import Controller
from dcdask.stats.weighter import Weighing
from dcdask.view import View

MOST_BINS = 10_000
Bins = int | Sequence[float] | Array | None


def plot(
    view: View,
    column: str,
    by: str | None,
    bins: Bins,
    span: tuple[float, float] | None,
    weighted: bool,
    normalize: bool,
    log: bool | None,
    ax: Any,
    style: dict[str, Any],
) -> Any:
    if not len(view):
        raise UsageError("This view has no rows, so there is nothing to plot. Loosen its filter.")
    if weighted and view.stats.weighter is None:
        raise UsageError("The pipeline has no `weights`. Add them, or leave out `weighted`.")
    variable, grouping = variable_named(view, column), Grouping.by(view, by)
    filler = Filler({variable.quantity: _edges(view, variable.quantity, bins, span)}, len(grouping.curves.names))
    weigher = Controller(Weighing.of(view.pipeline), view.stats.weighter) if weighted and view.stats.weighter else None
    names = filler.names | grouping.names | (weigher.weighing.names if weigher else set())
    filled = view.fold(functools.partial(fill_histogram, filler, grouping, weigher), Filled.merge, names)
    (histogram,) = filler.histograms(filled).values()
    ax = ax or require("matplotlib.pyplot", "plot").subplots(figsize=(6, 3.8), layout="constrained")[1]
    heights = shares(histogram.counts, histogram.present) if normalize else histogram.counts
    drawing.by_curve(ax, histogram.edges, heights, grouping.curves, **style)
    ylabel = "share of " * normalize + "weighted " * weighted + variable.unit
    drawing.finish(ax, histogram.edges, variable.label, ylabel, as_shares=normalize, log=log)
    if variable.length:
        drawing.mark_length(ax, variable.length)
    return ax


def fill_histogram(filler: Filler, grouping: Grouping, weigher: Controller | None, columns: Columns) -> Filled:
    return filler(columns, grouping(columns), weigher.weights(columns) if weigher else None)


def _edges(view: View, quantity: Quantity, bins: Bins, span: tuple[float, float] | None) -> Array:
    """NumPy's for `bins` and `span`. Without `bins`, whole numbers get whole bins."""
    advice = f"Give `bins` as a count up to {MOST_BINS:,} or as rising finite edges, and `range` as (low, high)."
    count = BINS if bins is None else len(bins) - 1 if isinstance(bins, Sized) else bins
    if isinstance(bins, str) or count > MOST_BINS:
        raise UsageError(f"These bins cannot be used. {advice}")
    if span is None and not isinstance(bins, Sized):
        extent = functools.partial(find_extent, quantity)
        low, negated_high, whole = view.fold(extent, functools.partial(np.min, axis=0), quantity.names)
        span = (low, -negated_high) if np.isfinite(low) else (0, 1)
        if bins is None:
            return even_edges(span[0], span[1], bool(whole))
    try:
        edges = np.histogram_bin_edges([], BINS if bins is None else bins, span).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise UsageError(f"These bins cannot be used: {error}. {advice}") from None
    if len(edges) < 2 or not (np.diff(edges) > 0).all() or not np.isfinite(edges[-1] - edges[0]):
        raise UsageError(f"These bins cannot be used. {advice}")
    return edges


def find_extent(quantity: Quantity, columns: Columns) -> Array:
    """The least value, the least negated value, and whether all are whole numbers."""
    values, _ = quantity(columns)
    values = values if (finite := np.isfinite(values)).all() else values[finite]
    if not len(values):
        return np.array([np.inf, np.inf, True])
    return np.array([values.min(), -float(values.max()), is_whole(values[:100]) and is_whole(values)], np.float64)
