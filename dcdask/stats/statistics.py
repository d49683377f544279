"""The statistics of a version: what normalises inputs and weights rows."""

import functools
import json
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dcdask.columns import Array, Field
from dcdask.errors import DataError, UsageError, listing, warn
from dcdask.hashing import fingerprint
from dcdask.pipeline import Contents, Pipeline
from dcdask.pipeline.inputs import Fixed, InputColumn
from dcdask.pipeline.outputs import channel_count
from dcdask.stats.quantiles import Fold, robust
from dcdask.stats.tally import Tallier, Tally
from dcdask.stats.weighter import Weighter

Line = dict[str, Any]  # count, mean, std, min, max, missing; median and spread where a column is `robust`
_NEEDS = {"standard": ("mean", "std"), "robust": ("median", "spread")}


def channels(pipeline: Pipeline, fields: Mapping[str, Field]) -> dict[str, dict[str, InputColumn]]:
    """For each input, its channels by name, each with its column's settings."""
    contents = Contents(pipeline)
    found: dict[str, dict[str, InputColumn]] = {name: {} for name in pipeline.inputs}
    for name, spec in pipeline.inputs.items():
        for label, column, stored in zip(spec.labels(), spec.resolved(), contents.inputs[name], strict=True):
            count = channel_count(fields[stored])
            found[name] |= {label if count == 1 else f"{label}[{place}]": column for place in range(count)}
    return found


@dataclass(frozen=True, eq=False)
class Stats:
    inputs: dict[str, dict[str, Line]]
    target_missing: dict[str, int]
    yields: list[float]  # the sum of K |w| in each class
    weighter: Weighter | None
    classes: Sequence[str] = ()  # those of `yields`

    @classmethod
    def measure(
        cls, pipeline: Pipeline, fields: Mapping[str, Field], classes: Sequence[str], tally: Tally, fold: Fold
    ) -> Self:
        """From the tally of the training rows. `fold` goes over them again if an input is `robust`."""
        settings = channels(pipeline, fields)
        lines = map(_line, tally.moments)
        inputs = {name: {channel: next(lines) for channel in own} for name, own in settings.items()}
        wanted = {
            (name, place): inputs[name][channel]
            for name, own in settings.items()
            for place, (channel, column) in enumerate(own.items())
            if column.normalize == "robust"
        }
        moments = {key: (line["count"], line["mean"], line["std"]) for key, line in wanted.items() if line["count"]}
        quantiles = robust(Tallier(pipeline), fold, moments)
        for key, line in wanted.items():
            low, median, high = quantiles[key].tolist() if key in quantiles else (0.0, 0.0, 0.0)
            line |= {"median": median, "spread": max(median - low, high - median)}
        if void := [
            f"{name}.{channel}" for name, own in inputs.items() for channel, line in own.items() if not line["count"]
        ]:
            warn(f"No training row has a value for {listing(void)}, so it is not normalised.")
        weighter, yields = _weigh(pipeline, classes, tally)
        absent = dict(zip(pipeline.targets, tally.target_missing.tolist(), strict=True))
        return cls(inputs, absent, yields, weighter, list(classes) if yields else [])

    def scaling(self, name: str, channel: str, column: InputColumn) -> tuple[float, float]:
        """The center and scale of one channel."""
        if isinstance(column.normalize, Fixed):
            return column.normalize.center, column.normalize.scale
        if column.normalize == "none":
            return 0.0, 1.0
        center, spread = (self.inputs[name][channel][key] for key in _NEEDS[column.normalize])
        return center or 0.0, 1 / (spread or 1.0)

    def lent_to(self, pipeline: Pipeline, fields: Mapping[str, Field], classes: Sequence[str], origin: str) -> "Stats":
        """These statistics for another pipeline. Refuses one that needs what they lack."""
        inputs: dict[str, dict[str, Line]] = {}
        for name, own in channels(pipeline, fields).items():
            known = self.inputs.get(name, {})
            inputs[name] = {channel: known[channel] for channel in own if channel in known}
            for channel, column in own.items():
                if any(key not in known.get(channel, {}) for key in _NEEDS.get(str(column.normalize), ())):
                    raise UsageError(
                        f"{origin} has no `{column.normalize}` statistics for '{channel}' of the input '{name}'. "
                        "Take them from data with the same inputs, or give the column a center and scale."
                    )
        if pipeline.weights:
            wanted = list(pipeline.weights.bins), weight_classes(pipeline, classes)
            if not self.weighter or (list(self.weighter.bins), list(self.weighter.keep)) != wanted:
                raise UsageError(
                    f"{origin} has no weighter in {listing(wanted[0]) or 'one bin'} for the classes "
                    f"{listing(wanted[1])}. Take it from data with the same `weights`, or remove that section."
                )
        by_name = dict(zip(self.classes, self.yields, strict=False))
        classes = list(classes) if by_name.keys() >= set(classes) else []
        weighter = self.weighter if pipeline.weights else None
        return Stats(inputs, self.target_missing, [by_name[name] for name in classes], weighter, classes)

    @functools.cached_property
    def digest(self) -> str:
        return fingerprint(self.to_json())

    @property
    def rounded_digest(self) -> str:
        """Sums differ in their last bits from one processor to another. This one is the same on all."""
        inputs = json.loads(json.dumps(self.inputs), parse_float=lambda text: f"{float(text):.6e}")
        return fingerprint(inputs, self.weighter and self.weighter.to_json())

    def to_json(self) -> dict[str, Any]:
        weighter = self.weighter and self.weighter.to_json()
        return {
            "inputs": self.inputs,
            "target_missing": self.target_missing,
            "yields": self.yields,
            "weighter": weighter,
            "classes": list(self.classes),
        }

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        weighter: dict[str, Any] = {"weighter": data["weighter"] and Weighter.from_json(data["weighter"])}
        return cls(**data | weighter)


def weight_classes(pipeline: Pipeline, classes: Sequence[str]) -> list[str]:
    return list((pipeline.weights and pipeline.weights.classes) or (pipeline.labels and classes) or ["all"])


def _line(moments: Array) -> Line:
    count, mean, squares, low, high, missing = moments.tolist()
    if not count:
        return {"count": 0, "mean": None, "std": None, "min": None, "max": None, "missing": int(missing)}
    if low == high:  # rounding must not give a constant a spread
        mean, squares = low, 0.0
    if not math.isfinite(squares):
        raise DataError(f"An input holds values from {low:g} to {high:g}, too large to square. List them in `missing`.")
    return {
        "count": int(count),
        "mean": mean,
        "std": math.sqrt(squares / count),
        "min": low,
        "max": high,
        "missing": int(missing),
    }


def _weigh(pipeline: Pipeline, classes: Sequence[str], tally: Tally) -> tuple[Weighter | None, list[float]]:
    (label, fine, cell), (rows, sums) = tally.cells.T, tally.sums.T
    weighter = None
    if weights := pipeline.weights:
        own = fine if weights.classes else label
        weighter = Weighter.fit(weights, weight_classes(pipeline, classes), np.column_stack([own, cell]), sums)
        sums = sums * weighter.at(own, cell)
        if weights.outside == "edge" and (lost := int(rows[cell < 0].sum())):
            raise DataError(
                f"{lost:,} training row(s) have a missing value in {listing(weights.bins)}, and so lie in no bin. "
                "Use fill() in `weights.bins`, cut them in `select`, or set `weights.outside` to zero."
            )
        if not sums.sum() > 0:
            raise DataError("Every training row has weight 0. Check `weights.bins` and `weights.value`.")
        weighter = replace(weighter, factor=float(rows.sum() / sums.sum()))
    if not pipeline.labels:
        return weighter, []
    spellings = Counter(name.casefold() for name in classes if pipeline.labels.column and len(name) > 1)
    if alike := [name for name in classes if spellings[name.casefold()] > 1]:
        warn(f"The classes {listing(alike)} differ only in letter case. If they are one, spell them alike.")
    labelled = label >= 0
    present = np.bincount(label[labelled], rows[labelled], len(classes))
    if empty := [name for name, count in zip(classes, present, strict=True) if not count]:
        warn(f"No training row is of the class {listing(empty)}.")
    return weighter, np.bincount(label[labelled], sums[labelled], len(classes)).tolist()
