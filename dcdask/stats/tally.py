"""What one pass over training rows collects: moments for each channel, and the weighter's histogram."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dcdask.columns import Array, Columns, broadcast, row_count
from dcdask.hashing import fingerprint
from dcdask.pipeline import Contents, Pipeline
from dcdask.stats.missing import by_channel, is_missing
from dcdask.stats.weighter import Weighing, cells_of

COUNT, MEAN, SQUARES, MIN, MAX, MISSING = range(6)


@dataclass(frozen=True, eq=False)
class Tally:
    moments: Array  # a line for each channel of each input
    target_missing: Array
    cells: Array  # the occupied combinations of label, weight class and bin
    sums: Array  # for each of those: the rows, and the sum of |w|

    @classmethod
    def merge(cls, tallies: Sequence["Tally"]) -> "Tally":
        """The tally of all their rows. The result depends on the order only by rounding."""
        each = np.stack([tally.moments for tally in tallies])
        count = each[..., COUNT].sum(axis=0)
        with np.errstate(all="ignore"):
            mean = (each[..., COUNT] / np.maximum(count, 1) * each[..., MEAN]).sum(axis=0)
            squares = (each[..., SQUARES] + each[..., COUNT] * (each[..., MEAN] - mean) ** 2).sum(axis=0)
        ends = each[..., MIN].min(axis=0), each[..., MAX].max(axis=0)
        return cls(
            np.stack([count, mean, squares, *ends, each[..., MISSING].sum(axis=0)], axis=1),
            np.sum([tally.target_missing for tally in tallies], axis=0),
            *_summed(np.concatenate([t.cells for t in tallies]).T, np.concatenate([t.sums for t in tallies]).T),
        )

    def in_version(self, labels: Array | None, weight_scale: float) -> "Tally":
        """A part's tally with the version's class numbers, and the scale of its sample."""
        cells = self.cells if labels is None else np.column_stack([labels[self.cells[:, 0]], self.cells[:, 1:]])
        return replace(self, cells=cells, sums=self.sums * [1, abs(weight_scale)])


def _summed(cells: Collection[Array], sums: Collection[Array]) -> tuple[Array, Array]:
    """The sums for each distinct cell. Both come as a line for each of their columns; a cell's may hold -1."""
    shape = tuple(int(line.max(initial=0)) + 2 for line in cells)
    flat, size = np.ravel_multi_index(tuple(line.astype(np.int64) + 1 for line in cells), shape), math.prod(shape)
    present, index = (np.arange(size), flat) if size <= len(flat) else np.unique(flat, return_inverse=True)
    used = np.bincount(index, minlength=len(present)) > 0
    totals = [np.bincount(index, line, len(present))[used] for line in sums]
    return np.column_stack(np.unravel_index(present[used], shape)) - 1, np.column_stack(totals)


class Tallier:
    """Tallies rows for one pipeline. `digest` changes with whatever a tally depends on."""

    def __init__(self, pipeline: Pipeline) -> None:
        contents = Contents(pipeline)
        self.inputs = {
            name: [
                (stored, () if spec.grid else tuple(column.missing))
                for stored, column in zip(contents.inputs[name], spec.resolved(), strict=True)
            ]
            for name, spec in pipeline.inputs.items()
        }
        self.targets = [(contents.targets[name], target.missing) for name, target in pipeline.targets.items()]
        self.weighing = Weighing.of(pipeline)
        self.edges = list(pipeline.weights.bins.values()) if pipeline.weights else []
        self.outside = pipeline.weights.outside if pipeline.weights else "edge"
        own = [*contents.inputs.values(), list(contents.targets.values())]
        self.names = {stored for each in own for stored in each} | self.weighing.names
        self.digest = fingerprint(
            list(self.inputs.values()), self.targets, self.weighing.bins, self.edges, self.outside
        )

    def channels(self, name: str, columns: Columns) -> Iterator[Array]:
        """The values of each channel of an input. Per-row values count once for each element."""
        members = self.inputs[name]
        for (_, missing), column in zip(members, broadcast([(s, columns[s]) for s, _ in members]), strict=True):
            yield from by_channel(column.values, missing)

    def __call__(self, columns: Columns) -> Tally:
        moments = [_moments(values) for name in self.inputs for values in self.channels(name, columns)]
        targets = [(columns[stored], missing) for stored, missing in self.targets]
        absent = [0 if column.is_text else is_missing(column.values, missing).sum() for column, missing in targets]
        rows = row_count(columns)
        label, fine = (
            columns[name].values if name in self.weighing.names else np.zeros(rows, np.int64)
            for name in ("label", "weight_class")
        )
        cell = cells_of([columns[name].values for name in self.weighing.bins], self.edges, self.outside, rows)
        sums = [np.ones(rows), np.abs(self.weighing.values(columns))]
        return Tally(np.reshape(moments, (-1, 6)), np.array(absent, np.int64), *_summed([label, fine, cell], sums))

    def pack(self, tally: Tally) -> dict[str, Array]:
        """The arrays for a part's side file."""
        return {"tally": np.array(self.digest), **vars(tally)}

    def unpack(self, side: Mapping[str, Array]) -> Tally | None:
        """The tally in a side file, unless it was made with other sentinels or bins."""
        if str(side.get("tally")) != self.digest:
            return None
        return Tally(side["moments"], side["target_missing"], side["cells"], side["sums"])


def _moments(values: Array) -> Array:
    """Of one channel."""
    from dcdask import kernels
    from dcdask.stats import loops

    values = kernels.numeric(values)
    out = np.zeros(6)
    out[MIN], out[MAX] = (values.min(), values.max()) if len(values) else (np.inf, -np.inf)
    all_finite = bool(np.isfinite(out).all())
    loops.moments(values, int(all_finite), out)
    if not all_finite:
        finite = values[np.isfinite(values)].astype(np.float64)
        out[MIN], out[MAX] = finite.min(initial=np.inf), finite.max(initial=-np.inf)
    out[MISSING] = len(values) - out[COUNT]
    return out
