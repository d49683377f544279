"""`validate`: an inspection, any repair, and the report."""

import contextlib
from dataclasses import dataclass

from dcdask.conversion.recipe import Recipe
from dcdask.errors import DamagedStoreError, StoreError, UsageError, listing
from dcdask.execution import Executor
from dcdask.maintenance.damage import Inspection, Problem
from dcdask.maintenance.repair import PartsRepair, mend_block_tables, mend_small_files
from dcdask.maintenance.revision import pipeline_of
from dcdask.sizes import format_bytes
from dcdask.store import leases
from dcdask.store.parts import find_record
from dcdask.store.versions import ROOT, Store

_SHOWN = 50


@dataclass(frozen=True)
class Validation:
    """True if the store is whole, or has been made so."""

    store: str
    versions: list[int]
    parts: int
    nbytes: int
    problems: list[Problem]  # those that remain
    solved: list[Problem]
    written_off: list[Problem]  # in earlier versions, and given up by an earlier repair
    published: int | None

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        read = f"{len(self.versions):,} version(s), {self.parts:,} part(s), {format_bytes(self.nbytes)}"
        found, lines = [*self.problems, *self.solved], [f"{self.store}: checked {read}"]
        for each in found[:_SHOWN]:
            spoils = f" (version {listing(each.versions, 6)})" if each.versions else ""
            lines += [f"  {each.kind}{spoils}: {each.cause}"]
            lines += [f"    made from {each.file}"] * (each.kind == "part" and each.file is not None)
            lines += [f"    {each.outcome}"] * bool(each.outcome)
        lines += [f"  and {len(found) - _SHOWN:,} more; --json lists them all"] * (len(found) > _SHOWN)
        if old := sorted({version for each in self.written_off for version in each.versions}):
            lines.append(f"Version {listing(old)} holds {len(self.written_off):,} part(s) that were written off.")
        lines += [f"Published version {self.published}."] * bool(self.published)
        return "\n".join([*lines, self._verdict()])

    def _verdict(self) -> str:
        if self.ok:
            return f"Mended {len(self.solved):,} problem(s). The store is whole." if self.solved else "No damage."
        if all(each.kind == "versions" for each in self.problems):
            advice = "Run `dcdask convert` again: finished parts are reused."
        elif all(each.kind == "source" for each in self.problems):
            advice = "The store is undamaged, but those sources cannot be compared with it."
        elif any(each.unreadable for each in self.problems):
            advice = "Nothing is given up while a file cannot be read. Restore the access or, if it is lost, delete it."
        elif any(each.outcome for each in self.problems):
            advice = "If a source has moved, convert with its new path and repair again. --drop gives up what is lost."
        else:
            advice = "--repair rebuilds parts from their sources; --drop publishes a version without them."
        return f"{len(self.problems):,} problem(s). {advice}"


def validate(
    store: Store, version: str | None, executor: Executor, *, repair: bool, drop: bool, sources: bool, command: str
) -> Validation:
    mend, published = repair or drop, None
    problems = _check_root(store, mend)
    with leases.hold(store.storage, "write") if mend else contextlib.nullcontext() as lease:
        versions = store.versions() if version is None else [store.resolve(version)]
        found = Inspection(store, versions, whole=version is None)
        found.check_parts(executor)
        if sources and (manifest := found.newest):
            if manifest.options.get("saved"):
                raise UsageError(f"{store} holds a saved view, which no source gives. Validate it without --sources.")
            found.check_sources(Recipe(pipeline_of(store, manifest)), manifest, executor)
        if lease:
            published = _mend(found, executor, lease, repair, drop, command)
    problems += found.problems
    given_up = [each for each in problems if not each.solved and each.key in found.written_off]
    if not (kept := set(store.versions())):
        problems.append(
            Problem("versions", "versions", "There is none: the conversion has not finished, or they are lost.")
        )
    return Validation(
        store=str(store),
        versions=versions,
        parts=len(found.holdings),
        nbytes=sum(holding.part.nbytes for holding in found.holdings.values()),
        problems=[
            p for p in problems if not (p.solved or p.key in found.written_off or _was_collected(found, p, kept))
        ],
        solved=[each for each in problems if each.solved],
        written_off=given_up,
        published=published,
    )


def _mend(
    found: Inspection, executor: Executor, lease: leases.Lease, repair: bool, drop: bool, command: str
) -> int | None:
    mend_small_files(found, drop)
    parts = PartsRepair(found, executor)
    if repair:
        parts.rebuild()
    mend_block_tables(found, executor, drop)
    return parts.settle(drop, lease, command)


def _check_root(store: Store, mend: bool) -> list[Problem]:
    try:
        store.require()
    except DamagedStoreError as error:
        problem = Problem("root", "zarr.json", str(error).partition(" Run `dcdask")[0])
        if mend:
            if (versions := store.versions()) and not Inspection(store, versions, whole=False).newest:
                raise StoreError(f"{store} has no readable manifest, so it may be no store. Check the path.") from None
            store.storage.replace("zarr.json", ROOT)
            problem.solve("written again")
        return [problem]
    return []


def _was_collected(found: Inspection, problem: Problem, kept: set[int]) -> bool:
    """A check holds no lease, so that it works on a read-only store. What `gc` took meanwhile is no damage."""
    if problem.kind == "part" and not problem.versions:
        return find_record(found.storage, found.holdings[problem.key].part.fingerprint) is None
    return bool(problem.versions) and kept.isdisjoint(problem.versions)
