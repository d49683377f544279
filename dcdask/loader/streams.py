"""Sorting blocks into streams of like content, so that each window can take its share of every kind."""

from dataclasses import dataclass

import numpy as np

from dcdask.columns import Array
from dcdask.view.blocks import Mixture

# Streams do not depend on the batch size, which may change on resuming. Each costs a window one more block to read.
# So while they are few they are refined for large batches, and beyond that only for usual ones: the variance that
# each row of a batch may add.
_FINE, _COARSE = 0.05 / 8192, 0.1 / 1024


@dataclass(frozen=True, eq=False)
class Streams:
    """`effect` is the variance of a window's class counts over that of as many rows drawn one by one."""

    of_block: Array
    effect: float = 0.0

    def variance_ratio(self, batch_size: float, window_rows: float) -> float:
        """Expected variance of a class's count in a batch, over that under a full permutation."""
        return 1 + batch_size / window_rows * (self.effect - 1)


def streams_of(content: Mixture, rows: Array, row_bytes: Array, windows: int) -> Streams:
    """Start with a stream for each dominant class and size of row; split the least uniform until all mix well."""
    shares = np.ascontiguousarray(content.shares.T, np.float32)
    top = shares.max(axis=0)
    weight = rows.astype(np.float32)
    heavy = np.log2(np.maximum(row_bytes / np.average(row_bytes, weights=rows), 1)).astype(np.int64) // 2
    kinds = np.where(top > 0.5, content.dominant.astype(np.int64) + 2, 0) * 16 + np.minimum(heavy, 15)
    order = np.argsort(kinds.astype(np.min_scalar_type(kinds.max())), kind="stable")
    members = np.split(order, np.flatnonzero(np.diff(kinds[order])) + 1)
    overall = (shares * weight).sum(axis=1, dtype=np.float64) / rows.sum()
    binomial = np.maximum(rows.sum() * overall * (1 - overall), 1)
    scatter = [_scatter(shares, weight, own) / binomial for own in members]
    window_rows, window_blocks = rows.sum() / windows, len(rows) // windows
    for _ in range(max(64, window_blocks)):
        effects = np.sum(scatter, axis=0)
        excess = _FINE if len(members) < max(16, window_blocks // 8) else _COARSE
        if effects.max() <= 1 + max(excess * window_rows, 0.05):
            break
        worst = int(np.argmax(effects))
        stream = int(np.argmax([each[worst] for each in scatter]))
        own = members[stream]
        line = shares[worst, own]
        above = line > min(np.average(line, weights=weight[own]), np.nextafter(line.max(), 0))
        halves = [own[~above], own[above]]
        if not all(map(len, halves)):
            break
        members[stream : stream + 1] = halves
        scatter[stream : stream + 1] = [_scatter(shares, weight, half) / binomial for half in halves]
    of_block = np.empty(len(rows), np.min_scalar_type(len(members)))
    for stream, own in enumerate(members):
        of_block[own] = stream
    return Streams(of_block, float(np.sum(scatter, axis=0).max()))


def _scatter(shares: Array, weight: Array, members: Array) -> Array:
    """For each class: the squared differences between its rows in each block and the stream's share, summed."""
    rows = weight[members]
    counts = shares.take(members, axis=1) * rows
    mean = counts.sum(axis=1, dtype=np.float64) / max(rows.sum(dtype=np.float64), 1e-30)
    counts -= mean.astype(np.float32)[:, None] * rows
    return np.square(counts, out=counts).sum(axis=1, dtype=np.float64)
