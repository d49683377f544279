"""What a call of `convert` asks for, resolved and checked before any cluster starts."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dcdask.columns import Field
from dcdask.conversion.options import ConvertOptions
from dcdask.conversion.recipe import Recipe
from dcdask.conversion.rows import convert_entries
from dcdask.conversion.tasks import OpenFile, Task, on_file
from dcdask.errors import DataError, PipelineError, UsageError
from dcdask.execution import Threads
from dcdask.expressions import Program, quoted
from dcdask.pipeline import Pipeline, PipelineLike, load_pipeline, shipped
from dcdask.pipeline.model import TRAIN
from dcdask.sources import access
from dcdask.sources.choosing import NoneChosenError
from dcdask.sources.listed import BadMembersError, Listed
from dcdask.sources.listing import Files, arranged, find_files
from dcdask.sources.packs import is_packed
from dcdask.sources.paths import samples_of
from dcdask.sources.rows import AbsentColumnError, RowSource
from dcdask.sources.table import open_table
from dcdask.stats import Stats
from dcdask.store.versions import Store
from dcdask.view import View
from dcdask.view.stored import Location, read_version, view_of


@dataclass(frozen=True)
class Lender:
    """A version or view whose statistics and classes other data takes."""

    name: str
    pipeline: Pipeline
    classes: Sequence[str]
    stats: Stats
    training_files: frozenset[str] = frozenset()  # the identities of those that gave it rows in `train`

    @classmethod
    def of(cls, view: View, name: str) -> "Lender":
        files = view.split(TRAIN).rows_by_file() if TRAIN in view.splits else {}
        return cls(name, view.pipeline, view.classes, view.stats, frozenset(files))

    @classmethod
    def at(cls, location: Location) -> "Lender":
        store, manifest, table = read_version(location)
        return cls.of(view_of(store.storage, manifest, table, Threads(0)), f"{store}@{manifest.version}")


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    paths: Sequence[str]
    store: Store
    options: ConvertOptions
    lender: Lender | None
    classes: Sequence[str]  # those fixed beforehand: declared, or the lender's
    found: Sequence[Listed] = ()  # the files behind `paths`, before they were chosen among and packed

    @classmethod
    def of(
        cls,
        pipeline: PipelineLike | Lender,
        files: Files,
        output: Location,
        options: ConvertOptions,
        lender: Lender | None = None,
    ) -> "Job":
        _check(options)
        store, version = Store.locate(output)
        if version is not None and store.exists():
            raise UsageError(
                f"{os.fspath(output)} names a version, and versions never change. Give {store} as the output."
            )
        store = Store.at(output)
        trained = _trained_on(pipeline, store)
        model = load_pipeline(trained.pipeline if trained else pipeline, options.set)  # type: ignore[arg-type]
        if trained:
            model = load_pipeline(_for_test_data(model), options.set)
        lender = lender or (Lender.at(options.stats_from) if options.stats_from else trained)
        if not lender and TRAIN not in model.split_names:
            raise PipelineError("splits: statistics come from the split `train`. Name one so, or give --stats-from.")
        if lender and options.stats_only:
            raise UsageError(
                "--stats-only computes statistics, so it cannot also take them from a store. Give one of the two."
            )
        found = find_files(files, model.source)
        _check_apart(found, store)
        if options.limit and is_packed(model.source):  # the first entries of each pack would be of one class
            count = min(options.limit, len(found))
            found = [found[len(found) * number // count] for number in range(count)]
        try:
            paths = arranged(found, model.source)
        except NoneChosenError:
            if not options.append:
                raise
            # They may pass on the clock of the store's files, which `Stock` knows.
            paths = arranged(found, load_pipeline(model, {"source.files.select": []}).source)
        if paths[0].members and model.weights and model.weights.per_sample:
            raise PipelineError("weights.per_sample: it needs files that are not packed. Use `weights.value`.")
        store.check_usable()
        classes = list((model.labels and model.labels.classes) or (lender.classes if lender else []))
        if options.no_truth:
            if not all(samples_of(model, path.name) for path in found):  # collision data is in no sample
                model = model.changed(samples=None)
            model = model.without_truth(_absent_metadata(model, paths))
        return cls(Recipe(model), paths, store, options, lender, classes, found)

    def probe(self, paths: Sequence[str], is_local: bool) -> None:
        """Try the pipeline on up to three files. Raise what would spoil the whole run."""
        errors: list[DataError] = []
        for path in spread(paths):
            try:
                if on_file(self.recipe, Task(0, path, is_trial=True), self._try):
                    return
            except BadMembersError:  # the run names all of them
                continue
            except DataError as error:
                errors.append(error)
        whole = len(errors) == len(self.paths)
        absent = len(errors) == len(spread(paths)) and all(isinstance(error, AbsentColumnError) for error in errors)
        if errors and (whole or not self.options.skip_bad) and (absent or (whole and is_local)):
            raise DataError("\n".join(map(str, errors[: 1 if absent else None])))

    def _try(self, source: OpenFile) -> bool:
        if self.lender and source.file.entries:
            rows = convert_entries(self.recipe, source.origin, [0, 0], summed=False)
            fields = {name: Field.of(column) for name, column in rows.columns.items()}
            self.lender.stats.lent_to(self.recipe.pipeline, fields, self.classes, self.lender.name)
        return source.file.entries > 0


def spread(paths: Sequence[str]) -> list[str]:
    """The first, middle and last."""
    return list(dict.fromkeys(paths[at] for at in (0, len(paths) // 2, -1))) if paths else []


def _check(options: ConvertOptions) -> None:
    if options.append and options.prune:
        raise UsageError("--append keeps the files that are not listed, and --prune drops them. Give one of the two.")
    if options.limit is not None and options.limit < 1:
        raise UsageError(f"--limit is {options.limit}. Give 1 or more entries.")


def _trained_on(pipeline: PipelineLike | Lender, output: Store) -> Lender | None:
    """The version to make test data for, if `pipeline` names one."""
    if (
        isinstance(pipeline, str | os.PathLike)
        and os.fspath(pipeline) not in shipped()
        and not os.path.isfile(pipeline)
    ):
        pipeline = Lender.at(pipeline) if Store.locate(pipeline)[0].exists() else pipeline
    if not isinstance(pipeline, Lender):
        return None
    if pipeline.name.rpartition("@")[0] == str(output):
        raise UsageError(
            f"A store as the pipeline makes test data, which would hide the rows of {output}. Choose another output."
        )
    return pipeline


def _for_test_data(pipeline: Pipeline) -> Pipeline:
    """No file is capped away. A hold-out still gives its column, but from paths that need show no class."""
    changes: dict[str, object] = {}
    if choice := pipeline.source.files:
        changes = {"source.files.cap": None, "source.files.hold_out": choice.hold_out and choice.hold_out.share}
    return load_pipeline(pipeline.for_test_data(), changes)


def _check_apart(paths: Sequence[Listed], store: Store) -> None:
    seen, output = set(), Path(store.storage.url).resolve()
    for path in paths:
        if path in seen:
            again = f" (again at {path.place})" if path.place else ""
            raise DataError(f"{path.name} is in the list twice{again}, so its rows would be too. List it once.")
        seen.add(path)
    local = (file for path in paths for file in path.files if not access.is_url(file))
    for folder, file in {os.path.dirname(file): file for file in local}.items():
        if Path(folder).resolve().is_relative_to(output) or str(store) in seen:
            raise UsageError(f"The output {store} is, or contains, the input {file}. Choose a folder of its own.")


def _absent_metadata(pipeline: Pipeline, paths: Sequence[str]) -> set[str]:
    absent = set()
    bare = Recipe(pipeline.without_truth(pipeline.metadata))
    for path in spread(paths):
        with contextlib.suppress(DataError), open_table(path, pipeline.source) as table:
            origin = RowSource(table, pipeline.source, bare.constants(path) | {"source_id": 0})
            for name in {*pipeline.metadata, *(pipeline.splits.by if pipeline.splits else [])} if table.entries else ():
                try:
                    origin.rows(origin.entries(Program([quoted(name)], pipeline.define), 0, 0))[name]
                except AbsentColumnError:
                    absent.add(name)
    return absent
