"""From a range of entries to the rows of a part: cuts, labels, weights, values and splits."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dcdask.columns import Array, Column, Columns, concatenate, take
from dcdask.conversion.labels import RowsError, classify, from_column
from dcdask.conversion.recipe import Recipe
from dcdask.conversion.splits import split_numbers
from dcdask.conversion.values import stored_columns
from dcdask.errors import PipelineError
from dcdask.expressions import Scope
from dcdask.sources.rows import RowSource

_FAULTS = {
    "unmatched": "{:,} in no class (set `labels.unmatched` to drop or keep)",
    "overlap": "{:,} in several classes (set `labels.overlap` to first)",
    "unweighted": "{:,} in none of `weights.classes` (add a class for them, or set `weights.unmatched` to zero)",
    "weight overlap": "{:,} in several of `weights.classes` (set `labels.overlap` to first)",
    "negative": "{:,} with a negative weight (set `weights.negative` to keep, abs or drop)",
    "not finite": "{:,} whose weight is not a finite number (use fill() in `weights.value`, or cut them in `select`)",
}


@dataclass(frozen=True, eq=False)
class Converted:
    """Rows in the order of their splits."""

    columns: Columns
    split_rows: list[int]
    facts: dict[str, Any]  # ledger; class_names or classes, if a column gives them; sum, for `per_sample`; split_values


def convert_entries(recipe: Recipe, origin: RowSource, steps: Sequence[int], summed: bool = True) -> Converted:
    """Convert the entries from the first of `steps` to the last. `summed` is off if another table has the sum."""
    work = _Work(recipe, origin, summed)
    columns = concatenate([work.step(start, stop) for start, stop in itertools.pairwise(steps)])
    if faults := [_FAULTS[name].format(count) for name, count in work.faults.items() if count]:
        raise RowsError(f"of the rows in its entries {steps[0]:,} to {steps[-1]:,}, there are {' and '.join(faults)}.")
    splits, met = split_numbers(recipe, origin, columns)
    if (np.diff(splits) < 0).any():
        columns = take(columns, np.argsort(splits, kind="stable"))
    facts: dict[str, Any] = {"ledger": work.ledger.tolist(), "sum": work.sum}
    if met is not None:
        facts["split_values"] = met
    if work.names is not None:
        facts["class_names"] = list(work.names)
    elif recipe.label_column:
        facts["classes"] = int(columns["label"].values.max(initial=-1)) + 1
    return Converted(columns, np.bincount(splits, minlength=len(recipe.pipeline.split_names)).tolist(), facts)


class _Work:
    def __init__(self, recipe: Recipe, origin: RowSource, summed: bool) -> None:
        self.recipe, self.origin, self.summed = recipe, origin, summed
        self.ledger = np.zeros(len(recipe.ledger), np.int64)
        self.faults: Counter[str] = Counter()
        self.names: dict[str, int] | None = None
        self.sum = 0.0

    def step(self, start: int, stop: int) -> Columns:
        recipe, pipeline = self.recipe, self.recipe.pipeline
        entries = self.origin.entries(recipe.program, start, stop)
        if self.summed and recipe.weights.per_sample:
            self.sum += float(entries.scalar(recipe.weights.per_sample.sum).sum(dtype=np.float64))
        rows = _Survivors(self.origin.rows(entries))
        for cut in pipeline.select:
            rows.keep(rows.scope.test(cut))
        self._label(rows)
        self._weigh(rows)
        self.ledger += [*rows.ledger, rows.scope.rows]
        provenance = {name: rows.scope[name] for name in self.origin.provenance(pipeline.row_key)}
        return stored_columns(recipe.contents.stored, rows.scope) | rows.truth | provenance

    def _label(self, rows: "_Survivors") -> None:
        labels = self.recipe.pipeline.labels
        if labels is None:
            rows.keep(np.ones(rows.scope.rows, bool))
            return
        if column := self.recipe.label_column:
            values = rows.scope.scalar(column)
            names = self.names or {}
            codes, several = from_column(values, str(labels.column), names), np.zeros(0, bool)
            self.names = names if values.dtype == object else None
        else:
            codes, several = classify(rows.scope, labels.classes or {})
        self.faults["unmatched"] += int((codes < 0).sum()) * (labels.unmatched == "error")
        self.faults["overlap"] += int(several.sum()) * (labels.overlap == "error")
        rows.truth["label"] = Column(codes)
        rows.keep((codes >= 0) | (labels.unmatched == "keep"))

    def _weigh(self, rows: "_Survivors") -> None:
        weights, labels = self.recipe.weights, self.recipe.pipeline.labels
        if weights.value:
            values = _numbers(rows.scope.scalar(weights.value), "weights.value")
            values = values.astype(np.result_type(values.dtype, np.float32))
            rows.truth["weight_value"] = Column(np.abs(values) if weights.negative == "abs" else values)
            self.faults["not finite"] += int((~np.isfinite(values)).sum())
            self.faults["negative"] += int((values < 0).sum()) * (weights.negative is None)
        if weights.negative == "drop":
            rows.keep(~(values < 0) if weights.value else np.ones(rows.scope.rows, bool))
        if weights.classes:
            codes, several = classify(rows.scope, weights.classes)
            labelled = rows.truth["label"].values >= 0 if labels else True
            self.faults["unweighted"] += int(((codes < 0) & labelled).sum()) * (weights.unmatched == "error")
            self.faults["weight overlap"] += int(several.sum()) * (not labels or labels.overlap == "error")
            rows.truth["weight_class"] = Column(codes)
        for text in weights.bins:
            _numbers(rows.scope.scalar(text), f"weights.bins.{text}")


def _numbers(values: Array, key: str) -> Array:
    if values.dtype == object:
        raise PipelineError(f"{key} gives text, where a number is needed.")
    return values


class _Survivors:
    """The rows that passed each test so far. Columns are cut once, however many tests there were."""

    def __init__(self, scope: Scope) -> None:
        self.scope = self._all = scope
        self._alive = np.ones(scope.rows, bool)
        self.ledger = [scope.rows]
        self.truth: Columns = {}

    def keep(self, passed: Array) -> None:
        self.ledger.append(int(len(passed) - passed.sum()))
        if self.ledger[-1]:
            self._alive[self._alive] = passed
            self.scope, self.truth = self._all.only(self._alive), take(self.truth, np.flatnonzero(passed))
