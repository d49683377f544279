"""The rows of two views as one."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from dcdask.columns import Array, Columns, Field
from dcdask.errors import DataError, UsageError, listing
from dcdask.hashing import fingerprint, row_hash
from dcdask.view.blocks import Blocks, Mixture
from dcdask.view.slabs import Slab, Step
from dcdask.view.view import View

_SAME = ("define", "inputs", "labels", "targets", "weights")


@dataclass(frozen=True)
class Cast(Step):
    dtypes: Mapping[str, str]

    @property
    def key(self) -> str:
        return fingerprint("cast", self.dtypes)

    def needs(self, names: Collection[str]) -> set[str]:
        return set(names)

    def __call__(self, columns: Columns, names: Collection[str]) -> Columns:
        cast = self.dtypes.keys() & columns.keys()
        return columns | {
            name: columns[name].with_values(columns[name].values.astype(self.dtypes[name])) for name in cast
        }


def added(a: View, b: View) -> View:
    """The rows of `a`, then those of `b`. Refuses views that differ in more than their rows, or share one."""
    fields = _common_fields(a, b)
    if list(a.classes) != list(b.classes):
        raise UsageError(
            f"Cannot add views with different classes: {listing(a.classes)} and {listing(b.classes)}. "
            "Convert both with the same `labels.classes`, or into one store with --append."
        )
    if a.stats.digest != b.stats.digest:
        raise UsageError(
            "Cannot add views with different statistics: their rows would be normalised or weighted differently. "
            "Write `a + b.with_stats(a)`, then call `recompute_stats()` on the sum if it should have its own."
        )
    if shared := _shared_rows(a, b):
        path, count = shared
        raise UsageError(
            f"Cannot add views that overlap: {count:,} rows of {path} are in both, and would come twice in an epoch. "
            "Filter them out of one view."
        )
    return chained(a, b, fields)


def chained(a: View, b: View, fields: Mapping[str, Field]) -> View:
    """Both block tables, without any check."""
    blocks = Blocks.concatenate([a.blocks, replace(b.blocks, slab=b.blocks.slab + len(a.slabs))])
    keep = Mixture.concatenate([a.known_keep, b.known_keep]) if a.known_keep and b.known_keep else None
    known = {file.identity for file in a.files}
    files = [
        *a.files,
        *(file if b.ledger == a.ledger else replace(file, ledger=[]) for file in b.files if file.identity not in known),
    ]
    slabs = [*_cast(a, fields), *_cast(b, fields)]
    return replace(
        a, fields=fields, slabs=slabs, blocks=blocks, files=files, known_keep=keep, draws=max(a.draws, b.draws)
    )


def _cast(view: View, fields: Mapping[str, Field]) -> list[Slab]:
    step = Cast({name: field.dtype for name, field in fields.items() if field.dtype != view.fields[name].dtype})
    return [slab.then(step) if step.dtypes else slab for slab in view.slabs]


def _common_fields(a: View, b: View) -> dict[str, Field]:
    advice = "Convert both with one pipeline, or combine them with dcdask.mix."
    if differ := [name for name in _SAME if getattr(a.pipeline, name) != getattr(b.pipeline, name)]:
        raise UsageError(
            f"Cannot add views with different schemas: their pipelines differ in {listing(differ)}. {advice}"
        )
    if odd := sorted(a.fields.keys() ^ b.fields.keys()):
        raise UsageError(f"Cannot add views with different schemas: only one has the columns {listing(odd)}. {advice}")
    try:
        return {
            name: own if own is b.fields[name] else Field.common(name, [own, b.fields[name]])
            for name, own in a.fields.items()
        }
    except DataError as error:
        raise UsageError(f"Cannot add views with different schemas: {error} {advice}") from None


def _shared_rows(a: View, b: View) -> tuple[str, int] | None:
    """A file with rows in both views, and how many. Only files that both views read are looked at, one at a time."""
    groups = [_blocks_by_file(view) for view in (a, b)]
    for identity in (identity for identity in groups[0] if identity in groups[1]):
        sides = [view.only(group[identity]) for view, group in zip((a, b), groups, strict=True)]
        slabs = [[view.slabs[number] for number in np.unique(view.blocks.slab)] for view in sides]
        one_opening = len({slab.shelf.opening for own in slabs for slab in own}) == 1
        if one_opening and not {slab.split for slab in slabs[0]} & {slab.split for slab in slabs[1]}:
            continue
        ours, theirs = (
            view.fold(functools.partial(_row_ids, view.row_key), np.concatenate, view.row_key) for view in sides
        )
        if count := len(np.intersect1d(ours, theirs)):
            return slabs[0][0].path, count
    return None


def _blocks_by_file(view: View) -> dict[str, Array]:
    identities, of_slab = np.unique([slab.identity for slab in view.slabs], return_inverse=True)
    file = of_slab[view.blocks.slab]
    order = np.argsort(file, kind="stable")
    used, starts = np.unique(file[order], return_index=True)
    return dict(zip(identities[used].tolist(), np.split(order, starts[1:]), strict=False))


def _row_ids(key: tuple[str, ...], columns: Columns) -> Array:
    return row_hash([columns[name].values for name in key], 0)
