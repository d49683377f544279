"""Reading every byte of a store, and comparing its values with their sources."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from rich.console import Console
from rich.progress import track

from dcdask.columns import Column
from dcdask.conversion.recipe import Recipe
from dcdask.conversion.tasks import OpenFile, Task, on_file
from dcdask.errors import DamagedStoreError, DataError, StoreError, UsageError, listing
from dcdask.execution import Executor, Threads
from dcdask.store.parts import Part, read_record, record_key
from dcdask.store.storage import Storage
from dcdask.store.versions import Manifest, SourceFile, Store, copy_key, manifest_key, tag_key

R = TypeVar("R")


@dataclass
class Problem:
    """`kind` names what is damaged: root, versions, manifest, block table, tag, record or part.

    Against the sources, it is `source` for one that cannot be read, and `values` for a part that differs from its own.
    """

    kind: str
    key: str  # the file or folder, within the store
    cause: str
    versions: list[int] = field(default_factory=list)  # those that it spoils
    file: str | None = None  # the source
    unreadable: bool = False  # for a cause that may pass, such as permissions: then nothing is given up
    solved: bool = False
    outcome: str = ""  # what was done, or why nothing could be

    @classmethod
    def of(cls, kind: str, key: str, error: StoreError) -> "Problem":
        return cls(kind, key, str(error), unreadable=not isinstance(error, DamagedStoreError))

    def solve(self, outcome: str) -> None:
        self.solved, self.outcome = True, outcome


@dataclass
class Holding:
    """A part, as the newest version with it describes it. Without a version, only its record knows it."""

    part: Part
    file: SourceFile | None = None
    pipelines: list[dict[str, Any]] = field(default_factory=list)  # of the newest such version, and of the oldest
    versions: list[int] = field(default_factory=list)

    def placed(self, problem: Problem) -> Problem:
        return replace(problem, versions=sorted(self.versions), file=self.file.path if self.file else None)


class Inspection:
    """Checks the small files when made, and notes the parts that they pin."""

    def __init__(self, store: Store, versions: Sequence[int], whole: bool) -> None:
        self.store, self.storage = store, store.storage
        self.problems: list[Problem] = []
        self.holdings: dict[str, Holding] = {}
        self.written_off: set[str] = set()
        self.spares: dict[str, str] = {}  # for a bad or absent file, the key of its good twin
        self.newest: Manifest | None = None
        self._tables: dict[str, list[Problem]] = {}
        self._present = {f"versions/{name}" for name in self.storage.names("versions")}
        for version in reversed(versions):
            self._version(version)
        if whole:
            self._tags(versions)
            self._records()

    def _twins(self, kind: str, key: str, read: Callable[[str], Any]) -> tuple[Any, list[Problem]]:
        """What the file or its copy holds, and the problems of the two."""
        good, problems = {}, []
        for each in (key, copy_key(key)):
            try:
                good[each] = read(each)
            except StoreError as error:
                if not good or each in self._present:  # a kill can leave a version without its copy
                    problems.append(Problem.of(kind, each, error))
        if not good and any(problem.unreadable for problem in problems):
            problems = [replace(problem, unreadable=True) for problem in problems]
        self.spares |= {each: twin for twin in good for each in (key, copy_key(key)) if each not in good}
        self.problems += problems
        return next(iter(good.values()), None), problems

    def _version(self, version: int) -> None:
        read = functools.partial(self.store.manifest_at, version=version)
        manifest, problems = self._twins("manifest", manifest_key(version), read)
        if manifest and (key := manifest.blocks_key) not in self._tables:
            _, self._tables[key] = self._twins("block table", key, lambda key: self.store.blocks_at(key, manifest))
        for problem in [*problems, *(self._tables[key] if manifest else [])]:
            problem.versions.insert(0, version)
        if manifest is None:
            return
        self.newest = self.newest or manifest
        self.written_off.update(folder for folder in manifest.written_off if folder not in self.holdings)
        for file in manifest.files:
            for part in file.parts:
                holding = self.holdings.setdefault(part.folder, Holding(part, file))
                holding.pipelines[1:] = [manifest.pipeline]
                holding.versions.append(version)

    def _tags(self, versions: Sequence[int]) -> None:
        for name in self.store.tag_names():
            try:
                if (version := self.store.tagged(name)) not in versions and version not in self.store.versions():
                    raise DamagedStoreError(f"The tag '{name}' names version {version}, which is gone.")
            except StoreError as error:
                self.problems.append(Problem.of("tag", tag_key(name), error))

    def _records(self) -> None:
        def read(fingerprint: str) -> Part | Problem | None:
            try:
                part = read_record(self.storage, fingerprint).part
                return part if part.folder not in self.holdings and part.is_present(self.storage) else None
            except FileNotFoundError:  # it only saves work, and a run that is cut off leaves none
                return None
            except StoreError as error:
                return Problem.of("record", record_key(fingerprint), error)

        for found in Threads(self.storage.readers).stream(read, self.storage.names("parts")):
            if isinstance(found, Problem):
                self.problems.append(found)
            elif found:
                self.holdings[found.folder] = Holding(found)

    def check_parts(self, executor: Executor) -> None:
        parts = [holding.part for holding in self.holdings.values()]
        results = executor.stream(functools.partial(check_part, self.storage), parts)
        self._note(filter(None, shown(results, len(parts), "checking parts")))

    def _note(self, problems: Iterable[Problem]) -> None:
        self.problems += [self.holdings[problem.key].placed(problem) for problem in problems]

    def check_sources(self, recipe: Recipe, manifest: Manifest, executor: Executor) -> None:
        bad = {problem.key for problem in self.problems}
        tasks = [
            Task(0, file.path, file, numbers)
            for file in manifest.files
            if (numbers := [number for number, part in enumerate(file.parts) if part.folder not in bad])
        ]
        results = executor.stream(functools.partial(check_source, recipe, self.storage), tasks)
        for found in shown(results, len(tasks), "comparing with the sources"):
            self._note(found)


def shown(results: Iterable[R], total: int, what: str) -> Iterable[R]:
    """With a bar on standard error, if that is a terminal."""
    console = Console(stderr=True)
    return track(results, what, total, console=console, transient=True) if console.is_terminal else results


def check_part(storage: Storage, part: Part) -> Problem | None:
    try:
        part.side(storage)
        part.open(storage).check()
    except StoreError as error:
        return Problem.of("part", part.folder, error)
    return None


def refuse_other_recipe(recipe: Recipe, file: SourceFile) -> None:
    if recipe.fingerprints(file.path, file.identity, file.survey) != [part.fingerprint for part in file.parts]:
        raise DataError(f"{file.path}: a registered function is no longer the one that converted it. Restore its code.")


def check_source(recipe: Recipe, storage: Storage, task: Task) -> list[Problem]:
    """Convert the task's ranges again, and compare."""
    assert task.file is not None
    file = task.file

    def differences(source: OpenFile) -> Iterator[Problem]:
        for number in task.ranges:
            fresh, group = source.convert(number).columns, file.parts[number].open(storage)
            stored = group.read(0, group.rows, fresh.keys() & group.columns.keys())
            if odd := [name for name in fresh if name not in stored or not _same(fresh[name], stored[name])]:
                start, stop = file.survey["ranges"][number]
                cause = f"Entries {start:,} to {stop:,} of {file.path} give other values for {listing(odd, 5)}."
                yield Problem("values", file.parts[number].folder, cause)

    try:
        refuse_other_recipe(recipe, file)
        return on_file(recipe, task, lambda source: list(differences(source)))
    except (DataError, UsageError) as error:
        return [Problem("source", file.parts[task.ranges[0]].folder, str(error))]


def _same(a: Column, b: Column) -> bool:
    """Floats may differ in their last digits, as `log` does between CPUs."""
    if a.values.shape != b.values.shape or not np.array_equal(a.offsets, b.offsets):  # type: ignore[arg-type]
        return False
    if np.array_equal(a.values, b.values):
        return True
    if a.values.dtype.kind != "f":
        return False
    with np.errstate(all="ignore"):
        tolerance = min(16 * np.finfo(a.values.dtype).eps, 1e-3)
        return np.allclose(a.values, b.values, rtol=tolerance, atol=tolerance * 1e-2, equal_nan=True)
