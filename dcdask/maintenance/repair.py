"""Mending what an inspection found: from copies, from the sources, or by a version without it."""

import contextlib
import functools
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace

from dcdask.conversion.recipe import Recipe
from dcdask.conversion.stock import Item
from dcdask.conversion.tasks import Task, convert_file
from dcdask.errors import DamagedStoreError, DataError, DcdaskError, StoreError, UsageError
from dcdask.execution import Executor
from dcdask.hashing import digest, fingerprint
from dcdask.maintenance.damage import Holding, Inspection, Problem, check_part, refuse_other_recipe, shown
from dcdask.maintenance.revision import Version, merged, revise
from dcdask.pipeline import Pipeline
from dcdask.sources.listed import Listed
from dcdask.store import leases
from dcdask.store.parts import Part, Record, add_attempt, find_record, read_record
from dcdask.store.sealed import pack_arrays, seal
from dcdask.store.storage import Storage, storage_at
from dcdask.store.versions import Manifest, SourceFile, Store


def mend_small_files(found: Inspection, drop: bool) -> None:
    storage = found.storage
    for key, twin in found.spares.items():
        storage.replace(key, storage.read(twin))
    for problem in found.problems:
        if problem.key in found.spares:
            problem.solve("restored from its twin")
        elif problem.kind == "record" or (problem.kind == "tag" and drop and not problem.unreadable):
            storage.delete(problem.key)
            problem.solve("deleted")
        elif problem.kind == "manifest":
            _give_up(found.store, problem, drop)


def mend_block_tables(found: Inspection, executor: Executor, drop: bool) -> None:
    """Those that are lost twice. They are made from the parts, so these are rebuilt first."""
    for problem in (each for each in found.problems if each.kind == "block table" and not each.solved):
        if _remake_table(found.store, problem, executor):
            problem.solve("made again from the parts")
        else:
            _give_up(found.store, problem, drop)


def _give_up(store: Store, problem: Problem, drop: bool) -> None:
    if problem.unreadable:
        return
    if not drop:
        problem.outcome = "its twin is lost too. Restore either from a backup, or give up the version with --drop"
        return
    for version in problem.versions:
        store.retire(version)
    problem.solve("the version is given up")


def _remake_table(store: Store, problem: Problem, executor: Executor) -> bool:
    with contextlib.suppress(DcdaskError):
        manifest = store.manifest(problem.versions[-1])
        data = pack_arrays(merged(store, manifest, manifest.files, executor)[1])
        if digest(data) == manifest.blocks_digest:
            store.storage.replace(problem.key, data)
            return True
    return False


@dataclass(frozen=True)
class Order:
    """To rebuild one part. `recipes` are tried in turn; if there is none, `lack` says why."""

    part: Part
    file: SourceFile
    recipes: Sequence[Recipe]
    lack: str
    in_place: bool  # False where its values are wrong, and not its bytes
    is_current: bool  # whether the latest version holds it, so that another attempt can stand in


def rebuild_part(storage: Storage, order: Order) -> Part | str:
    """The same part, restored; or another attempt at it; or why there is neither."""
    part, cause = order.part, "its source no longer gives the same bytes"
    with tempfile.TemporaryDirectory(prefix="dcdask-") as scratch:
        donors = []
        try:
            for donor, record in _donors(storage, order, scratch):
                if order.in_place and _restore(storage, part, donor, record):
                    return part
                donors.append((donor, record))
        except (DataError, UsageError) as error:
            cause = str(error)
        if not (donors and order.is_current):
            return cause
        donor, record = donors[0]
        if donor is not storage:
            forget(storage, part)
            files = {key: [donor.read(key)] for key in [*donor.sizes(record.part.folder), record.part.side_key]}
            record = add_attempt(storage, record, files)
        return record.part


def _donors(storage: Storage, order: Order, scratch: str) -> Iterator[tuple[Storage, Record]]:
    """Whole attempts at the part: one that a later run left in the store, then new ones."""
    twin = find_record(storage, order.part.fingerprint)
    if order.in_place and twin and twin.part != order.part and not check_part(storage, twin.part):
        yield storage, twin
    if not order.recipes:
        raise DataError(order.lack)
    number = order.file.parts.index(order.part)
    for place, recipe in enumerate(order.recipes):
        refuse_other_recipe(recipe, order.file)
        donor = storage_at(f"{scratch}/{place}")
        outcome = convert_file(recipe, donor, Task(0, order.file.path, order.file, [number]))
        if outcome.error:
            raise outcome.error
        yield donor, outcome.records[number]


def _restore(storage: Storage, part: Part, donor: Storage, record: Record) -> bool:
    """Copy the donor's files that have the pinned digests. Whether that made the part whole."""
    fresh = record.part
    if fresh.group_digest == part.group_digest:
        for key in donor.sizes(fresh.folder):
            storage.replace(part.folder + key.removeprefix(fresh.folder), donor.read(key))
    if fresh.side_digest == part.side_digest:
        storage.replace(part.side_key, donor.read(fresh.side_key))
    if check_part(storage, part):
        return False
    storage.create(part.record_key, seal({"part": asdict(part), "facts": record.facts}))
    return True


def forget(storage: Storage, part: Part) -> None:
    """Keep later runs from reusing a bad attempt."""
    with contextlib.suppress(FileNotFoundError, DamagedStoreError):
        if read_record(storage, part.fingerprint).part == part:
            storage.delete(part.record_key)


class PartsRepair:
    def __init__(self, found: Inspection, executor: Executor) -> None:
        self.found, self.store, self.executor = found, found.store, executor
        self.problems = {each.key: each for each in found.problems if each.kind in ("part", "values")}
        self.current: set[str] = set()
        with contextlib.suppress(StoreError):  # that is a problem of its own
            self.current = {part.folder for part in latest.parts} if (latest := self.store.latest()) else set()
        self.stand_ins: dict[str, Part] = {}
        self._recipes: dict[str, Recipe] = {}

    def rebuild(self) -> None:
        holdings = [holding for key in self.problems if (holding := self.found.holdings[key]).file]
        results = self.executor.stream(functools.partial(rebuild_part, self.store.storage), map(self._order, holdings))
        for holding, result in zip(holdings, shown(results, len(holdings), "rebuilding"), strict=True):
            problem = self.problems[holding.part.folder]
            if isinstance(result, str):
                problem.outcome = f"not rebuilt: {result}"
            elif result == holding.part:
                problem.solve("rebuilt in place")
            else:
                self.stand_ins[problem.key] = result

    def _order(self, holding: Holding) -> Order:
        assert holding.file is not None
        recipes, lack = [], "it belongs to a saved view, which has to be saved again"
        try:
            for name, pipeline in {
                fingerprint(each): each for each in holding.pipelines if holding.file.survey
            }.items():
                if name not in self._recipes:
                    self._recipes[name] = Recipe(Pipeline.from_dict(pipeline, f"The pipeline of {self.store}"))
                recipes.append(self._recipes[name])
        except UsageError as error:
            lack = str(error)
        key = holding.part.folder
        return Order(holding.part, holding.file, recipes, lack, self.problems[key].kind == "part", key in self.current)

    def settle(self, drop: bool, lease: leases.Lease, command: str) -> int | None:
        """Publish the stand-ins and, with `drop`, leave out what is still bad. Gives the new version, if any."""
        left = {key: problem for key, problem in self.problems.items() if not problem.solved}
        if any(problem.unreadable and key not in self.stand_ins for key, problem in left.items()):
            return None
        for key, problem in list(left.items()):
            forget(self.store.storage, self.found.holdings[key].part)
            if not problem.versions:
                left.pop(key).solve("no version holds it, and the next run makes it again")
        lost = {key for key in left if key not in self.stand_ins and key not in self.found.written_off}
        spoilt = [key for key in lost & self.current if left[key].kind == "part"]
        if not (self.stand_ins or (drop and lost)) or (spoilt and not drop):
            return None  # the stand-ins are recorded, so the next repair finds them
        dropped = lost if drop else set()

        def change(latest: Manifest) -> Version:
            files = [each for file in latest.files for each in self._revised(file, dropped)]
            same = files == latest.files
            manifest, table = (
                (latest, self.store.blocks(latest)) if same else merged(self.store, latest, files, self.executor)
            )
            return replace(manifest, written_off=sorted({*dropped, *self.stand_ins})), table

        version = revise(self.store, lease, command, change).version
        for key in self.stand_ins:
            left[key].solve(f"rebuilt with other bytes, which version {version} holds")
        for key in dropped:
            left[key].solve(f"written off: version {version} is without it")
        return version

    def _revised(self, file: SourceFile, dropped: Collection[str]) -> list[SourceFile]:
        """The file's entry with the parts that remain. It goes whole if their share of its ledger is unknown."""
        parts = {n: self.stand_ins.get(p.folder, p) for n, p in enumerate(file.parts) if p.folder not in dropped}
        if list(parts.values()) == file.parts:
            return [file]
        path, records = Listed.of(file.path, file.survey), _records(self.store.storage, parts)
        if len(parts) == len(file.parts):
            whole = replace(file, parts=list(parts.values()))
            return [Item(path, file=whole, records=records).finished() if records else whole]
        if not records:
            return []
        survey = file.survey | {"ranges": [file.survey["ranges"][number] for number in parts], "starts": [0]}
        unstamped = replace(file, survey=survey, stamp=[])  # so that a run that lists the file looks at it afresh
        return [Item(path, file=unstamped, records=records).finished()]


def _records(storage: Storage, parts: Mapping[int, Part]) -> dict[int, Record]:
    """The facts of all these parts, or of none."""
    try:
        return {number: Record(part, read_record(storage, part.fingerprint).facts) for number, part in parts.items()}
    except (FileNotFoundError, DamagedStoreError):
        return {}
