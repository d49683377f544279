"""All that a report knows of a view's rows, from one pass over them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from dcdask.columns import Array, Columns
from dcdask.errors import UsageError
from dcdask.report.groups import Curves, Grouping, class_curves, class_rows
from dcdask.report.histograms import Filled, Filler, Histogram, edges_for, pilot
from dcdask.report.variables import Quantity, Variable, variables
from dcdask.report.weighting import Control, Controller
from dcdask.stats.weighter import Weighing
from dcdask.view import View

MOST_IMAGE_CHANNELS = 4
_IMAGE_SIDE = 64  # larger images are thinned to this many pixels a side
_LEVELS = [0.16, 0.5, 0.84]


@dataclass(frozen=True, eq=False)
class Profile:
    """A file's rows in each curve, and a few counts of each quantity: see `profile_of`."""

    rows: Array
    counts: Array


def profile_of(slots: Array, cuts: Array) -> Array:
    """From (quantities, ..., slots): the values up to each of three slots, the missing ones, and all."""
    running = np.cumsum(slots, axis=-1)
    below = np.take_along_axis(running, cuts.reshape(len(cuts), *[1] * (slots.ndim - 2), -1), axis=-1)
    return np.concatenate([below, slots[..., -1:], running[..., -1:]], axis=-1)


@dataclass(frozen=True, eq=False)
class Channels:
    """For each channel of an array: its least and greatest value, and how many of its `count` values are missing."""

    low: Array
    high: Array
    missing: Array
    count: int

    @classmethod
    def of(cls, values: Array) -> "Channels":
        """From (values, channels)."""
        values = values if values.dtype.kind == "f" else values.astype(np.float64)
        if not (present := np.isfinite(values)).all():
            values = np.where(present, values, np.nan)
        low, high = (each.reduce(values, initial=np.nan) for each in (np.fmin, np.fmax))
        return cls(low, high, len(values) - present.sum(axis=0), len(values))

    @classmethod
    def merge(cls, pieces: Sequence["Channels"]) -> "Channels":
        low, high, missing, count = zip(*(vars(piece).values() for piece in pieces), strict=True)
        return cls(np.fmin.reduce(low), np.fmax.reduce(high), np.sum(missing, axis=0), sum(count))


@dataclass(frozen=True, eq=False)
class Sums:
    """What is added up over the rows."""

    rows: Array  # in each curve
    filled: Filled
    cut: Array  # for each list: the rows longer than its `length`, the elements lost, and all elements
    images: dict[str, Array]  # the sum in each curve
    channels: dict[Quantity, Channels]  # of those that share a histogram
    files: dict[str, Profile]
    control: Control | None

    @classmethod
    def merge(cls, pieces: Sequence["Sums"]) -> "Sums":
        files: dict[str, Profile] = {}
        for path, new in (pair for piece in pieces for pair in piece.files.items()):
            files[path] = Profile(old.rows + new.rows, old.counts + new.counts) if (old := files.get(path)) else new
        controls = [piece.control for piece in pieces if piece.control]
        return cls(
            np.sum([piece.rows for piece in pieces], axis=0),
            Filled.merge([piece.filled for piece in pieces]),
            np.sum([piece.cut for piece in pieces], axis=0),
            {name: np.sum([piece.images[name] for piece in pieces], axis=0) for name in pieces[0].images},
            {each: Channels.merge([piece.channels[each] for piece in pieces]) for each in pieces[0].channels},
            files,
            Control.merge(controls) if controls else None,
        )


class SurveyRows:
    """The `Sums` of some rows. It is small, and travels to wherever rows are read."""

    def __init__(self, view: View, own: Sequence[Variable], curves: Curves, samples: Mapping[Quantity, Array]) -> None:
        self.grouping = Grouping.by_class(view, curves)
        self.filler = Filler({quantity: edges_for(sample) for quantity, sample in samples.items()}, len(curves.names))
        self.cuts = np.array([_cuts(sample, self.filler.edges[quantity]) for quantity, sample in samples.items()])
        self.lists = [each for each in own if each.role == "length"]
        self.wide = {each.quantity: each.channels for each in own if each.channels > 1}
        fields = {name: view.fields[name] for each in own for name in each.quantity.names}
        self.images = [name for name, field in fields.items() if len(field.shape) == 3 and not field.is_list]
        weighter = view.stats.weighter
        self.controller = weighter and Controller(Weighing.of(view.pipeline), weighter)
        self.by_file = not view.mixes_files  # small files that share a part say too little to be judged
        self.names = {*["source_file"] * self.by_file, *self.grouping.names, *self.filler.names}
        self.names |= self.controller.weighing.names if self.controller else set()

    def __call__(self, columns: Columns) -> Sums:
        groups = self.grouping(columns)
        rows, filled = np.bincount(groups, minlength=self.filler.curves), self.filler(columns, groups)
        files = {}
        if self.by_file and len(groups):
            counts = profile_of(filled.slots.sum(axis=1), self.cuts).astype(np.float32)
            files[columns["source_file"].values[0]] = Profile(rows, counts)
        cut = np.array([_cut(each, columns) for each in self.lists], np.int64)
        images = {name: _summed(thinned(columns[name].values), groups, len(rows)) for name in self.images}
        channels = {each: Channels.of(each(columns)[0].reshape(-1, count)) for each, count in self.wide.items()}
        return Sums(rows, filled, cut, images, channels, files, self.controller(columns) if self.controller else None)


def _cuts(sample: Array, edges: Array) -> Array:
    """The slots up to which about `_LEVELS` of the values lie."""
    running = np.searchsorted(np.sort(sample), edges) / max(len(sample), 1)
    return np.abs(running - np.array(_LEVELS)[:, None]).argmin(axis=1)


def _cut(variable: Variable, columns: Columns) -> list[int]:
    lengths, _ = variable.quantity(columns)
    lost = np.maximum(lengths - variable.length, 0) if variable.length else lengths[:0]
    return [int(np.count_nonzero(lost)), lost.sum(), lengths.sum()]


def thinned(images: Array, side: int = _IMAGE_SIDE) -> Array:
    """Few enough pixels and channels of (images, height, width, channels) to be drawn."""
    step = -(-max(images.shape[1:3]) // side)
    return np.nan_to_num(images[:, ::step, ::step, :MOST_IMAGE_CHANNELS], posinf=0, neginf=0)


def _summed(values: Array, groups: Array, count: int) -> Array:
    return np.array([values[groups == group].sum(axis=0, dtype=np.float64) for group in range(count)])


@dataclass(frozen=True, eq=False)
class Survey:
    name: str
    view: View
    class_rows: dict[str, Array]
    curves: Curves
    variables: list[Variable]
    histograms: dict[Quantity, Histogram]
    cuts: Array
    sums: Sums

    def of(self, variable: Variable) -> Histogram:
        return self.histograms[variable.quantity]

    def with_role(self, *roles: str) -> list[Variable]:
        return [each for each in self.variables if each.role in roles]

    def truncation(self) -> list[tuple[Variable, float, float]]:
        """For each list, the share of rows that its `length` cuts, and the share of elements lost."""
        lines = zip(self.with_role("length"), self.sums.cut, strict=True)
        return [(each, rows / len(self.view), lost / max(elements, 1)) for each, (rows, lost, elements) in lines]


def surveys(*named: tuple[str, View]) -> list[Survey]:
    """A survey of each view. They share their curves, and variables of one name share their bins."""
    names, views = zip(*named, strict=True)
    for name in (name for name, view in named if not len(view)):
        raise UsageError(
            f"This view of {name} has no rows to show. Loosen its filter, or convert without --stats-only."
        )
    counted = [class_rows(view) for view in views]
    curves = class_curves(*zip(views, counted, strict=True))
    owns = [variables(view) for view in views]
    pilots = [pilot(view, (each.quantity for each in own)) for view, own in zip(views, owns, strict=True)]
    found = []
    for name, view, rows, own, samples in zip(names, views, counted, owns, _pooled(owns, pilots), strict=True):
        measure = SurveyRows(view, own, curves, samples)
        sums = view.fold(measure, Sums.merge, measure.names)
        found.append(Survey(name, view, rows, curves, own, measure.filler.histograms(sums.filled), measure.cuts, sums))
    return found


def _pooled(
    owns: Sequence[Sequence[Variable]], pilots: Sequence[Mapping[Quantity, Array]]
) -> list[dict[Quantity, Array]]:
    """Each view's samples, joined with those of all that is linked to them by a shared name or quantity."""
    pools: dict[object, set[object]] = {}
    for place, own in enumerate(owns):
        for each in own:
            keys = (place, each.quantity), each.name
            pool = set().union(*(pools.get(key, {key}) for key in keys))
            pools |= dict.fromkeys(pool, pool)

    def joined(pool: set[object]) -> Array:
        return np.concatenate([pilots[key[0]][key[1]] for key in pool if isinstance(key, tuple)])

    return [{quantity: joined(pools[place, quantity]) for quantity in own} for place, own in enumerate(pilots)]
