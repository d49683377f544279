"""Recordings: z-scores, windows and spectra. Each acts on one key of the shape (rows, steps, channels)."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dcdask import kernels
from dcdask.columns import Array
from dcdask.errors import UsageError
from dcdask.loader import Batch
from dcdask.loader.options import Transform, whole_number
from dcdask.transforms.basic import value_of

_TINY = 1e-13


def _signal(batch: Batch, key: str) -> tuple[Array, Array]:
    """The values, and the number of real steps in each row."""
    values, mask = value_of(batch, key), batch.get(f"{key}_mask")
    if values.ndim != 3 or values.dtype.kind != "f" or (mask is not None and mask.shape != values.shape[:2]):
        raise UsageError(
            f"'{key}' is {values.dtype}{list(values.shape)}, where floats of (rows, steps, channels) are needed. "
            "Use `layout: channels_last`, without ragged=True."
        )
    if mask is None or mask[:, -1:].all():
        return values, np.full(len(values), values.shape[1])
    return values, mask.sum(axis=1)


def zscore(key: str = "signal") -> Transform:
    """`(x - mean) / (std + 1e-13)` for each row and channel by itself. Padding is left out, and becomes 0."""

    def transform(batch: Batch, rng: np.random.Generator) -> Batch:
        values, counts = _signal(batch, key)
        lines = kernels.numeric(values.transpose(0, 2, 1))
        out = np.empty_like(lines)
        _standardise(lines, counts, out)
        return batch | {key: np.ascontiguousarray(out.transpose(0, 2, 1), values.dtype)}

    return transform


@kernels.kernel("reassoc", "nsz")
def _standardise(lines: Array, counts: Array, out: Array) -> None:
    for row in range(lines.shape[0]):
        count = counts[row]
        for channel in range(lines.shape[1]):
            line, target = lines[row, channel], out[row, channel]
            total = squares = 0.0
            for step in range(count):
                total += np.float64(line[step]) - line[0]  # so that a constant row has no spread at all
            mean = line[0] + total / count if count else 0.0
            for step in range(count):
                squares += (line[step] - mean) ** 2
            scale = 1 / (np.sqrt(squares / max(count, 1)) + _TINY)
            for step in range(count):
                target[step] = (line[step] - mean) * scale
            target[count:] = 0


def windows(size: int, key: str = "signal", *, step: int | None = None) -> Transform:
    """Cut each row into windows of `size` steps, and drop the remainder. The batch gets a row for each window.

    Lists with as many steps in each row, such as a target for each step, are cut alike. Every other key is repeated,
    so a window keeps its row's label and metadata.
    """
    size, stride = whole_number("size", size, 1), whole_number("step", size if step is None else step, 1)

    def transform(batch: Batch, rng: np.random.Generator) -> Batch:
        values, counts = _signal(batch, key)
        if any(name.endswith("_offsets") and name[:-8] in batch for name in batch):
            raise UsageError("windows cannot repeat ragged lists. Leave out ragged=True.")
        rows, places = np.nonzero(np.arange(0, values.shape[1], stride) + size <= counts[:, None])
        if not len(rows):
            raise UsageError(
                f"No row of this batch has the {size:,} steps of a window. Use smaller ones, or `select` longer rows."
            )
        alike = {name + end for name in batch if name == key or _in_step(batch, name, key) for end in ("", "_mask")}
        return {
            name: _frames(each, size, stride)[rows, places] if name in alike else each[rows]
            for name, each in batch.items()
        }

    return transform


def _in_step(batch: Batch, name: str, key: str) -> bool:
    mask = batch.get(f"{name}_mask")
    return (
        mask is not None and batch[name].shape[:2] == mask.shape and np.array_equal(mask, batch.get(f"{key}_mask", ()))
    )


def _frames(values: Array, size: int, step: int) -> Array:
    """A view of (rows, frames, size, ...)."""
    return np.moveaxis(sliding_window_view(values, size, axis=1)[:, ::step], -1, 2)


def log_spectrum(key: str = "signal", *, frame: int = 512, step: int = 32, fft_length: int | None = None) -> Transform:
    """`log(power + 1e-13)` of a short-time Fourier transform, as (rows, frames, frequencies, channels).

    Each frame is multiplied by a periodic Hann window, then padded or cut to `fft_length` (default: `frame`).
    """
    frame, step = whole_number("frame", frame, 1), whole_number("step", step, 1)
    length = whole_number("fft_length", frame if fft_length is None else fft_length, 1)
    window = np.hanning(frame + 1)[: min(frame, length), None]

    def transform(batch: Batch, rng: np.random.Generator) -> Batch:
        values, counts = _signal(batch, key)
        if values.shape[1] < frame:
            raise UsageError(f"'{key}' has {values.shape[1]:,} steps, fewer than a frame of {frame:,}. Use a smaller.")
        frames = _frames(values, frame, step)[:, :, :length]
        out = np.empty((*frames.shape[:2], length // 2 + 1, values.shape[2]), np.promote_types(values.dtype, "f4"))
        for row, own in enumerate(frames):  # one at a time stays in the CPU's cache
            spectrum = np.fft.rfft(own * window, length, axis=1)
            out[row] = spectrum.real**2 + spectrum.imag**2 + _TINY
        np.log(out, out=out)
        real = np.arange(frames.shape[1]) * step + frame <= counts[:, None]
        out[~real] = 0
        return batch | {key: out} | ({f"{key}_mask": real} if f"{key}_mask" in batch else {})

    return transform
