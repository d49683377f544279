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

_NO_LISTS = np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Treatment:
    """Of one stored column."""

    settings: Array  # (channels, 4): center, scale, low, high
    missing: Sequence[float]


class Normaliser:
    def __init__(self, output: Output, treatments: Sequence[Treatment], buffers: Buffers) -> None:
        self._output, self._treatments, self._buffers = output, treatments, buffers
        self._edges = np.cumsum([0, *(len(each.settings) for each in treatments)]).tolist()
        self._plans: dict[tuple[Any, ...], list[tuple[list[int], tuple[Array, ...]]]] = {}

    def __call__(self, members: Sequence[Array], planar: Array | None) -> Array:
        """(elements, *item). For floats, `planar` may give the offsets of lists to lay out channel by channel."""
        output, count = self._output, len(members[0])
        dtype = np.dtype(output.dtype)
        dtype = np.dtype(np.float32) if dtype == np.float16 else dtype  # which the kernels cannot write
        shape = (count, *output.item)
        out = self._buffers.packed(shape, dtype) if dtype == output.dtype else np.empty(shape, dtype)
        if out.size and dtype.kind == "f":
            self._floats(members, _NO_LISTS if planar is None else planar, out.reshape(-1, output.item[-1]))
        elif out.size:
            self._integers(members, out.reshape(-1, output.item[-1]))
        if dtype.kind == "f" and any(values.dtype == np.float64 for values in members) and np.isinf(out).any():
            raise DataError(f"'{output.key}' holds a value that {dtype} cannot hold. Normalise or clip it.")
        return exact(out, output.dtype, output.key)

    def _floats(self, members: Sequence[Array], offsets: Array, out: Array) -> None:
        from dcdask import kernels
        from dcdask.loader import loops

        dtypes = tuple(values.dtype for values in members)
        if dtypes not in self._plans:
            self._plans[dtypes] = self._plan(dtypes)
        for numbers, arguments in self._plans[dtypes]:
            sources = [kernels.numeric(members[number]) for number in numbers]
            first, last = self._edges[numbers[0] : numbers[0] + 2]
            if last - first == 1:
                addresses = np.array([values.ctypes.data for values in sources])
                loops.normalise_columns(addresses, *arguments, np.ascontiguousarray(offsets, np.int64), out)
            elif len(members) == 1:
                loops.normalise_array(sources[0].reshape(-1), *arguments, out.reshape(-1))
            else:
                own = np.empty(sources[0].size, out.dtype)
                loops.normalise_array(sources[0].reshape(-1), *arguments, own)
                out[:, first:last] = own.reshape(len(out), -1)

    def _plan(self, dtypes: Sequence[np.dtype[Any]]) -> list[tuple[list[int], tuple[Array, ...]]]:
        """The members and arguments of each call of a kernel. Members of one channel and one dtype share a call."""
        from dcdask import kernels
        from dcdask.loader.lanes import LANES

        plan: list[tuple[list[int], tuple[Array, ...]]] = []
        sentinels, singles = [], defaultdict(list)
        for number, (treatment, dtype) in enumerate(zip(self._treatments, dtypes, strict=True)):
            sentinels.append(kernels.numeric(sentinels_for(treatment.missing, dtype)))
            if (channels := len(treatment.settings)) == 1:
                singles[dtype].append(number)
            else:
                plan.append(
                    (
                        [number],
                        (np.tile(treatment.settings.T, math.lcm(channels, LANES) // channels).copy(), sentinels[-1]),
                    )
                )
        for numbers in singles.values():
            places = np.array([(self._edges[number], len(sentinels[number])) for number in numbers])
            settings = np.concatenate([self._treatments[number].settings for number in numbers])
            table = np.stack([np.resize(sentinels[number], places[:, 1].max()) for number in numbers])
            plan.append((numbers, (places, settings, table)))
        return plan

    def _integers(self, members: Sequence[Array], table: Array) -> None:
        """They never pass through a float, which would round the wide ones."""
        for name, values, treatment, first in zip(
            self._output.columns, members, self._treatments, self._edges, strict=False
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
