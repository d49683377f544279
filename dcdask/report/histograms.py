"""Histograms of many quantities, filled where the view reads, and the choice of their bins."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dcdask import kernels
from dcdask.columns import Array, Columns
from dcdask.report.variables import Quantity
from dcdask.view import View

BINS = 40
_PILOT_BLOCKS, _PILOT_VALUES = 48, 12_000
_LARGEST = 1e300  # so that the width of a range is finite


@dataclass(frozen=True, eq=False)
class Histogram:
    """A line of `slots` for each curve: below the edges, each bin, above the edges, and missing.

    Bins are NumPy's: closed on the left, the last on both sides. `low` and `high` are each curve's extremes.
    """

    edges: Array
    slots: Array
    low: Array
    high: Array

    @property
    def counts(self) -> Array:
        return self.slots[:, 1:-2]

    @property
    def present(self) -> Array:
        return self.slots[:, :-1].sum(axis=1)

    @property
    def missing_share(self) -> float:
        return float(self.slots[:, -1].sum() / max(self.slots.sum(), 1))

    @property
    def beyond_share(self) -> float:
        return float(self.slots[:, [0, -2]].sum() / max(self.present.sum(), 1))


def shares(counts: Array, totals: Array | None = None) -> Array:
    """Each line over its total; 0 where that is 0."""
    totals = (counts.sum(axis=-1) if totals is None else totals)[..., None]
    return np.divide(counts, totals, out=np.zeros(counts.shape), where=totals != 0)


@dataclass(frozen=True, eq=False)
class Filled:
    """The histograms of all quantities in two arrays, so that merging is cheap. Missing values are in the last slot."""

    slots: Array  # (quantities, curves, slots)
    ends: Array  # (quantities, curves, 2): the least value, and the least of the negated values

    @classmethod
    def merge(cls, pieces: Sequence["Filled"]) -> "Filled":
        slots = functools.reduce(np.add, (piece.slots for piece in pieces))
        return cls(slots, functools.reduce(np.minimum, (piece.ends for piece in pieces)))


@dataclass(frozen=True, eq=False)
class Filler:
    edges: Mapping[Quantity, Array]
    curves: int

    @property
    def names(self) -> set[str]:
        return _names(self.edges)

    def __call__(self, columns: Columns, groups: Array, weights: Array | None = None) -> Filled:
        weights = np.ones(len(groups), np.int64) if weights is None else weights
        shape = len(self.edges), self.curves
        width = max(map(len, self.edges.values()), default=0) + 2
        filled = Filled(np.zeros((*shape, width), weights.dtype), np.full((*shape, 2), np.inf))
        for (quantity, edges), slots, ends in zip(self.edges.items(), filled.slots, filled.ends, strict=True):
            values, offsets = quantity(columns)
            fill(kernels.numeric(values), kernels.numeric(offsets), groups, weights, edges, slots, ends)
        return filled

    def histograms(self, filled: Filled) -> dict[Quantity, Histogram]:
        return {
            quantity: Histogram(edges, slots[:, [*range(len(edges) + 1), -1]], ends[:, 0], -ends[:, 1])
            for (quantity, edges), slots, ends in zip(self.edges.items(), filled.slots, filled.ends, strict=True)
        }


@kernels.kernel()
def fill(values: Array, offsets: Array, groups: Array, weights: Array, edges: Array, slots: Array, ends: Array) -> None:
    """Add each row's weight to the slot of each of its values. The bin is guessed as if edges were even."""
    bins, one = len(edges) - 1, np.uint64(1)  # unsigned indices spare Numba's check for negative ones
    first, last = edges[0], edges[bins]
    scale = bins / (last - first) * (1 - 1e-12)
    for row in range(len(groups)):
        group, weight = groups[row], weights[row]
        low, high = ends[group, 0], -ends[group, 1]
        line = slots[group]
        for i in range(np.uint64(offsets[row]), np.uint64(offsets[row + 1])):
            x = np.float64(values[i])
            if first <= x < last:
                at = np.uint64(np.int64((x - first) * scale))
                while x < edges[at]:
                    at -= one
                while x >= edges[at + one]:
                    at += one
                line[at + one] += weight
            elif x - x == 0:
                line[0 if x < first else bins if x == last else bins + 1] += weight
            else:
                line[-1] += weight
                continue
            low, high = min(low, x), max(high, x)
        ends[group, 0], ends[group, 1] = low, -high


def even_edges(low: float, high: float, whole: bool) -> Array:
    """Up to BINS even bins that cover a range. Whole numbers lie in the middle of theirs, equally many in each."""
    low, high = np.clip([low, high], -_LARGEST, _LARGEST)
    size = max(abs(low), abs(high))
    if whole and size < 2**50:
        width = -(-(high - low + 1) // BINS)
        return low - 0.5 + width * np.arange((high - low) // width + 2)
    margin = 0 if high - low > max(1e-10 * size, 1 / _LARGEST) else max(0.5, 1e-6 * size)
    return np.linspace(low - margin, high + margin, BINS + 1)


def pilot(view: View, quantities: Iterable[Quantity]) -> dict[Quantity, Array]:
    """Some finite values of each quantity, from blocks spread evenly over the view."""
    quantities = list(dict.fromkeys(quantities))
    blocks = np.unique(np.linspace(0, len(view.blocks) - 1, _PILOT_BLOCKS).round().astype(np.int64))
    sample = functools.partial(sample_values, quantities, _PILOT_VALUES // len(blocks))
    pieces = zip(*view.only(blocks).scan(sample, _names(quantities)), strict=True)
    return {quantity: np.concatenate(own) for quantity, own in zip(quantities, pieces, strict=True)}


def sample_values(quantities: Sequence[Quantity], most: int, columns: Columns) -> list[Array]:
    found, rng = [], np.random.default_rng(0)
    for quantity in quantities:
        values, _ = quantity(columns)
        values = (values if len(values) <= most else values[rng.integers(0, len(values), most)]).astype(np.float64)
        found.append(values[np.isfinite(values)])
    return found


def edges_for(sample: Array) -> Array:
    """Bins for the bulk of the values, so that a few outliers do not squeeze the others into one."""
    if not len(sample):
        return even_edges(0, 1, whole=False)
    sample = np.clip(sample, -_LARGEST, _LARGEST)
    least, low, high, most = np.quantile(sample, [0, 0.003, 0.997, 1], method="nearest")
    whole = is_whole(sample)
    reach = np.inf if low == high or (whole and most - least < BINS) else 0.15 * (high - low)
    low, high = max(least, low - reach), min(most, high + reach)
    if whole:
        return even_edges(np.ceil(low), np.floor(high), whole)
    step = 10 ** np.floor(
        np.log10(max((high - low) / 300, 1e-8 * abs(high), 1e-290))
    )  # a sample's 25.01 was a cut at 25
    low, high = (low, high) if low == high else (low // step * step, -(-high // step) * step)
    return even_edges(low, high, whole)


def is_whole(values: Array) -> bool:
    return bool((values == np.rint(values)).all())


def _names(quantities: Iterable[Quantity]) -> set[str]:
    return {name for quantity in quantities for name in quantity.names}
