"""The columns of two views, side by side.

The other view's rows are copied into the order of ours. Ours stay where they are, and a step reads the copy with them.
"""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dcdask.columns import Array, Column, Columns, concatenate, offsets_of
from dcdask.errors import UsageError, listing
from dcdask.hashing import fingerprint
from dcdask.pipeline.contents import ROW_BYTES
from dcdask.pipeline.model import TRAIN
from dcdask.pipeline.outputs import outputs
from dcdask.view.gathering import runs_of, scratch_for, served
from dcdask.view.matching import Keys, Tags, key_column
from dcdask.view.pairing import Side, paired
from dcdask.view.pooling import pooled_columns
from dcdask.view.recasting import Recast
from dcdask.view.schemas import Renaming, Schema, keys_of, renaming, slots
from dcdask.view.slabs import PART_ROW, Slab, Step, measured_list
from dcdask.view.sorting import taken
from dcdask.view.view import View
from dcdask.view.writing import recut

On = str | Sequence[str] | Mapping[str, str] | None
_OURS, _THEIRS = "this collection", "the other collection"


@dataclass(frozen=True, eq=False)
class Attach(Step):
    """Adds columns from `pieces`, which hold a line for each row that comes to this step of one slab, in order."""

    name: str
    names: frozenset[str]
    before: Slab  # which gives those rows
    starts: Array  # the part's row at which each of its blocks starts
    skips: Array  # how many rows come from the blocks before each, and from all
    pieces: Sequence[tuple[Slab, int, int]]

    @property
    def key(self) -> str:
        return self.name

    def _added(self, names: Collection[str]) -> set[str]:
        return {name for name in names if (measured_list(name) or name) in self.names}

    def needs(self, names: Collection[str]) -> set[str]:
        return {PART_ROW, *names} - self._added(names)

    def __call__(self, columns: Columns, names: Collection[str]) -> Columns:
        rows, added = columns[PART_ROW].values, self._added(names) | ({ROW_BYTES} & {*names})
        if added:
            theirs = self._read(self._skip(rows) if len(rows) else 0, len(rows), added)
            if ROW_BYTES in added:
                theirs[ROW_BYTES] = Column(theirs[ROW_BYTES].values + columns[ROW_BYTES].values)
            columns = columns | theirs
        return {name: columns[name] for name in names}

    def _skip(self, rows: Array) -> int:
        """How many rows come before these. Where they are only some of a block's, that block is counted again."""
        block = int(np.searchsorted(self.starts, rows[0], side="right")) - 1
        start, (skip, end) = int(self.starts[block]), self.skips[block : block + 2].tolist()
        is_whole = len(rows) == end - skip and np.searchsorted(self.starts, rows[-1], side="right") == block + 1
        if is_whole or start == rows[0]:
            return int(skip)
        return int(skip) + len(self.before.read(start, int(rows[0]), [PART_ROW])[PART_ROW])

    def _read(self, skip: int, rows: int, names: Collection[str]) -> Columns:
        found: list[Columns] = []
        for slab, start, stop in self.pieces:
            if skip < stop - start and (rows or not found):
                count = min(rows, stop - start - skip)
                found.append(slab.read(start + skip, start + skip + count, names))
                rows -= count
            skip = max(skip - (stop - start), 0)
        return concatenate(found)


def joined(
    a: View,
    b: View,
    on: On,
    keys: Renaming | None,
    tags: Tags | None,
    other_tags: Tags | None,
    *,
    lent: bool = False,
) -> View:
    """Each row of `a` with the batch keys of the row of `b` that has its key. `lent`: the caller sets statistics."""
    pairs = key_pairs(on, b.row_key)
    ours, theirs = [key_column(a, name) for name in pairs], [key_column(b, name) for name in pairs.values()]
    if (tags is not None and len(pairs) > 1) or (tags is None and other_tags is not None):
        raise UsageError("`tags` needs a single column in `on`, and `other_tags` needs `tags`.")
    names = _chosen(a, b, keys, pairs.values())
    if tags is not None:
        a, places = taken(a, next(iter(pairs)), tags)
    if other_tags is None:
        _check_comparable(a, b, ours, theirs)
        side = Side(a, ours, _OURS)
    else:
        own = Keys.listed(other_tags, b.fields[theirs[0]], "other_tags")
        if len(own.hashes) != (count := places.max(initial=-1) + 1):
            raise UsageError(f"There are {count:,} tags and {len(own.hashes):,} other_tags. Give one for each tag.")
        side = Side(a, own[places], own.where)
    if (learnt := [] if lent else _learnt_inputs(b, names)) and a.is_divided:
        raise UsageError(
            f"This is one side of a random split or a fold, and the statistics of {listing(learnt)} may have seen the "
            "other side. Join first and split afterwards, or give `stats_from`."
        )
    both, train_alike = _attached(side, Side(replace(b, executor=a.executor), theirs, _THEIRS), names)
    if not learnt or _keeps_statistics(a, b, train_alike):
        return both
    if TRAIN not in a.splits:
        raise UsageError(
            f"The two collections may be split differently, so {listing(learnt)} must be normalised by the training "
            "rows of the join, and there are none here. Join first and pick the split afterwards; or, for test data, "
            "give the join of the training data as `stats_from`."
        )
    measured = both.split(TRAIN).measured().inputs
    return both.with_stats(replace(both.stats, inputs=both.stats.inputs | {key: measured[key] for key in learnt}))


def _learnt_inputs(b: View, names: Mapping[str, str]) -> list[str]:
    """The new names of the inputs to take whose normalisation comes from data."""
    return [
        names[key]
        for key, spec in b.pipeline.inputs.items()
        if key in names and any(column.normalize in ("standard", "robust") for column in spec.resolved())
    ]


def _keeps_statistics(a: View, b: View, train_alike: bool) -> bool:
    """Whether those of `b` have seen no row that `a` holds out, and are those that its training rows get."""
    if a.pipeline.split_names == [TRAIN] or not len(a) or (TRAIN in a.splits and TRAIN not in b.pipeline.split_names):
        return True
    # Equal `splits` may hash other files or other tags, and test data does not tell how its parent was split.
    return a.pipeline.splits == b.pipeline.splits and TRAIN in a.pipeline.split_names and train_alike


def key_pairs(on: On, default: Sequence[str]) -> dict[str, str]:
    """For each of our key columns, theirs."""
    if isinstance(on, Mapping) and on:
        return dict(on)
    names = list(on) if isinstance(on, Iterable) and not isinstance(on, str) else [] if on is None else [on]
    return {name: name for name in names or default}


def _check_comparable(a: View, b: View, ours: Sequence[str], theirs: Sequence[str]) -> None:
    for own, other in zip(ours, theirs, strict=True):
        if a.fields[own].is_text != b.fields[other].is_text:
            raise UsageError(
                f"The key '{own}' is {a.fields[own].describe()} here, and '{other}' is {b.fields[other].describe()} in "
                f"{_THEIRS}. Give them one type."
            )


def _chosen(a: View, b: View, keys: Renaming | None, on: Collection[str]) -> dict[str, str]:
    """The new name of each key to take. Labels are taken where there are none yet."""
    label = ["label"] if b.pipeline.labels else []
    if keys is not None:
        names = renaming(keys, [*keys_of(b), *label], _THEIRS.capitalize())
    else:
        offered = [*keys_of(b), *label * (not a.pipeline.labels and not a.pipeline.weights)]
        names = {key: key for key in offered if key not in on or key in b.pipeline.inputs}
    if not names:
        raise UsageError(f"There is nothing to take from {_THEIRS} but the key itself. Name a key of it in `keys`.")
    return names


def _attached(side: Side, other: Side, names: Mapping[str, str]) -> tuple[View, bool]:
    """The join, and whether it pairs training rows with training rows alone."""
    a, b = side.view, other.view
    schema = Schema(a)
    labels = bool(b.pipeline.labels) and names.get("label") == "label" and not a.pipeline.labels
    own = {old: new for old, new in names.items() if old != "label" or not b.pipeline.labels}
    plain = {key for section, key, _ in slots(b.pipeline) if section == "metadata"} | {"label"}
    clashes = [
        new
        for old, new in names.items()
        if (schema.has(new) or (old in plain and not schema.is_free(new)))
        and not (labels and new == "label" and "label" not in a.fields and not a.pipeline.weights)
    ]
    if clashes:
        raise UsageError(
            f"Both collections have {listing(clashes)}. Choose and rename the keys to take, as in "
            f'keys={{"{clashes[0]}": "other_{clashes[0]}"}}.'
        )
    schema.add(1, b, own)
    if labels:
        schema.data["labels"] = {"column": "label", "unmatched": "keep"}
    elif "label" in names.keys() - own.keys():
        schema.add_metadata(names["label"])
        schema.fillings[1]["metadata", names["label"], 0] = "label"
    pipeline = schema.pipeline()
    ours, theirs = schema.sources(0, pipeline), schema.sources(1, pipeline) | ({"label": "label"} if labels else {})
    replaced = set(slots(a.pipeline).values()) - ours.keys()
    fields = {name: field for name, field in a.fields.items() if name not in replaced}
    fields |= {new: a.fields[old] for new, old in ours.items()} | {new: b.fields[old] for new, old in theirs.items()}
    outputs(pipeline, fields)  # refuses keys that collide
    stats = pooled_columns([(a, {key: key for key in keys_of(a)}), (b, own)], pipeline, fields)
    truth = b.stats if labels else a.stats
    stats = replace(stats, yields=truth.yields, classes=truth.classes, weighter=a.stats.weighter)
    if labels and b.pipeline.weights:  # those yields are weighted, and these rows are not
        stats = replace(stats, yields=[], classes=[])
    slabs = a.slabs
    if renamed := {new: old for new, old in ours.items() if new != old}:
        slabs = [slab.then(Recast({}, renamed)) for slab in slabs]
    train_alike = True
    if len(a):
        step = Recast({}, theirs)
        types = dict(b.fields) | {new: fields[new] for new in theirs}
        b = replace(b, fields=types, slabs=[slab.then(step) for slab in b.slabs])
        with scratch_for(b if len(b) else a) as scratch:
            requests, found = paired(side, other, runs := runs_of(b, theirs), scratch.storage)
            name = fingerprint("join", a.identity, b.identity, found.checksum)
            copy = served(b, scratch, requests, len(a), runs[0].most, name)
        slabs, train_alike = _with_steps(replace(a, slabs=slabs), copy, name, frozenset(theirs)), found.train_alike
    classes = b.classes if labels else a.classes
    both = replace(a, pipeline=pipeline, classes=classes, fields=fields, slabs=slabs, stats=stats)
    return recut(both.recounted()), train_alike


def _with_steps(a: View, copy: View, name: str, names: frozenset[str]) -> list[Slab]:
    """The slabs of `a`, each with the step that reads its rows of the copy."""
    slabs, bounds = list(a.slabs), offsets_of(a.blocks.rows)
    edges = offsets_of(np.bincount(copy.blocks.slab, copy.blocks.rows).astype(np.int64))
    for first, last in itertools.pairwise(np.flatnonzero(np.diff(a.blocks.slab, prepend=-1, append=-1))):
        slab, low, high = slabs[number := a.blocks.slab[first]], bounds[first], bounds[last]
        pieces = [
            (copy.slabs[n], int(max(low, edges[n]) - edges[n]), int(min(high, edges[n + 1]) - edges[n]))
            for n in range(np.searchsorted(edges, low, side="right") - 1, np.searchsorted(edges, high))
        ]
        slabs[number] = slab.then(
            Attach(name, names, slab, a.blocks.start[first:last], bounds[first : last + 1] - low, pieces)
        )
    return slabs
