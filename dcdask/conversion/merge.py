"""From finished parts to a version: classes, sample weights, block table and statistics."""

import functools
import math
import uuid
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dcdask.columns import Array, Columns, Field, constant
from dcdask.conversion.job import Job
from dcdask.conversion.recipe import Recipe
from dcdask.errors import DamagedStoreError, DataError, PipelineError, listing
from dcdask.execution import Executor
from dcdask.expressions import Scope
from dcdask.pipeline import Pipeline
from dcdask.pipeline.model import TRAIN
from dcdask.pipeline.truth import Weights
from dcdask.stats import Stats, Tallier, Tally
from dcdask.store.parts import Part
from dcdask.store.sealed import decoding, demand
from dcdask.store.storage import Storage
from dcdask.store.versions import Manifest, SourceFile
from dcdask.view import Slab, View
from dcdask.view.slabs import CONSTANT_FIELDS, Shelf
from dcdask.view.stored import slabs_of
from dcdask.view.writing import Inventory, labels_in

_LEAF = 32  # parts for each leaf of the tree


def classes_of(job: Job, files: Sequence[SourceFile], latest: Manifest | None) -> list[str]:
    """Where a column gives the classes, those of the version before keep their numbers."""
    if not job.recipe.label_column:
        return list(job.classes)
    numbered = max(files, key=lambda file: file.survey["classes"])
    numbers = [str(number) for number in range(numbered.survey["classes"])]
    met = sorted({name for file in files for name in file.survey["names"]}) or numbers
    if job.lender and job.classes:
        if new := sorted(set(met) - set(job.classes)):
            raise DataError(
                f"The files hold the class {listing(new)}, which {job.lender.name} has not. Cut it in `select`."
            )
        classes = list(job.classes)
    else:
        same = latest and latest.recipe.get("labels") == job.recipe.digests["labels"]
        classes = list(dict.fromkeys([*(latest.classes if latest and same else []), *met]))
    if classes[: len(numbers)] != numbers:
        raise DataError(
            f"{numbered.path} has numbers in {job.recipe.label_column}, but other files gave the classes as text: "
            f"{listing(classes)}. Give the column one type in all files, or declare `labels.classes`."
        )
    return classes


def with_sample_weights(recipe: Recipe, files: Sequence[SourceFile]) -> list[SourceFile]:
    """Each file with `total` over the sum of its sample, taken before cuts."""
    per_sample = recipe.weights.per_sample
    if per_sample is None or recipe.total is None:
        return [replace(file, weight_scale=1.0) for file in files]
    sums: dict[str | None, float] = defaultdict(float)
    for file in files:
        share = sum(stop - start for start, stop in file.survey["ranges"]) / file.entries if file.entries else 1
        sums[file.sample] += file.survey["sum"] if file.survey["total"] is None else file.survey["total"] * share
    scaled = []
    for file in files:
        constants = recipe.constants(file.path)
        for name in sorted(recipe.total.names - constants.keys()):
            raise PipelineError(f"weights.per_sample.total: '{name}' is no key of `samples`. Give each sample one.")
        scope = Scope(recipe.total, 1, {name: constant(value, 1) for name, value in constants.items()}.__getitem__)
        with np.errstate(all="ignore"):
            scale = (
                float(scope.scalar(per_sample.total).astype(np.float64)[0] / sums[file.sample]) if file.entries else 1.0
            )
        if not 0 <= scale < np.inf:
            raise DataError(
                f"{file.path}: `{per_sample.sum}` adds up to {sums[file.sample]:g} in its sample, "
                f"which gives the scale {scale:g}. Check `weights.per_sample`."
            )
        scaled.append(replace(file, weight_scale=scale))
    return scaled


@dataclass(frozen=True)
class Summary:
    inventory: Inventory
    tally: Tally | None


def merge_summaries(summaries: Sequence[Summary]) -> Summary:
    inventory = Inventory.merge([summary.inventory for summary in summaries])  # first: it names files that do not fit
    tallies = [summary.tally for summary in summaries if summary.tally]
    return Summary(inventory, Tally.merge(tallies) if tallies else None)


@dataclass(frozen=True)
class _Placed:
    number: int
    part: Part
    path: str
    weight_scale: float


def summarise_parts(
    storage: Storage, pipeline: Pipeline, classes: Sequence[str], tallied: bool, parts: Sequence[_Placed]
) -> Summary:
    tallier, splits, summaries = Tallier(pipeline), pipeline.split_names, []
    weights = pipeline.weights or Weights()
    cell_limits = [max(len(classes), 1), max(len(weights.classes or ()), 1), math.prod(weights.shape)]
    for each in parts:
        try:
            side = each.part.side(storage)
        except DamagedStoreError as error:
            raise DamagedStoreError(
                f"{error} The part was made from {each.path}. "
                f"Rebuild it with `dcdask validate --repair {storage.url}`, and run again."
            ) from None
        with decoding(storage, each.part.side_key):
            inventory = Inventory.of(side, each.number, each.path, len(splits), classes)
            tally = tallier.unpack(side) if tallied else None
            if tally:
                demand((tally.cells < cell_limits).all(), "a tally that fits the classes and bins")
                tally = tally.in_version(labels_in(side, classes), each.weight_scale)
            elif tallied:  # sentinels or bins changed since the part was written
                rows = _training_rows(storage, each, inventory, splits, classes, tallier)
                tally = tallier(rows).in_version(None, each.weight_scale)
            summaries.append(Summary(inventory, tally))
    with decoding(storage, "parts"):
        return merge_summaries(summaries)


def _training_rows(
    storage: Storage, each: _Placed, inventory: Inventory, splits: list[str], classes: Sequence[str], tallier: Tallier
) -> Columns:
    shelf = Shelf(storage, uuid.uuid4().hex, inventory.fields, classes)
    start = int(inventory.class_rows[: splits.index(TRAIN)].sum())
    stop = start + int(inventory.class_rows[splits.index(TRAIN)].sum())
    return Slab(shelf, each.part, each.path, "", TRAIN).read(start, stop, tallier.names)


def merged_view(
    job: Job, files: Sequence[SourceFile], classes: Sequence[str], executor: Executor
) -> tuple[View, Mapping[str, Array]]:
    """The view of the files' parts with its statistics, and the rows of each class in each split."""
    refuse_differing_codings(files)
    pipeline, storage = job.recipe.pipeline, job.store.storage
    pairs = ((file, part) for file in files for part in file.parts)
    parts = [_Placed(number, part, file.path, file.weight_scale) for number, (file, part) in enumerate(pairs)]
    leaves = [parts[start : start + _LEAF] for start in range(0, len(parts), _LEAF)]
    summary = executor.reduce(
        functools.partial(summarise_parts, storage, pipeline, classes, not job.lender), leaves, merge_summaries
    )
    inventory, splits = summary.inventory, pipeline.split_names
    class_rows = dict(zip(splits, inventory.class_rows, strict=True))
    optional = pipeline.splits.optional if pipeline.splits else []
    refuse_empty_splits({split: int(rows.sum()) for split, rows in class_rows.items() if split not in optional})
    view = unmeasured_view(job, files, classes, inventory, executor)
    if job.lender:
        return view.with_stats(job.lender.stats.lent_to(pipeline, view.fields, classes, job.lender.name)), class_rows
    assert summary.tally is not None
    return view.with_stats(
        Stats.measure(pipeline, view.fields, classes, summary.tally, view.split(TRAIN).fold)
    ), class_rows


def refuse_differing_codings(files: Sequence[SourceFile]) -> None:
    first: dict[str, tuple[str, str]] = {}
    for file in files:
        for name, coding in file.survey.get("codings", {}).items():
            known, path = first.setdefault(name, (coding, file.path))
            if coding != known:
                raise DataError(
                    f"{path} and {file.path} have different vocabularies for '{name}', so its numbers mean different "
                    "things. Write the files with one vocabulary, or convert them into separate stores."
                )


def unmeasured_view(
    job: Job, files: Sequence[SourceFile], classes: Sequence[str], inventory: Inventory, executor: Executor
) -> View:
    pipeline, blocks = job.recipe.pipeline, inventory.blocks
    fields: dict[str, Field] = CONSTANT_FIELDS | inventory.fields
    return View(
        pipeline=pipeline,
        classes=classes,
        fields=fields,
        slabs=slabs_of(job.store.storage, files, pipeline.split_names, inventory.fields, classes),
        blocks=blocks[np.argsort(blocks.slab % len(pipeline.split_names), kind="stable")],
        stats=Stats({}, {}, [], None),
        executor=executor,
        row_key=pipeline.row_key,
        files=files,
        ledger=job.recipe.ledger,
    )


def refuse_empty_splits(rows: Mapping[str, int]) -> None:
    if empty := [split for split, count in rows.items() if not count]:
        raise DataError(
            f"The split {listing(empty)} got none of the {sum(rows.values()):,} rows. "
            "Add files, or change `splits`: its key needs many different values, and listed values must occur."
        )
