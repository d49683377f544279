"""Keep probabilities by class and bin, and the weight of a row."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dcdask.columns import Array, Columns, row_count
from dcdask.errors import DataError, PipelineError, listing, suggest, warn
from dcdask.pipeline import Contents, Pipeline
from dcdask.pipeline.truth import Weights

TABLE_CELLS = 10_000_000


@dataclass(frozen=True)
class Weighing:
    """The stored columns that a row's weight is made from."""

    names: frozenset[str]
    bins: tuple[str, ...]

    @classmethod
    def of(cls, pipeline: Pipeline) -> Self:
        weights, bins = pipeline.weights or Weights(), tuple(Contents(pipeline).bins)
        used = {"label": pipeline.labels, "weight_class": weights.classes, "weight_value": weights.value}
        return cls(frozenset({"weight_scale", *bins, *(name for name, given in used.items() if given)}), bins)

    def classes(self, columns: Columns) -> Array:
        for name in ("weight_class", "label"):
            if name in self.names:
                return columns[name].values
        return np.zeros(row_count(columns), np.int64)

    def values(self, columns: Columns) -> Array:
        """w, with its sample's scale."""
        scale = columns["weight_scale"].values
        return scale * columns["weight_value"].values if "weight_value" in self.names else scale


def cells_of(values: Sequence[Array], edges: Sequence[Sequence[float]], outside: str, rows: int) -> Array:
    """Each row's bin as one number; -1 for a missing value, and beyond the edges with `outside: zero`."""
    cell, lost = np.zeros(rows, np.int64), np.zeros(rows, bool)
    for column, axis in zip(values, edges, strict=True):
        x = column.astype(np.float64)
        lost |= ~np.isfinite(x)
        if outside == "zero":
            lost |= (x < axis[0]) | (x > axis[-1])
        cell = cell * (len(axis) - 1) + np.searchsorted(axis[1:-1], x, side="right")
    return np.where(lost, -1, cell)


@dataclass(frozen=True, eq=False)
class Weighter:
    """`keep[name]` is a class's keep probability K in each bin, and `counts[name]` its histogram H.

    A row's weight is K * w * `factor`.
    """

    bins: dict[str, list[float]]
    outside: str
    counts: dict[str, Array]
    keep: dict[str, Array]
    factor: float = 1.0
    unmatched: float = 1.0  # K for a row in no class

    @classmethod
    def fit(cls, weights: Weights, classes: Sequence[str], cells: Array, sums: Array) -> Self:
        """From the sum of |w| in each occupied (weight class, bin). `factor` is left at 1."""
        if len(classes) * math.prod(weights.shape) > TABLE_CELLS:
            raise PipelineError(f"weights.bins: bins times classes come to more than {TABLE_CELLS:,}. Use fewer bins.")
        counts = np.zeros((len(classes), math.prod(weights.shape)))
        binned = (cells >= 0).all(axis=1)
        np.add.at(counts, tuple(cells[binned].T), sums[binned])
        keep = _keep_table(weights, list(classes), counts)
        histograms, tables = (
            dict(zip(classes, each.reshape(len(classes), *weights.shape), strict=True)) for each in (counts, keep)
        )
        return cls(
            dict(weights.bins), weights.outside, histograms, tables, unmatched=float(weights.unmatched != "zero")
        )

    @functools.cached_property
    def _table(self) -> Array:
        """K with a last line for rows in no class, and a last column for rows in no bin."""
        keep = np.array([table.ravel() for table in self.keep.values()])
        return np.pad(np.pad(keep, ((0, 1), (0, 0)), constant_values=self.unmatched), ((0, 0), (0, 1)))

    def at(self, classes: Array, cells: Array) -> Array:
        return self._table[classes, cells]

    def probabilities(self, weighing: Weighing, columns: Columns) -> Array:
        """K for each row."""
        values = [columns[name].values for name in weighing.bins]
        cells = cells_of(values, list(self.bins.values()), self.outside, row_count(columns))
        return self.at(weighing.classes(columns), cells)

    def to_json(self) -> dict[str, Any]:
        tables = {
            key: {name: table.tolist() for name, table in getattr(self, key).items()} for key in ("counts", "keep")
        }
        bins = {
            name: [edge if math.isfinite(edge) else str(edge) for edge in edges] for name, edges in self.bins.items()
        }
        return {"bins": bins, "outside": self.outside, **tables, "factor": self.factor, "unmatched": self.unmatched}

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        tables: dict[str, Any] = {
            key: {name: np.array(table, float) for name, table in data[key].items()} for key in ("counts", "keep")
        }
        tables["bins"] = {name: list(map(float, edges)) for name, edges in data["bins"].items()}
        return cls(**data | tables)


def _keep_table(weights: Weights, classes: list[str], counts: Array) -> Array:
    filled = counts > 0
    used: Any = filled.any(axis=1)
    if not used.all() and (weights.method or weights.class_shares):
        empty = [name for name, has_rows in zip(classes, used, strict=True) if not has_rows]
        if weights.reference in empty:
            raise DataError(
                f"The reference class '{weights.reference}' has no training row within the weighter's bins. "
                "Add files that hold it, or choose another `weights.reference`."
            )
        warn(f"No training row within the weighter's bins is of the class {listing(empty)}. Its keep probability is 1.")
    if weights.reference is not None and weights.reference not in classes:
        raise PipelineError(
            f"weights.reference: there is no class '{weights.reference}'. {suggest(weights.reference, classes)}"
        )
    keep = np.ones_like(counts)
    for line in np.flatnonzero(used):
        own = counts[line, filled[line]]
        if weights.method == "reference":
            ratio = counts[classes.index(str(weights.reference)), filled[line]] / own
            top = np.percentile(ratio[ratio > 0], 100 - (weights.clip_percentile or 0)) if ratio.any() else 1
            keep[line, filled[line]] = np.minimum(ratio / top, 1)
        elif weights.method == "flat":
            solid = own[own > 0.01 * np.median(own)]
            floor = own.min() if weights.clip_percentile is None else np.percentile(solid, weights.clip_percentile)
            keep[line, filled[line]] = np.minimum(floor / own, 1)
        elif weights.method == "lowest":
            keep[line, filled[line]] = counts[used][:, filled[line]].min(axis=0) / own
    yields = (keep * counts).sum(axis=1)
    if lost := [name for name, total, has_rows in zip(classes, yields, used, strict=True) if has_rows and not total]:
        warn(f"Every row of the class {listing(lost)} gets weight 0: it shares no bin with the others. Use wider bins.")
    return np.where(filled, keep * _share_scales(weights, classes, yields)[:, None], 1)


def _share_scales(weights: Weights, classes: list[str], yields: Array) -> Array:
    if weights.class_shares is None or not yields.any():
        return np.ones(len(classes))
    shares = dict.fromkeys(classes, 1.0) if weights.class_shares == "equal" else weights.class_shares
    if odd := sorted(set(classes) ^ set(shares)):
        raise PipelineError(
            f"weights.class_shares: give a share for each of {listing(classes)}, and no other. See '{odd[0]}'."
        )
    supply = np.where(yields > 0, yields / [shares[name] for name in classes], np.inf)
    return supply.min() / supply
