"""A new version from the latest one's parts, without reading a source: `remove`, and the end of a repair."""

import fnmatch
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from dcdask.columns import Array
from dcdask.conversion.job import Job, Lender
from dcdask.conversion.merge import merged_view, with_sample_weights
from dcdask.conversion.options import ConvertOptions
from dcdask.conversion.recipe import Recipe
from dcdask.conversion.run import signature_of
from dcdask.errors import DataError, UsageError, listing, suggest
from dcdask.execution import Executor
from dcdask.pipeline import Pipeline
from dcdask.sources import access
from dcdask.sources.listed import Listed
from dcdask.sources.listing import find_files
from dcdask.stats import Stats
from dcdask.store import leases
from dcdask.store.sealed import decoding
from dcdask.store.versions import Manifest, SourceFile, Store, manifest_key
from dcdask.view.stored import version_of

Version = tuple[Manifest, Mapping[str, Array]]  # with its block table


def pipeline_of(store: Store, manifest: Manifest) -> Pipeline:
    return Pipeline.from_dict(manifest.pipeline, f"The pipeline of {store}@{manifest.version}")


def merged(store: Store, base: Manifest, files: Sequence[SourceFile], executor: Executor) -> Version:
    """`base` with these files. Statistics are merged afresh, unless it took them from another version."""
    if base.options.get("saved") or base.options.get("stats_only"):
        what = "a saved view" if base.options.get("saved") else "statistics alone"
        raise UsageError(f"{store} holds {what}, whose files cannot be changed. Make it again without them.")
    if not any(file.ledger and file.ledger[-1] for file in files):
        raise DataError(f"No row of {store} would be left, so no version was added. Convert other files into it first.")
    recipe, borrowed = Recipe(pipeline_of(store, base)), base.options.get("stats_from")
    lender = Lender(borrowed, recipe.pipeline, base.classes, Stats.from_json(base.stats)) if borrowed else None
    job = Job(recipe, [], store, ConvertOptions(), lender, base.classes)
    with decoding(store.storage, manifest_key(base.version)):  # its pipeline need not fit its parts
        files = with_sample_weights(recipe, files)
        view, class_rows = merged_view(job, files, base.classes, executor)
    return version_of(
        view,
        class_rows,
        recipe=base.recipe,
        options=base.options,
        skipped=base.skipped,
        signature=signature_of(job, files, base.classes, base.skipped),
    )


def revise(store: Store, lease: leases.Lease, command: str, change: Callable[[Manifest], Version]) -> Manifest:
    """Publish what `change` makes of the latest version; again, if another run publishes first."""
    while True:
        latest = store.manifest(store.resolve(None))
        manifest, table = change(latest)
        lease.check()
        if published := store.publish(replace(manifest, command=access.scrubbed(command)), table, latest.version):
            return published


def remove(store: Store, names: Sequence[str], executor: Executor, command: str) -> Manifest:
    if not names:
        raise UsageError("No file is named. Give the source files to remove, as `dc.files` lists them.")

    def without(latest: Manifest) -> Version:
        members = {file.path: _members(file) for file in latest.files}
        held, source = [name for own in members.values() for name in own], pipeline_of(store, latest).source
        known, gone = set(held), set()
        for given in names:
            for name in map(str, find_files(given, source)) if given.lower().endswith(".txt") else [given]:
                path = access.redacted(name) if access.is_url(name) else os.path.abspath(os.path.expanduser(name))
                gone.update([path] if path in known else _matches(store, held, access.redacted(name), path))
        for own in (own for own in members.values() if not (gone.isdisjoint(own) or gone.issuperset(own))):
            raise UsageError(
                f"{min(gone.intersection(own))} is stored in one part with other small files. "
                "To drop it, convert the list without it, and give --prune."
            )
        return merged(store, latest, [file for file in latest.files if gone.isdisjoint(members[file.path])], executor)

    store.require()
    with leases.hold(store.storage, "write") as lease:
        return revise(store, lease, command, without)


def _members(file: SourceFile) -> list[str]:
    return [member.name for member in Listed.of(file.path, file.survey).members] or [file.path]


def _matches(store: Store, held: Sequence[str], name: str, path: str) -> list[str]:
    """The files in a folder, or that fit a pattern, or the one whose path ends so. None need exist any more."""
    if not name:
        raise UsageError("An empty name names no file. Give the source files to remove.")
    if inside := [each for each in held if each.startswith(path.rstrip("/") + "/")]:
        return inside
    ends = [each for each in held if each.endswith(f"/{name}")]
    if len(ends) > 1:
        raise UsageError(f"{store} holds several files named {name}: {listing(ends, 3)}. Give the whole path.")
    if found := ends or fnmatch.filter(held, path) or fnmatch.filter(held, f"*/{name}"):
        return found
    raise UsageError(f"{store} holds no file {name}. {suggest(os.path.basename(name), map(os.path.basename, held))}")
