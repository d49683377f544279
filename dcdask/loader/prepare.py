"""From stored values to those of a batch, still ragged: normalised, clipped, and 0 where missing."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from dcdask.columns import Array, Columns, Field, broadcast, exact
from dcdask.loader.buffers import Buffers
from dcdask.loader.direct import Direct, direct_keys
from dcdask.loader.normalise import Normaliser, Treatment
from dcdask.pipeline import Pipeline
from dcdask.pipeline.inputs import InputColumn
from dcdask.pipeline.outputs import Output, channel_count, outputs
from dcdask.stats import Stats
from dcdask.stats.missing import is_missing
from dcdask.stats.statistics import channels
from dcdask.stats.weighter import Weighing


@dataclass(frozen=True, eq=False)
class Prepared:
    """For each batch key, the values of some rows and, for a list, their offsets."""

    rows: int
    values: dict[str, tuple[Array, Array | None]]


class Preparer:
    """Prepares every key of a batch. It is small, and travels to wherever rows are read."""

    def __init__(
        self,
        pipeline: Pipeline,
        fields: Mapping[str, Field],
        stats: Stats,
        *,
        metadata: str | Iterable[str] = (),
        ragged: bool = False,
        resample: bool = False,
    ) -> None:
        self.outputs = outputs(pipeline, fields, [metadata] if isinstance(metadata, str) else metadata)
        self.ragged, self.resample = ragged, resample
        self.weighter, self.weighing = stats.weighter, Weighing.of(pipeline)
        self.names = {name for output in self.outputs for name in output.columns}
        self.names |= (weighed := self.weighing.names if self.weighter else set())
        self._sentinels = {name: target.missing for name, target in pipeline.targets.items()}
        self._planar = {
            output.key
            for output in self.outputs
            if output.is_list and output.layout == "channels_first" and not self.is_ragged(output)
            if output.role == "input" and np.dtype(output.dtype).kind == "f"
            if not any(fields[stored].shape for stored in output.columns)
        }
        self._normalisers, self.decoded, buffers = {}, Buffers(), Buffers()
        for output, (name, own) in zip(self.outputs, channels(pipeline, fields).items(), strict=False):
            lines = iter([(*stats.scaling(name, channel, column), *_bounds(column)) for channel, column in own.items()])
            treatments = [
                Treatment(
                    np.array(list(itertools.islice(lines, channel_count(fields[stored]))), np.float64),
                    () if pipeline.inputs[name].grid else column.missing,
                )
                for stored, column in zip(output.columns, pipeline.inputs[name].resolved(), strict=True)
            ]
            self._normalisers[name] = Normaliser(output, treatments, self.is_planar(output), buffers)
        self.direct = Direct(
            {key: self._normalisers[key] for key in direct_keys(self.outputs, fields, weighed)}, fields
        )
        others = (output for output in self.outputs if output.key not in self.direct.normalisers)
        self.other_names = {*weighed, *(name for output in others for name in output.columns)}

    def fix_lengths(self, lengths: Mapping[str, int]) -> None:
        """Pad these keys to one length in every batch."""
        self.outputs = [replace(output, length=lengths.get(output.key, output.length)) for output in self.outputs]

    def is_ragged(self, output: Output) -> bool:
        return self.ragged and output.is_list and output.length is None

    def is_planar(self, output: Output) -> bool:
        """Whether the memory of each prepared list holds (channels, elements), not (elements, *item)."""
        return output.key in self._planar

    def __call__(self, columns: Columns, made: Mapping[str, tuple[Array, Array | None]] | None = None) -> Prepared:
        """Some keys may be `made` already. The result shares no values with `columns`, so it keeps no block alive."""
        values = {
            each.key: made[each.key] if made and each.key in made else self._prepare(each, columns)
            for each in self.outputs
        }
        first, offsets = next(iter(values.values()))
        return Prepared(len(first) if offsets is None else len(offsets) - 1, values)

    def _prepare(self, output: Output, columns: Columns) -> tuple[Array, Array | None]:
        if output.role == "input":
            members = broadcast([(name, columns[name]) for name in output.columns])
            offsets = members[0].offsets
            return self._normalisers[output.key]([member.values for member in members], offsets), offsets
        if output.role == "weight" and self.weighter:
            keep = 1 if self.resample else self.weighter.probabilities(self.weighing, columns)
            return (keep * self.weighing.values(columns) * self.weighter.factor).astype(np.float32), None
        column = columns[output.columns[0]]
        values = exact(column.values, output.dtype, output.key)
        if output.role == "target" and values.dtype.kind == "f":
            return np.where(is_missing(column.values, self._sentinels[output.key]), np.nan, values), column.offsets
        return values.copy(), column.offsets


def _bounds(column: InputColumn) -> tuple[float, float]:
    low, high = column.clip or (None, None)
    return -np.inf if low is None else low, np.inf if high is None else high
