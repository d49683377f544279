"""Exact quantiles in bounded memory: each pass over the rows narrows an interval around each of them."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Protocol, TypeVar

import numpy as np

from dcdask.columns import Array, Columns
from dcdask.stats.tally import Tallier

R = TypeVar("R")
Channel = tuple[str, int]  # an input, and a channel's place in it
_LEVELS = np.array([0.16, 0.5, 0.84])
_REACH = 2.3  # by Cantelli's inequality, all three lie within this many standard deviations of the mean


class Fold(Protocol):
    """One pass over the training rows: `merge` of `function(columns)` over pieces of them."""

    def __call__(
        self, function: Callable[[Columns], R], merge: Callable[[Sequence[R]], R], names: Collection[str]
    ) -> R: ...


def robust(tallier: Tallier, fold: Fold, moments: Mapping[Channel, tuple[float, float, float]]) -> dict[Channel, Array]:
    """The 16th, 50th and 84th percentiles, as NumPy defines them, of channels with this count, mean and std."""
    places = {channel: _LEVELS * (count - 1) for channel, (count, _, _) in moments.items()}
    ranks = {channel: np.concatenate([np.floor(at), np.ceil(at)]) for channel, at in places.items()}
    spans = {
        channel: np.tile([mean - _REACH * std, mean + _REACH * std], (6, 1))
        for channel, (_, mean, std) in moments.items()
    }
    open_ = list(moments)
    while open_:
        buckets = int(np.clip(200_000 // len(open_), 16, 2048))
        edges = {channel: _edges(spans[channel], buckets) for channel in open_}
        names = {stored for name, _ in open_ for stored, _ in tallier.inputs[name]}
        for channel, (count, low, high) in fold(functools.partial(_bucket, tallier, edges), _merge, names).items():
            at = np.searchsorted(np.cumsum(count), ranks[channel], side="right")
            spans[channel] = np.column_stack([low[at], high[at]])
        open_ = [channel for channel in open_ if (spans[channel][:, 0] < spans[channel][:, 1]).any()]
    return {
        channel: span[:3, 0] + (span[3:, 0] - span[:3, 0]) * (places[channel] % 1) for channel, span in spans.items()
    }


def _edges(spans: Array, buckets: int) -> Array:
    """Each span cut evenly, and closed off at both ends so that its neighbours stay out."""
    low, high = np.unique(spans, axis=0).T
    steps = np.linspace(0, 1, buckets)[:, None]
    return np.unique(np.concatenate([(low * (1 - steps) + high * steps).ravel(), np.nextafter(high, np.inf)]))


def _bucket(tallier: Tallier, edges: Mapping[Channel, Array], columns: Columns) -> dict[Channel, Array]:
    """The count, least and greatest value in each bucket."""
    found = {}
    for name in {name for name, _ in edges}:
        for place, line in enumerate(tallier.channels(name, columns)):
            if (name, place) in edges:
                values = np.sort(line[np.isfinite(line)]).astype(np.float64)
                cuts = np.concatenate([[0], np.searchsorted(values, edges[name, place]), [len(values)]])
                count, padded = np.diff(cuts), np.append(values, 0)
                low, high = np.where(count, padded[cuts[:-1]], np.inf), np.where(count, padded[cuts[1:] - 1], -np.inf)
                found[name, place] = np.stack([count, low, high])
    return found


def _merge(results: Sequence[dict[Channel, Array]]) -> dict[Channel, Array]:
    stacks = ((channel, np.stack([result[channel] for result in results])) for channel in results[0])
    return {channel: np.stack([s[:, 0].sum(axis=0), s[:, 1].min(axis=0), s[:, 2].max(axis=0)]) for channel, s in stacks}
