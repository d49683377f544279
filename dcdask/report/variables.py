"""What can be histogrammed: the channels of inputs and targets, list lengths, and expressions."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dcdask.columns import Array, Column, Columns
from dcdask.errors import UsageError
from dcdask.pipeline import Contents
from dcdask.pipeline.outputs import channel_count, outputs
from dcdask.stats.missing import is_missing
from dcdask.view import View
from dcdask.view.formula import Formula

MOST_CHANNELS = 16  # an array with more, such as an embedding, gets one histogram for them all


@dataclass(frozen=True)
class Quantity:
    """Numbers from each row. Equal quantities are measured once."""

    source: str | Formula  # a stored column, or an expression
    channel: int | None = None
    missing: tuple[float, ...] = ()
    is_length: bool = False

    @property
    def names(self) -> frozenset[str]:
        return frozenset([self.source]) if isinstance(self.source, str) else self.source.names

    def column(self, columns: Columns) -> Column:
        if isinstance(self.source, str):
            return columns[self.source]
        return self.source.scope(columns).evaluate(self.source.text)

    def __call__(self, columns: Columns) -> tuple[Array, Array]:
        """The numbers, flat and with NaN for sentinels, and the offsets of each row's."""
        column = self.column(columns)
        values, offsets = column.values, column.offsets
        if self.is_length and offsets is not None:
            values, offsets = np.diff(offsets), None
        if self.channel is not None:
            values = values[..., self.channel]
        if self.missing:
            values = np.where(is_missing(values, self.missing), np.nan, values)
        offsets = np.arange(len(values) + 1) if offsets is None else offsets
        return values.ravel(), offsets if values.ndim == 1 else offsets * math.prod(values.shape[1:])


@dataclass(frozen=True)
class Variable:
    """A quantity under the name that it has in one key of the batch."""

    role: Literal["input", "target", "length", "other"]
    key: str
    label: str
    quantity: Quantity
    unit: str  # what is counted: rows, elements or values
    length: int | None = None  # where the key's lists are cut
    channels: int = 1  # that share its histogram

    @property
    def name(self) -> str:
        return f"{self.key}.{self.label}" if self.role == "input" else self.label


def variables(view: View) -> list[Variable]:
    """Each channel of the inputs and the numeric targets, then the length of each list."""
    pipeline, contents = view.pipeline, Contents(view.pipeline)
    found: list[Variable] = []
    for key, spec in pipeline.inputs.items():
        for label, column, stored in zip(spec.labels(), spec.resolved(), contents.inputs[key], strict=True):
            found += _channels(view, "input", key, label, stored, () if spec.grid else column.missing)
    for key, target in pipeline.targets.items():
        if not view.fields[contents.targets[key]].is_text:
            found += _channels(view, "target", key, key, contents.targets[key], target.missing)
    for output in outputs(pipeline, view.fields):
        if output.is_list and not (output.role == "target" and pipeline.targets[output.key].like):
            lengths = Quantity(next(name for name in output.columns if view.fields[name].is_list), is_length=True)
            found.append(Variable("length", output.key, f"length of {output.key}", lengths, "rows", output.length))
    return found


def _channels(
    view: View, role: Literal["input", "target"], key: str, label: str, stored: str, missing: Sequence[float]
) -> Iterator[Variable]:
    field = view.fields[stored]
    count = channel_count(field)
    apart = 1 < count <= MOST_CHANNELS
    unit = _unit(field.is_list, field.shape[:-1] if apart else field.shape)
    for channel in range(count) if apart else [None]:
        name = label if channel is None else f"{label}[{channel}]"
        yield Variable(role, key, name, Quantity(stored, channel, tuple(missing)), unit, channels=1 if apart else count)


def _unit(is_list: bool, shape: Sequence[int]) -> str:
    return "values" if math.prod(shape) > 1 else "elements" if is_list else "rows"


def variable_named(view: View, text: str) -> Variable:
    """A column of an input (`pt`, `jet.pt`, `image[0]`), a target, or else an expression of stored columns."""
    if not isinstance(text, str):
        raise UsageError('Name the column as text, such as "jet_pt" or "count(part_pt)".')
    known = variables(view)
    named = [each for each in known if each.name == text] or [each for each in known if each.label == text]
    if len({each.quantity.source for each in named}) > 1:
        raise UsageError(f"Several inputs have a column '{text}'. Write {' or '.join(each.name for each in named)}.")
    if named:
        return named[0]
    quantity = Quantity(Formula(view, text))
    column = quantity.column({name: view.fields[name].empty() for name in quantity.names})
    if column.is_text:
        raise UsageError(f"'{text}' holds text, which has no histogram. Plot a number, with by={text!r}.")
    return Variable("other", text, text, quantity, _unit(column.offsets is not None, column.values.shape[1:]))
