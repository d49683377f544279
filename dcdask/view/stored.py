"""Between a view and a version of a store."""

import os
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import asdict, fields, replace

import numpy as np

from dcdask.columns import Array, Field
from dcdask.errors import UsageError
from dcdask.execution import Executor
from dcdask.pipeline import Pipeline
from dcdask.pipeline.outputs import outputs
from dcdask.stats import Stats
from dcdask.stats.statistics import channels, weight_classes
from dcdask.stats.weighter import Weighing
from dcdask.store.sealed import decoding, demand
from dcdask.store.storage import Storage
from dcdask.store.versions import Manifest, SourceFile, Store, manifest_key
from dcdask.view.blocks import Blocks, Mixture
from dcdask.view.slabs import CONSTANT_FIELDS, Shelf, Slab
from dcdask.view.view import View

Location = str | os.PathLike[str]


def read_version(location: Location, version: int | str | None = None) -> tuple[Store, Manifest, dict[str, Array]]:
    """The version that `STORE`, `STORE@3`, `STORE@tag` or `version` names, with its block table."""
    store, named = Store.locate(location)
    if named is not None and version is not None and store.resolve(named) != store.resolve(version):
        raise UsageError(f"{os.fspath(location)} and version={version!r} name different versions. Give one of them.")
    manifest = store.manifest(store.resolve(named if version is None else version))
    return store, manifest, store.blocks(manifest)


def slabs_of(
    storage: Storage,
    files: Sequence[SourceFile],
    splits: Sequence[str],
    types: Mapping[str, Field],
    classes: Sequence[str],
) -> list[Slab]:
    """A slab for each part and split: that of part p and split s has the number `p * len(splits) + s`."""
    shelf = Shelf(storage, uuid.uuid4().hex, types, classes)
    return [
        Slab(shelf, part, file.path, file.identity, split, file.weight_scale)
        for file in files
        for part in file.parts
        for split in splits
    ]


def view_of(storage: Storage, manifest: Manifest, table: Mapping[str, Array], executor: Executor) -> View:
    with decoding(storage, manifest_key(manifest.version)):
        view = _view_of(storage, manifest, table, executor)
        _check_fit(view)
    return view


def _check_fit(view: View) -> None:
    """Fails where the types or statistics are not those that the pipeline needs."""
    outputs(view.pipeline, view.fields)
    for name, own in channels(view.pipeline, view.fields).items():
        for channel, column in own.items():
            view.stats.scaling(name, channel, column)
    if (weighter := view.stats.weighter) or view.pipeline.weights:
        wanted = len(Weighing.of(view.pipeline).bins), len(weight_classes(view.pipeline, view.classes))
        demand(weighter and (len(weighter.bins), len(weighter.keep)) == wanted, "a weighter that fits the pipeline")


def _view_of(storage: Storage, manifest: Manifest, table: Mapping[str, Array], executor: Executor) -> View:
    types = {name: Field.from_json(field) for name, field in manifest.fields.items()}
    keep = Mixture(*(table[f"keep_{f.name}"] for f in fields(Mixture))) if "keep_total" in table else None
    return View(
        pipeline=Pipeline.from_dict(manifest.pipeline, f"The pipeline of {storage.url}"),
        classes=manifest.classes,
        fields=CONSTANT_FIELDS | types,
        slabs=slabs_of(storage, manifest.files, list(manifest.rows), types, manifest.classes),
        blocks=Blocks(**{f.name: table[f.name] for f in fields(Blocks)}),
        stats=Stats.from_json(manifest.stats),
        executor=executor,
        row_key=tuple(manifest.row_key),
        files=manifest.files,
        ledger=manifest.ledger,
        draws=manifest.options.get("draws", 0),
        known_keep=keep,
    )


def version_of(view: View, class_rows: Mapping[str, Array], **more: object) -> tuple[Manifest, dict[str, Array]]:
    """The manifest and block table of a view without steps, whose slabs are those of `slabs_of(view.files)`."""
    manifest = Manifest(
        pipeline=view.pipeline.to_dict(),
        classes=list(view.classes),
        fields={name: asdict(field) for name, field in view.fields.items() if field is not CONSTANT_FIELDS.get(name)},
        files=list(view.files),
        ledger=list(view.ledger),
        stats=view.stats.to_json(),
        rows={split: int(np.sum(rows)) for split, rows in class_rows.items()},
        class_rows={split: rows.tolist() for split, rows in class_rows.items()},
        row_key=list(view.row_key),
    )
    keep = {f"keep_{name}": array for name, array in vars(view.keep).items()} if view.keep else {}
    return replace(manifest, **more), vars(view.blocks) | keep  # type: ignore[arg-type]
