"""Which files a run covers, what is already there of each, and why the rest must be done."""

import contextlib
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from dcdask.conversion.job import Job
from dcdask.conversion.survey import limited
from dcdask.conversion.tasks import Outcome, Task, tasks_of
from dcdask.errors import DataError, UsageError, listing
from dcdask.execution import Threads
from dcdask.pipeline.source import Source
from dcdask.sources import access
from dcdask.sources.listed import BadMembersError, Listed
from dcdask.sources.listing import Holding, arranged, rearranged
from dcdask.sources.moves import exists
from dcdask.store.versions import Manifest, SourceFile


@dataclass
class Item:
    """One file of a run. `file` is set once it is surveyed; `kept`, if the latest version's entry stands."""

    path: Listed
    before: SourceFile | None = None
    listed: bool = True
    kept: bool = False
    waiting: bool = False  # it changed too recently
    file: SourceFile | None = None
    records: dict[int, Any] = field(default_factory=dict)
    written: int = 0
    error: DataError | None = None

    @property
    def is_open(self) -> bool:
        return not (self.kept or self.waiting or self.error)

    def take(self, outcome: Outcome) -> None:
        self.file, self.error = self.file or outcome.file, self.error or outcome.error
        self.records |= outcome.records
        self.written += outcome.written

    def finished(self) -> SourceFile:
        """The entry for the manifest, from the facts of its ranges."""
        assert self.file is not None
        if self.kept:
            return self.file
        records = [record for _, record in sorted(self.records.items())]
        facts = [record.facts for record in records]
        found = {
            "sum": sum(each["sum"] for each in facts),
            "names": sorted({name for each in facts for name in each.get("class_names", [])}),
            "classes": max((each.get("classes", 0) for each in facts), default=0),
        }
        if all("split_values" in each for each in facts):
            found["split_values"] = sorted({value for each in facts for value in each["split_values"]})
        ledger = [sum(line) for line in zip(*(each["ledger"] for each in facts), strict=True)]
        parts = [record.part for record in records if record.part]
        return replace(self.file, survey=self.file.survey | found, ledger=ledger, parts=parts)


class Stock:
    def __init__(self, job: Job, latest: Manifest | None) -> None:
        self.job, self.latest = job, latest
        if latest and latest.options.get("saved"):
            raise UsageError(f"{job.store} holds a saved view, which `convert` cannot add to. Choose another output.")
        held = latest.files if latest and not latest.options.get("stats_only") else []
        if held and job.options.stats_only:
            raise UsageError(
                f"{job.store} holds rows, which a version of statistics alone would hide. Choose another output."
            )
        self._held = {file.path: file for file in held}
        by_path = dict(self._held)
        pairs, self._others = self._arranged([Listed.of(file.path, file.survey) for file in held])
        self.items = [Item(path, by_path.pop(before, None)) for path, before in pairs]
        self.unlisted = list(by_path.values())
        self._places = {file.path: place for place, file in enumerate(held)}
        self._look(self.items)

    def _arranged(self, held: list[Listed]) -> tuple[list[tuple[Listed, str]], dict[str, Listed]]:
        """The run's sources, each with the name that the store knows it by; and the store's others, by name."""
        job, source = self.job, self.job.recipe.pipeline.source
        if not (held and self.latest):
            paths = arranged(job.found, source) if job.options.append and source.files else job.paths
            return [(Listed.of(path), "") for path in paths], {}
        choice = Source.model_validate(self.latest.pipeline.get("source", {})).files
        arrangement = rearranged(job.found, source, Holding(held, job.options.append, choice, self._member_ids))
        if not (job.options.append or job.options.prune):
            self._refuse_unlisted(arrangement.dropped)
        return arrangement.sources, arrangement.others

    def _member_ids(self, pack: str) -> dict[str, int]:
        storage, ids = self.job.store.storage, dict[str, int]()
        for group in (part.open(storage) for part in self._held[pack].parts if part.is_present(storage)):
            names, words = group.read(0, group.rows, ["source_file", "source_id"]).values()
            ids.update(zip(names.values.tolist(), words.values.tolist(), strict=True))
        return ids

    def _refuse_unlisted(self, paths: Sequence[str]) -> None:
        if paths:
            raise UsageError(
                f"{self.job.store} holds {len(paths):,} file(s) that the list does not: {listing(paths, 3)}. "
                "Give --append to keep them, or --prune to drop them."
            )

    def _look(self, items: Sequence[Item]) -> None:
        chunks = (items[start : start + 64] for start in range(0, len(items), 64))
        remote = any(map(access.is_url, [str(self.job.store), *(item.path for item in items)]))
        for _ in Threads(16 if remote else 0).stream(lambda chunk: list(map(self._look_at, chunk)), chunks):
            pass

    def _look_at(self, item: Item) -> None:
        """Files that the list leaves out are taken on trust: they may be long gone."""
        options, before = self.job.options, item.before
        with contextlib.suppress(Exception):  # the task that opens the file reports the cause
            if item.listed and options.settle > 0:
                item.waiting = any(access.age(file) < options.settle for file in item.path.files)
            unchanged = before and (item.waiting or not item.listed or item.path.stamp() == before.stamp)
            if before and unchanged and self._stands(item.path, before):
                survey = {key: value for key, value in before.survey.items() if key != "listed"} | item.path.kept()
                item.kept, item.file = True, replace(before, survey=survey, sample=self.job.recipe.sample_of(item.path))

    def _stands(self, path: Listed, file: SourceFile) -> bool:
        assert self.latest is not None
        if self.job.options.limit or self.latest.options.get("limit") or self.latest.recipe != self.job.recipe.digests:
            return False
        wanted = self.job.recipe.fingerprints(path, file.identity, file.survey)
        return wanted == [part.fingerprint for part in file.parts] and all(
            part.is_present(self.job.store.storage) for part in file.parts
        )

    def unsurveyed(self) -> list[Task]:
        return [Task(number, item.path) for number, item in enumerate(self.items) if item.is_open and not item.file]

    def tasks(self) -> list[Task]:
        numbered = ((number, item) for number, item in enumerate(self.items) if item.is_open)
        return [
            task
            for number, item in numbered
            if item.file
            for task in tasks_of(number, item.path, item.file, item.records)
        ]

    def settle_unlisted(self) -> None:
        """Once the listed files are surveyed: follow those that moved, and deal with the store's other files."""
        options, gone = self.job.options, {file.identity: file for file in self.unlisted}
        for item in self.items:
            old = gone.get(item.file.identity) if item.file else None
            if old and not (options.append and exists(self._others[old.path])):
                item.before = gone.pop(old.identity)
        self.unlisted = [file for file in self.unlisted if file.identity in gone]
        if not (options.append or options.prune):
            self._refuse_unlisted([file.path for file in self.unlisted])
        if options.append:
            self._look(others := [Item(self._others[file.path], file, listed=False) for file in self.unlisted])
            self.unlisted = []
            self.items = sorted(
                [*self.items, *others], key=lambda item: self._places[item.before.path] if item.before else math.inf
            )

    def set_aside_bad_members(self) -> bool:
        """Under --skip-bad, make each pack that failed one of its good members. True if there is more to convert."""
        failed = [item for item in self.items if isinstance(item.error, BadMembersError)]
        if not (failed and self.job.options.skip_bad):
            return False
        listed, items = {path.name for path in self.job.found}, []
        for item in self.items:
            if not isinstance(item.error, BadMembersError):
                items.append(item)
                continue
            causes, members = item.error.causes, item.path.members
            if good := [member for member in members if member.name not in causes]:
                items.append(Item(Listed.pack(good), item.before, item.listed))
            bad = (member for member in members if member.name in causes)
            items += [Item(each, listed=each.name in listed, error=DataError(causes[each.name])) for each in bad]
        self.items = items
        return True

    def refuse_duplicates(self) -> None:
        """Equal members of packs are allowed: a blank image may well occur twice."""
        seen: dict[str, SourceFile] = {}
        whole = (item for item in self.items if not (item.error or item.path.members))
        for file in (item.file for item in whole if item.file and item.file.entries):
            if (first := seen.setdefault(file.identity, file)) is not file:
                raise DataError(
                    f"{first.path} and {file.path} are the same file, so its rows would count twice. Leave one out."
                )

    def apply_limit(self, limit: int) -> None:
        """Each file gives its first entries, in proportion to its size."""
        surveyed = [(item, item.file) for item in self.items if item.file and item.is_open]
        total = sum(file.entries for _, file in surveyed)
        for item, file in surveyed:
            item.file = replace(file, survey=limited(file.survey, -(-limit * file.entries // max(total, 1))))

    def reason(self, item: Item) -> str:
        """Why the file has parts to make."""
        before, file = item.before, item.file
        if before is None or file is None:
            return "new file"
        if before.content != file.content:
            return "the file changed"
        if self._changes:
            return f"the pipeline changed: {listing(self._changes, 5)}"
        if before.survey["ranges"] != file.survey["ranges"]:
            return "the limit changed"
        same = self.job.recipe.fingerprints(file.path, file.identity, file.survey) == [
            p.fingerprint for p in before.parts
        ]
        return "a part is missing or damaged" if same else "a default, or a value from the path, changed"

    @functools.cached_property
    def _changes(self) -> list[str]:
        before, now = self.latest.recipe if self.latest else {}, self.job.recipe.digests
        return [name for name in now | before if before.get(name) != now.get(name)]
