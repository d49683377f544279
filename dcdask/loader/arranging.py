"""The options that choose or order the rows of a whole view, once for a loader."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from dcdask.columns import Array, offsets_of, stretches
from dcdask.loader.lengths import Ruler, group_of, lists_of
from dcdask.loader.options import LoaderOptions
from dcdask.pipeline.contents import ROW_BYTES
from dcdask.view import Blocks, Slab, View
from dcdask.view.choosing import at_most
from dcdask.view.gathering import copied
from dcdask.view.sorting import listed_view

_RUN_ROWS = 2**19  # sorted at once


def arranged(view: View, options: LoaderOptions) -> View:
    """The view whose stored order, shuffled or not, gives what the options ask for."""
    if not isinstance(options.order, str | None):
        view = listed_view(view, options.tag_column, options.order)
    if options.max_length is not None:
        view = at_most(view, [name for name, _ in lists_of(view, options)], options.max_length)
    sign = 1 if options.order == "sorted" else -1 if options.order == "sorted_reverse" else 0
    ruler = Ruler(lists_of(view, options) if sign else [], group_of(view, options))
    if not (sign or ruler.group) or not len(view) or _is_rising(keys for _, keys in _runs(view, ruler, sign)):
        return view
    return _sorted(view, _runs(view, ruler, sign))


def _runs(view: View, ruler: Ruler, sign: int) -> Iterator[tuple[View, Array]]:
    """Stretches of the view, with a key for each row: its group, in the order of first rows, then its length."""
    places: dict[int, int] = {}
    for run in map(view.only, stretches(view.blocks.rows, _RUN_ROWS)):
        length, group, _ = ruler.over(run)
        keys = sign * length.astype(np.int64)
        if group is not None:
            values, first, number = np.unique(group, return_index=True, return_inverse=True)
            for value in values[np.argsort(first)].tolist():
                places.setdefault(value, len(places))
            keys += np.array([places[value] << 32 for value in values.tolist()])[number]
        yield run, keys


def _is_rising(runs: Iterable[Array]) -> bool:
    last = -(2**32)
    for keys in runs:
        if (np.diff(keys, prepend=last) < 0).any():
            return False
        last = keys[-1]
    return True


def _sorted(view: View, runs: Iterable[tuple[View, Array]]) -> View:
    """Each run is copied in order. Their copies are merged by the block table alone, which cuts them at each key."""
    slabs: list[Slab] = []
    tables, block_keys = [], []
    for run, keys in runs:
        keys = keys[index := np.argsort(keys, kind="stable")]
        copy = copied(run, index, view.fields.keys() - {ROW_BYTES})
        before = offsets_of(copy.blocks.rows)
        cuts = np.union1d(before, np.flatnonzero(np.diff(keys)) + 1) if len(run) < len(view) else before
        block = np.searchsorted(before, cuts[:-1], side="right") - 1
        own = copy.blocks[block]
        shift = own.start - before[block]
        tables.append(replace(own, slab=own.slab + len(slabs), start=cuts[:-1] + shift, stop=cuts[1:] + shift))
        block_keys.append(keys[cuts[:-1]])
        slabs += copy.slabs
    blocks = Blocks.concatenate(tables)[np.argsort(np.concatenate(block_keys), kind="stable")]
    return replace(view, slabs=slabs, blocks=blocks).recounted()
