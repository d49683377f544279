"""Statistics for a join or mix, from those of its collections. No row is read, so every split gets the same."""

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from dcdask.columns import Field
from dcdask.pipeline import Pipeline
from dcdask.stats import Stats
from dcdask.stats.statistics import Line, channels, weight_classes
from dcdask.stats.weighter import Weighter
from dcdask.view.view import View

Member = tuple[View, Mapping[str, str]]  # a view, and the new names of the keys that are taken from it
# Evenly spaced quantiles of the normal distribution whose median is 0 and whose robust spread is 1.
_NORMAL = np.array([NormalDist().inv_cdf((n + 0.5) / 1025) for n in range(1025)]) / NormalDist().inv_cdf(0.84)


def pooled_columns(members: Sequence[Member], pipeline: Pipeline, fields: Mapping[str, Field]) -> Stats:
    """The statistics of inputs and targets, without yields or a weighter."""
    wanted = channels(pipeline, fields)
    lines: dict[tuple[str, str], dict[str, Line]] = defaultdict(dict)
    missing: dict[str, dict[str, int]] = {key: {} for key in pipeline.targets}
    for view, names in members:
        stats = view.stats
        for old, own in channels(view.pipeline, view.fields).items():
            for channel, new in zip(own, wanted.get(names.get(old, ""), ()), strict=False):
                if line := stats.inputs.get(old, {}).get(channel):
                    lines[names[old], new][stats.digest + old] = line
        for old, count in stats.target_missing.items():
            missing.get(names.get(old, ""), {})[stats.digest + old] = count
    inputs = {
        key: {channel: _pooled(list(lines[key, channel].values())) for channel in own if (key, channel) in lines}
        for key, own in wanted.items()
    }
    return Stats(inputs, {key: sum(counts.values()) for key, counts in missing.items()}, [], None)


def _pooled(lines: list[Line]) -> Line:
    """Exact but for `median` and `spread`."""
    missing, filled = sum(line["missing"] for line in lines), [line for line in lines if line["count"]]
    if len(filled) < 2:
        return (filled or lines)[0] | {"missing": missing}
    counts = [line["count"] for line in filled]
    low, high = min(line["min"] for line in filled), max(line["max"] for line in filled)
    mean = low if low == high else float(np.average([line["mean"] for line in filled], weights=counts))
    squares = np.average([line["std"] ** 2 + (line["mean"] - mean) ** 2 for line in filled], weights=counts)
    robust = _pooled_quantiles(filled) if all("median" in line for line in filled) else {}
    moments = {"count": sum(counts), "mean": mean, "std": math.sqrt(squares)}
    return {**moments, "min": low, "max": high, "missing": missing, **robust}


def _pooled_quantiles(lines: list[Line]) -> Line:
    """Quantiles cannot be merged. These are those of a mixture of normal distributions, one for each line.

    An average of the spreads would leave out how far the medians lie apart, and `clip` would then cut off everything.
    """
    values = np.concatenate([line["median"] + line["spread"] * _NORMAL for line in lines])
    weights = np.repeat([line["count"] for line in lines], len(_NORMAL))
    low, median, high = np.quantile(values, [0.16, 0.5, 0.84], weights=weights, method="inverted_cdf").tolist()
    return {"median": median, "spread": max(median - low, high - median)}


def with_pooled_truth(stats: Stats, views: Sequence[View], pipeline: Pipeline, classes: Sequence[str]) -> Stats:
    """With the class yields and weighter of all the views' training rows. Equal statistics count once."""
    distinct = list({view.stats.digest: view.stats for view in views}.values())
    yields: Counter[str] = Counter()
    weighter = distinct[0].weighter
    if pipeline.weights and len(distinct) > 1:
        weighter = _refitted([each.weighter for each in distinct if each.weighter], pipeline, classes)
        if not pipeline.weights.classes:
            yields.update({name: float((weighter.keep[name] * weighter.counts[name]).sum()) for name in classes})
    else:
        for each in distinct:
            yields.update(dict(zip(each.classes, each.yields, strict=True)))
    known = list(classes) if yields.keys() >= set(classes) else []
    return replace(stats, yields=[yields[name] for name in known], weighter=weighter, classes=known)


def _refitted(weighters: Sequence[Weighter], pipeline: Pipeline, classes: Sequence[str]) -> Weighter:
    assert pipeline.weights is not None
    names = weight_classes(pipeline, classes)
    counts = np.zeros((len(names), math.prod(pipeline.weights.shape)))
    for weighter in weighters:
        for name in weighter.counts.keys() & set(names):
            counts[names.index(name)] += weighter.counts[name].ravel()
    fitted = Weighter.fit(pipeline.weights, names, np.argwhere(counts), counts[counts != 0])
    rows = sum(weighter.factor * _total(weighter) for weighter in weighters)
    return replace(fitted, factor=rows / (_total(fitted) or 1))


def _total(weighter: Weighter) -> float:
    return sum(float((weighter.keep[name] * counts).sum()) for name, counts in weighter.counts.items())
