"""Gathering prepared rows into a batch, with padding and masks."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from dcdask.columns import Array, offsets_of
from dcdask.loader.buffers import Buffers
from dcdask.loader.prepare import Prepared, Preparer
from dcdask.pipeline.outputs import Output

Batch = dict[str, Any]
_LARGE = 256  # bytes from which a row's value is left where it was prepared, and found by its address


class Window:
    """Prepared rows that can be gathered in any order.

    `lines[key]` has a line for each row: its value if that is small, else where `loops.gather` finds it.
    """

    def __init__(self, preparer: Preparer, rows: int, pieces: Iterable[Prepared]) -> None:
        self.lines = {output.key: _empty_lines(output, rows) for output in preparer.outputs}
        self._held: list[Array] = []
        at = 0
        for piece in pieces:
            for output in preparer.outputs:
                lines = self.lines[output.key][at : at + piece.rows]
                self._fill(lines, output, *piece.values[output.key])
            at += piece.rows
        if at != rows:  # lines left empty would be read as addresses
            raise AssertionError(f"a window of {rows} rows got {at}")

    def _fill(self, lines: Array, output: Output, values: Array, offsets: Array | None) -> None:
        if _by_address(output):
            self._held.append(values := np.ascontiguousarray(values))
            offsets = np.arange(len(lines) + 1) if offsets is None else offsets
            lines[:, 0] = values.ctypes.data + offsets[:-1] * output.item_bytes
            lines[:, 1] = offsets[1:] - offsets[:-1]
        elif offsets is None:
            lines[...] = values
        else:
            lines[...] = np.fromiter(np.split(values, offsets[1:-1]), object, len(lines))


def _by_address(output: Output) -> bool:
    return output.dtype != "object" and (output.is_list or output.item_bytes >= _LARGE)


def _empty_lines(output: Output, rows: int) -> Array:
    return np.empty((rows, 2), np.int64) if _by_address(output) else np.empty((rows, *output.item), output.dtype)


Run = tuple[Window, Array]  # rows of a window, in the order wanted
Copy = tuple[Any, ...]  # a kernel and its arguments


class Assembler:
    def __init__(self, preparer: Preparer, trim: bool = False) -> None:
        """With `trim`, lists are padded to the batch's longest even where `length` is more."""
        self.preparer, self.trim = preparer, trim
        self._buffers = Buffers(most_idle=96)
        self._paddings: dict[tuple[str, int], Array] = {}

    def whole(self, pieces: Sequence[Prepared], most: int | None = None) -> Batch:
        """All rows of the pieces, or the first `most`, as one batch."""
        rows = sum(piece.rows for piece in pieces)
        return self([(Window(self.preparer, rows, pieces), np.arange(rows)[:most])])

    def __call__(self, runs: Sequence[Run]) -> Batch:
        return self.several([runs])[0]

    def several(self, batches: Sequence[Sequence[Run]]) -> list[Batch]:
        """All copying comes last: it empties the caches, and the interpreter is several times slower after that."""
        copies: list[Copy] = []
        made = [self._planned(runs, copies) for runs in batches]
        for copy, *arguments in copies:
            copy(*arguments)
        for output in self.preparer.outputs:
            is_final = self.preparer.is_planar(output) or self.preparer.is_ragged(output)
            for batch in () if is_final or (output.is_list and not _by_address(output)) else made:
                batch[output.key] = _laid_out(batch[output.key], output.layout)
        return made

    def _planned(self, runs: Sequence[Run], copies: list[Copy]) -> Batch:
        """The batch, whose large arrays are empty until the `copies` that this adds are made."""
        batch: Batch = {}
        for output in self.preparer.outputs:
            key, by_address = output.key, _by_address(output)
            taken = [window.lines[key].take(index, axis=0) for window, index in runs]
            lines = taken[0] if len(taken) == 1 else np.concatenate(taken)
            if not output.is_list:
                batch[key] = self._chained(output, lines, copies) if by_address else lines
                continue
            counts = lines[:, 1] if by_address else np.array(list(map(len, lines)), np.int64)
            if self.preparer.is_ragged(output):
                batch[key], batch[f"{key}_offsets"] = self._chained(output, lines, copies), offsets_of(counts)
                continue
            length = output.length
            if length is None or (self.trim and output.layout != "flat"):
                length = int(counts.max(initial=0) if length is None else min(counts.max(initial=0), length))
            if by_address:
                batch[key], mask = self._padded(output, lines, length, copies)
            else:
                mask = np.arange(length) < counts[:, None]
                batch[key] = _padded_text(lines, mask)
            if output.masked:
                batch[f"{key}_mask"] = mask
        return batch

    def _padded(self, output: Output, lines: Array, length: int, copies: list[Copy]) -> tuple[Array, Array]:
        from dcdask.loader.loops import gather  # importing Numba takes a while

        rows, planar = len(lines), self.preparer.is_planar(output)
        out = self._buffers.empty(
            (rows, output.item[-1], length) if planar else (rows, length, *output.item), output.dtype
        )
        mask = np.empty((rows, length), bool)
        if mask.size:
            if (key := (output.key, 1 << (length - 1).bit_length())) not in self._paddings:
                self._paddings[key] = _padding(output, key[1], planar)
            padding, item = self._paddings[key], out.itemsize if planar else output.item_bytes
            planes = out.view(np.uint8).reshape(rows, len(padding), -1)
            copies.append((gather, lines, item, padding, int(output.wrap), planes, mask))
        return out, mask

    def _chained(self, output: Output, lines: Array, copies: list[Copy]) -> Array:
        from dcdask.kernels import chain

        if not _by_address(output):
            return np.concatenate([np.empty(0, object), *lines])
        out = self._buffers.empty((int(lines[:, 1].sum()), *output.item), output.dtype)
        copies.append((chain, lines, output.item_bytes, out.reshape(-1).view(np.uint8)))
        return out


def _padding(output: Output, length: int, planar: bool) -> Array:
    """The bytes of an empty list, a line for each plane."""
    blank = np.empty((length, *output.item), output.dtype)
    blank[...] = np.array(output.pad, output.dtype)
    if output.wrap:
        blank[...] = 0
    return np.ascontiguousarray(blank.T if planar else blank.reshape(1, -1)).view(np.uint8)


def _padded_text(lines: Array, mask: Array) -> Array:
    out = np.full(mask.shape, "", object)
    out[mask] = np.concatenate([np.empty(0, object), *(line[: mask.shape[1]] for line in lines)])
    return out


def _laid_out(values: Array, layout: str) -> Array:
    if layout == "squeezed" and values.shape[-1] == 1:
        return values[..., 0]
    if layout == "flat":
        return values.reshape(len(values), int(np.prod(values.shape[1:])))
    return np.ascontiguousarray(np.moveaxis(values, -1, 1)) if layout == "channels_first" else values
