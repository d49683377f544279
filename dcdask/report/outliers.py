"""Files whose values are unlike those of their peers.

A file is described by shares: of its values below three cuts, and of missing ones. Shares are bounded, so chance
moves them by a known amount whatever the distribution, and however the elements of one row are correlated.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from dcdask.columns import Array
from dcdask.report.histograms import shares
from dcdask.report.survey import Profile, Survey, profile_of

_LEAST_SHIFT = 0.15
_CHANCE = 3.0  # by Hoeffding's inequality, chance moves a share of n rows by this over √n once in 3e7 times
_SPREADS = 8  # in median deviations of the peers: samples in slices of pt differ by design
_LEAST_PEERS = 3
_PURE = 0.9


def odd_files(survey: Survey) -> dict[str, list[str]]:
    """Each odd file, with the variables in which it is odd, the most striking first."""
    samples = {file.path: file.sample for file in survey.view.files}
    stores = {slab.path: slab.shelf.storage.url for slab in survey.view.slabs}
    peers: dict[object, list[str]] = defaultdict(list)
    for path, profile in survey.sums.files.items():  # a file of one class is compared with others of that class
        pure = profile.rows.max() > _PURE * profile.rows.sum()
        peers[stores.get(path), samples.get(path), int(profile.rows.argmax()) if pure else None].append(path)
    names = {each.quantity: each.name for each in reversed(survey.variables)}
    quantities = list(survey.histograms)
    each_row = shares(profile_of(survey.sums.filled.slots, survey.cuts), survey.sums.rows)
    found = {}
    for paths in (paths for paths in peers.values() if len(paths) >= _LEAST_PEERS):
        profiles = [survey.sums.files[path] for path in paths]
        rows = np.array([profile.rows for profile in profiles])
        excess = np.array([_excess(profiles, rows, at, own) for at, own in enumerate(each_row)])
        for path, line in zip(paths, excess.T, strict=True):
            if (line > 0).any():
                found[path] = [names[quantities[at]] for at in np.argsort(-line) if line[at] > 0]
    return found


def _excess(profiles: Sequence[Profile], rows: Array, quantity: int, each_row: Array) -> Array:
    """By how much each file's shares of one quantity lie further from its peers' than they may."""
    counts = np.array([profile.counts[quantity] for profile in profiles])
    expected = rows @ each_row  # from the file's own mixture of classes
    shift = shares(counts[:, :-1], counts[:, -1]) - shares(expected[:, :-1], expected[:, -1])
    evidence = np.minimum(rows.sum(axis=1), counts[:, -1])
    if (filled := evidence > 0).sum() < _LEAST_PEERS:
        return np.zeros(len(rows))
    apart = np.abs(shift - np.median(shift[filled], axis=0))
    chance = _CHANCE / np.sqrt(np.clip(evidence, 1, np.median(evidence[filled])))
    allowed = np.maximum(np.maximum(chance, _LEAST_SHIFT)[:, None], _SPREADS * np.median(apart[filled], axis=0))
    return (apart - allowed).max(axis=1)
