"""A view as a store of its own."""

import functools
import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from dcdask.columns import concatenate, row_count
from dcdask.errors import UsageError
from dcdask.hashing import fingerprint
from dcdask.pipeline.contents import ROW_BYTES
from dcdask.store import leases
from dcdask.store.parts import Part, find_record
from dcdask.store.storage import Storage
from dcdask.store.versions import Manifest, SourceFile, Store
from dcdask.view.slabs import CONSTANT_FIELDS, SEVERAL, Read
from dcdask.view.stored import slabs_of, version_of
from dcdask.view.view import View, read_blocks
from dcdask.view.writing import PART_BYTES, Inventory, write_rows


def save(view: View, store: Store) -> Manifest:
    """Copy the view's rows into new parts, and publish them with its statistics. Saving again resumes."""
    if not len(view):
        raise UsageError("This view has no rows, so there is nothing to save. Loosen its filter.")
    store.check_usable()
    latest = store.latest()
    if latest and not latest.options.get("saved"):
        raise UsageError(f"{store} was made by `convert`, and a saved view would hide its rows. Choose a new folder.")
    signature = fingerprint(
        view.identity, view.stats.digest, view.pipeline.to_dict(), [(f.path, f.weight_scale) for f in view.files]
    )
    store.create()
    with leases.hold(store.storage, "write") as lease:
        saved, inventory = _written(view, store.storage)
        if latest and latest.signature == signature and latest.parts == [p for file in saved.files for p in file.parts]:
            return latest
        class_rows = dict(zip(view.splits, inventory.class_rows, strict=True))
        options = {"saved": True, "draws": view.draws}
        manifest, table = version_of(saved, class_rows, options=options, signature=signature, command="save")
        while True:
            lease.check()
            if published := store.publish(manifest, table, max(store.versions(), default=0)):
                return published


def _written(view: View, storage: Storage) -> tuple[View, Inventory]:
    """The same rows in the same order, read from new parts in `storage`."""
    names = [
        name for name, field in view.fields.items() if name != ROW_BYTES and field is not CONSTANT_FIELDS.get(name)
    ]
    splits, runs = list(view.splits), list(_runs(view))
    task = functools.partial(save_rows, storage, names, splits, view.classes, bool(view.pipeline.labels))
    by_file: dict[tuple[str, float], list[tuple[int, Part, Inventory]]] = {}
    for place, (run, result) in enumerate(zip(runs, view.executor.stream(task, runs), strict=True)):
        by_file.setdefault((run[0][0].identity, run[0][0].weight_scale), []).append((place, *result))
    known = {file.identity: file for file in view.files} | {SEVERAL: SourceFile(SEVERAL, SEVERAL, [], 0, {})}
    files = [
        replace(known[identity], parts=[part for _, part, _ in own], weight_scale=scale, survey={})
        for (identity, scale), own in by_file.items()
    ]
    if any(identity == SEVERAL for identity, _ in by_file):  # any of the others may have rows in those parts
        listed = {file.identity for file in files}
        files += [replace(file, parts=[], survey={}) for file in view.files if file.identity not in listed]
    placed = {
        place: replace(each, blocks=replace(each.blocks, slab=each.blocks.slab + number * len(splits)))
        for number, (place, _, each) in enumerate(itertools.chain(*by_file.values()))
    }
    inventory = Inventory.merge([placed[place] for place in range(len(runs))])
    slabs = slabs_of(storage, files, splits, inventory.fields, view.classes)
    fields = CONSTANT_FIELDS | inventory.fields
    saved = replace(view, fields=fields, slabs=slabs, blocks=inventory.blocks, files=files, known_keep=None)
    return saved.recounted() if saved.kinds.origins > 1 else saved, inventory


def _runs(view: View) -> Iterator[list[Read]]:
    """The blocks for each new part: of one file and split."""
    for job in view.jobs(PART_BYTES):
        for _, run in itertools.groupby(job, key=lambda read: (read[0].identity, read[0].split, read[0].weight_scale)):
            yield list(run)


def save_rows(
    storage: Storage,
    names: Collection[str],
    splits: list[str],
    classes: Sequence[str],
    labelled: bool,
    reads: list[Read],
) -> tuple[Part, Inventory]:
    first = reads[0][0]
    made_from = [
        (slab.part.fingerprint, slab.part.group_digest, [step.key for step in slab.steps], a, b) for slab, a, b in reads
    ]
    name = fingerprint(
        made_from, sorted(names), splits, classes, [(name, each.dtype) for name, each in first.shelf.fields.items()]
    )
    record = find_record(storage, name)
    if record is None:
        columns = concatenate(list(read_blocks(names, reads)))
        rows = [row_count(columns) * (split == first.split) for split in splits]
        record = write_rows(storage, name, {n: columns[n] for n in names}, rows, labelled=labelled, side={}, facts={})
    return record.part, Inventory.of(record.part.side(storage), 0, first.path, len(splits), classes)
