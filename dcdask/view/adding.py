"""The rows of two views as one."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from dcdask.columns import Array, Field
from dcdask.errors import DataError, UsageError, listing
from dcdask.expressions import parse
from dcdask.expressions.parse import Node
from dcdask.pipeline import Contents, Pipeline
from dcdask.pipeline.model import PROVENANCE, TRAIN
from dcdask.view.blocks import Blocks, Mixture
from dcdask.view.matching import Index, hashes_of, values_at
from dcdask.view.recasting import Recast
from dcdask.view.view import View

_ADVICE = "Convert both with one pipeline, or combine them with dcdask.mix."


def added(a: View, b: View) -> View:
    """The rows of `a`, then those of `b`. Refuses views that differ in more than their rows, or share one."""
    if list(a.classes) != list(b.classes):
        raise UsageError(
            f"Cannot add views with different classes: {listing(a.classes) or 'none'} and "
            f"{listing(b.classes) or 'none'}. {_ADVICE}"
        )
    fields = _common_fields(a, b)
    if a.stats.digest != b.stats.digest:
        raise UsageError(
            "Cannot add views with different statistics: their rows would be normalised or weighted differently. "
            "Write `a + b.with_stats(a)`, then call `recompute_stats()` on the sum if it should have its own."
        )
    require_whole_samples([a, b])
    for ours, theirs in _suspects(a, b):
        if shared := _shared(ours, a.row_key, _index(theirs, a.row_key)):
            raise UsageError(
                f"Cannot add views that overlap: {shared}, are in both, and would come twice in an epoch. "
                "Filter them out of one view."
            )
    return chained(_cast(a, fields), _cast(b, fields))


def require_whole_samples(views: Iterable[View]) -> None:
    """Refuses views that each scale other files of one sample up to its whole `weights.per_sample.total`."""
    known: dict[str | None, set[str]] = {}
    for view in (view for view in views if view.pipeline.weights and view.pipeline.weights.per_sample):
        samples = defaultdict(set)
        for file in view.files:
            samples[file.sample].add(file.identity)
        for sample, files in samples.items():
            if known.setdefault(sample, files) != files:
                raise UsageError(
                    f"Two of these hold different files of the sample '{sample or 'all'}', each scaled to its whole "
                    "total, which would count twice. Convert its files into one store, with --append."
                )


def require_held_out(views: Mapping[str, View]) -> None:
    """Refuses views of which one trains on a row that another holds out."""
    files = {name: {file.identity for file in view.files} for name, view in views.items()}
    openings = {name: {slab.shelf.opening for slab in view.slabs} for name, view in views.items()}

    @functools.cache
    def index(name: str, split: str, key: tuple[str, ...]) -> Index:
        return _index(views[name].split(split), key)

    for (ours, a), (theirs, b) in itertools.permutations(views.items(), 2):
        if files[ours].isdisjoint(files[theirs]) or len(openings[ours] | openings[theirs]) == 1:
            continue
        key = tuple(name for name in PROVENANCE if name in a.row_key and name in b.row_key)
        for split in (name for name in b.splits if name != TRAIN and TRAIN in a.splits):
            if shared := _shared(a.split(TRAIN), key, index(theirs, split, key)):
                raise UsageError(
                    f"{shared}, are in the split '{TRAIN}' of '{ours}' and in '{split}' of '{theirs}', so a model "
                    "would be tested on what it was trained on. Convert both with the same `splits`, or filter "
                    "those rows out."
                )


def _index(view: View, key: Sequence[str]) -> Index:
    return Index(np.concatenate([np.empty((0, 2), np.uint64), *hashes_of(view, key)]))


def _shared(view: View, key: Sequence[str], theirs: Index) -> str:
    """Says which of the view's rows the other side has too. Empty for none."""
    shared = np.concatenate([np.empty(0, bool), *(theirs.places(own) >= 0 for own in hashes_of(view, key))])
    if not shared.any():
        return ""
    path, entry = values_at(view, ["source_file", "source_entry"], int(shared.argmax()))
    return f"{shared.sum():,} rows, such as entry {entry} of {path}"


def chained(a: View, b: View) -> View:
    """Both block tables, for views with the same schema and statistics."""
    blocks = Blocks.concatenate([a.blocks, replace(b.blocks, slab=b.blocks.slab + len(a.slabs))])
    keep = Mixture.concatenate([a.known_keep, b.known_keep]) if a.known_keep and b.known_keep else None
    known = {file.identity for file in a.files}
    files = [
        *a.files,
        *(file if b.ledger == a.ledger else replace(file, ledger=[]) for file in b.files if file.identity not in known),
    ]
    slabs = [*a.slabs, *b.slabs]
    return replace(a, slabs=slabs, blocks=blocks, files=files, known_keep=keep, draws=max(a.draws, b.draws))


def _cast(view: View, fields: Mapping[str, Field]) -> View:
    step = Recast({name: field for name, field in fields.items() if field.dtype != view.fields[name].dtype})
    cast = replace(view, fields=fields, slabs=[slab.then(step) if step.fields else slab for slab in view.slabs])
    return cast if cast.kinds == view.kinds else cast.recounted()


def _common_fields(a: View, b: View) -> dict[str, Field]:
    def refusal(cause: str) -> UsageError:
        return UsageError(f"Cannot add views with different schemas: {cause} {_ADVICE}")

    ours, theirs = _meaning(a.pipeline), _meaning(b.pipeline)
    if differ := [name for name in ours | theirs if ours.get(name) != theirs.get(name)]:
        raise refusal(f"their pipelines differ in {listing(differ)}.")
    if a.fields.keys() != b.fields.keys():
        odd = listing(sorted({*a.columns} ^ {*b.columns}))
        raise refusal(f"only one has the columns {odd}." if odd else "only one is a mix with shares.")
    try:
        return {
            name: own if own is b.fields[name] else Field.common(name, [own, b.fields[name]])
            for name, own in a.fields.items()
        }
    except DataError as error:
        raise refusal(str(error)) from None


def _meaning(pipeline: Pipeline) -> dict[str, Any]:
    """What gives stored columns and batch keys their meaning. Cuts, and definitions that only they use, do not."""
    meaning: dict[str, Any] = {f"inputs.{name}": spec.model_dump() for name, spec in pipeline.inputs.items()}
    meaning |= {f"targets.{name}": spec.model_dump() for name, spec in pipeline.targets.items()}
    labels, weights = pipeline.labels, pipeline.weights
    meaning |= {"labels": labels and (labels.classes, labels.column), "weights": weights and weights.model_dump()}
    texts = [text for stored in Contents(pipeline).stored.values() for text in stored.expressions()]
    texts += [*(labels.classes or {}).values(), f"`{labels.column}`"] if labels else []
    texts += [*(weights.classes or {}).values(), weights.value or "1"] if weights else []
    while texts:
        for name in {node.value for node in parse(texts.pop()).walk() if node.kind == "name"} & pipeline.define.keys():
            if f"define.{name}" not in meaning:
                meaning[f"define.{name}"] = _unspaced(parse(pipeline.define[name]))
                texts.append(pipeline.define[name])
    return meaning


def _unspaced(tree: Node) -> list[tuple[str, str, int]]:
    return [(node.kind, repr(node.value), len(node.args)) for node in tree.walk()]


def _suspects(a: View, b: View) -> Iterator[tuple[View, View]]:
    """Pairs of views that may share rows: for each file that both read, their rows of it."""
    if a.mixes_files or b.mixes_files:
        yield a, b
        return
    groups = [_blocks_by_file(view) for view in (a, b)]
    for identity in (identity for identity in groups[0] if identity in groups[1]):
        ours, theirs = a.only(groups[0][identity]), b.only(groups[1][identity])
        slabs = [[view.slabs[number] for number in np.unique(view.blocks.slab)] for view in (ours, theirs)]
        one_opening = len({slab.shelf.opening for own in slabs for slab in own}) == 1
        if not one_opening or {slab.split for slab in slabs[0]} & {slab.split for slab in slabs[1]}:
            yield ours, theirs


def _blocks_by_file(view: View) -> dict[str, Array]:
    identities, of_slab = np.unique([slab.identity for slab in view.slabs], return_inverse=True)
    file = of_slab[view.blocks.slab]
    order = np.argsort(file, kind="stable")
    used, starts = np.unique(file[order], return_index=True)
    return dict(zip(identities[used].tolist(), np.split(order, starts[1:]), strict=False))
