"""One input's stored columns as one array: normalised, clipped, and 0 where a value is missing."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dcdask.columns import Array, exact
from dcdask.errors import DataError
from dcdask.loader.buffers import Buffers
from dcdask.pipeline.outputs import Output
from dcdask.stats.missing import is_missing, sentinels_for


@dataclass(frozen=True, eq=False)
class Treatment:
    """Of one stored column."""

    settings: Array  # (channels, 4): center, scale, low, high
    missing: Sequence[float]

    def sentinels(self, dtype: np.dtype[Any]) -> Array:
        from dcdask import kernels

        return kernels.numeric(sentinels_for(self.missing, dtype))


class Normaliser:
    def __init__(self, output: Output, treatments: Sequence[Treatment], planar: bool, buffers: Buffers) -> None:
        """With `planar`, which needs floats, the memory of each list holds (channels, elements)."""
        self.output, self.treatments, self.planar, self._buffers = output, treatments, planar, buffers
        self.edges = np.cumsum([0, *(len(each.settings) for each in treatments)]).tolist()
        self._plans: dict[tuple[Any, ...], list[tuple[list[int], tuple[Array, ...]]]] = {}

    def allocate(self, count: int) -> Array:
        if self.output.dtype == "float16":  # which the kernels cannot write
            return np.empty((count, *self.output.item), np.float32)
        return self._buffers.packed((count, *self.output.item), self.output.dtype)

    def __call__(self, members: Sequence[Array], offsets: Array | None) -> Array:
        """(elements, *item)."""
        out = self.allocate(len(members[0]))
        if out.size and out.dtype.kind == "f":
            self._floats(members, offsets, out.reshape(-1, self.output.item[-1]))
        elif out.size:
            self._integers(members, out.reshape(-1, self.output.item[-1]))
        return self.checked(out, [values.dtype for values in members])

    def checked(self, out: Array, stored: Sequence[Any]) -> Array:
        if out.dtype.kind == "f" and np.float64 in stored and np.isinf(out).any():
            raise DataError(f"'{self.output.key}' holds a value that {out.dtype} cannot hold. Normalise or clip it.")
        return exact(out, self.output.dtype, self.output.key)

    def _floats(self, members: Sequence[Array], offsets: Array | None, out: Array) -> None:
        from dcdask import kernels
        from dcdask.loader import loops

        dtypes = tuple(values.dtype for values in members)
        if dtypes not in self._plans:
            self._plans[dtypes] = self._plan(dtypes)
        for numbers, arguments in self._plans[dtypes]:
            sources = [kernels.numeric(members[number]) for number in numbers]
            first, last = self.edges[numbers[0] : numbers[0] + 2]
            if last - first == 1:
                lines = arguments[0].copy()
                lines[:, loops.SOURCE], lines[:, loops.OUT] = [each.ctypes.data for each in sources], out.ctypes.data
                lists = np.array(offsets if self.planar else [0, len(out)], np.int64)
                loops.normalise_columns(lines, *arguments[1:], lists, loops.scratch_for(lines, out.dtype))
            elif len(members) == 1:
                loops.normalise_array(sources[0].reshape(-1), *arguments, out.reshape(-1))
            else:
                own = np.empty(sources[0].size, out.dtype)
                loops.normalise_array(sources[0].reshape(-1), *arguments, own)
                out[:, first:last] = own.reshape(len(out), -1)

    def _plan(self, dtypes: Sequence[np.dtype[Any]]) -> list[tuple[list[int], tuple[Array, ...]]]:
        """The members and arguments of each call of a kernel. Members of one channel and one dtype share a call."""
        from dcdask.loader.lanes import LANES

        plan: list[tuple[list[int], tuple[Array, ...]]] = []
        singles = defaultdict(list)
        for number, (treatment, dtype) in enumerate(zip(self.treatments, dtypes, strict=True)):
            if (channels := len(treatment.settings)) == 1:
                singles[dtype].append(number)
            else:
                settings = np.tile(treatment.settings.T, math.lcm(channels, LANES) // channels).copy()
                plan.append(([number], (settings, treatment.sentinels(dtype))))
        for dtype, numbers in singles.items():
            plan.append((numbers, column_plan([(0, 0, self, number) for number in numbers], dtype)))
        return plan

    def _integers(self, members: Sequence[Array], table: Array) -> None:
        """They never pass through a float, which would round the wide ones."""
        for name, values, treatment, first in zip(
            self.output.columns, members, self.treatments, self.edges, strict=False
        ):
            values = values.reshape(len(table), -1)
            low, high = treatment.settings[0, 2:]
            if treatment.missing or values.dtype.kind == "f":
                present = ~is_missing(values, treatment.missing)
                values = np.where(present, values, values.dtype.type(0))
            else:
                present = np.ones((1, 1), bool)
            target = table[:, first : first + values.shape[1]]
            if np.isinf(low) and np.isinf(high):
                target[...] = exact(values, table.dtype, name)
                continue
            below, above = present & (values < low), present & (values > high)
            target[...] = exact(np.where(below | above, values.dtype.type(0), values), table.dtype, name)
            for beyond, bound in (below, np.ceil(low)), (above, np.floor(high)):
                if beyond.any():
                    target[beyond] = exact(np.array([bound]), table.dtype, name)


def column_plan(
    columns: Sequence[tuple[int, int, Normaliser, int]], dtype: np.dtype[Any]
) -> tuple[Array, Array, Array]:
    """The kernels' `lines`, `settings` and `sentinels`, from each column's SOURCE, OUT, input and number in that."""
    treatments = [own.treatments[number] for _, _, own, number in columns]
    sentinels = [each.sentinels(dtype) for each in treatments]
    lines = [
        (source, out, own.output.item[-1], own.edges[number], own.planar, len(known))
        for (source, out, own, number), known in zip(columns, sentinels, strict=True)
    ]
    table = np.stack([np.resize(each, max(map(len, sentinels))) for each in sentinels])
    return np.array(lines, np.int64), np.concatenate([each.settings for each in treatments]), table
