"""A store's numbered manifests and their tags."""

import contextlib
import datetime
import functools
import importlib.metadata
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from dcdask.collector import uncollected
from dcdask.columns import Array
from dcdask.errors import DamagedStoreError, StoreError, UsageError, listing, suggest
from dcdask.hashing import digest
from dcdask.pipeline import Contents, Pipeline
from dcdask.store import forms
from dcdask.store.parts import Part
from dcdask.store.sealed import (
    Count,
    Hex,
    damaged,
    decoding,
    demand,
    from_json,
    pack_arrays,
    read_arrays,
    read_sealed,
    seal,
    strict_json,
)
from dcdask.store.storage import Storage, storage_at

FORMAT = 1
TAG = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,99}")
ROOT = strict_json({"zarr_format": 3, "node_type": "group", "attributes": {"dcdask_format": FORMAT}})
_NUMBERED = re.compile(r"([0-9]{6}|[1-9][0-9]{6,11})\.(json|json\.copy|gone)")
_LIBRARIES = ("dcdask", "numpy", "awkward", "uproot", "pyarrow", "zarr", "numcodecs", "blosc2", "numba", "dask")


@dataclass(frozen=True)
class SourceFile:
    """A source file as one version holds it."""

    path: str
    identity: str
    stamp: list[Any]  # size and times: a change is a reason to look at the file again
    entries: Count
    survey: dict[str, Any]  # how it was cut into parts, kept so that a rerun need not open it
    ledger: list[Count] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    sample: str | None = None
    weight_scale: float = 1.0

    @property
    def content(self) -> tuple[str, str]:
        """Differs after any change. The identity alone, which decides the file's split, may outlast an edit."""
        return self.identity, self.survey.get("revision", "")


@dataclass(frozen=True)
class Manifest:
    """One version. Its block table is in a side file, since JSON would be too large."""

    pipeline: dict[str, Any]
    classes: list[str]
    fields: dict[str, dict[str, Any]]
    files: list[SourceFile]
    ledger: list[str]
    stats: dict[str, Any]
    rows: dict[str, Count]
    class_rows: dict[str, list[Count]]  # by split; unlabelled rows last
    row_key: list[str]
    recipe: dict[str, Any] = field(default_factory=dict)  # digests of all that parts depend on
    options: dict[str, Any] = field(default_factory=dict)
    skipped: list[dict[str, str]] = field(default_factory=list)
    signature: str = ""  # equal for runs that would publish the same
    command: str = ""
    written_off: list[str] = field(default_factory=list)  # folders of earlier versions' parts that are lost for good
    stored_as: dict[str, Any] = field(default_factory=dict)  # the columns behind the pipeline's keys, for other readers
    version: int = 0
    blocks_digest: Hex = ""
    time: str = ""
    libraries: dict[str, str] = field(default_factory=dict)

    @property
    def blocks_key(self) -> str:
        return f"versions/blocks-{self.blocks_digest}.npz"

    @property
    def parts(self) -> list[Part]:
        return [part for file in self.files for part in file.parts]

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"files": [vars(file) | {"parts": list(map(asdict, file.parts))} for file in self.files]}

    def check(self) -> None:
        """For use under `decoding`."""
        demand(list(self.class_rows) == list(self.rows), "the classes' rows for each split")
        demand(all(len(own) == len(self.classes) + 1 for own in self.class_rows.values()), "rows for each class")
        demand(all(len(file.ledger) in (0, len(self.ledger)) for file in self.files), "a count for each ledger line")
        demand(all({"file", "error"} <= each.keys() for each in self.skipped), "file and error for each skipped one")
        demand(not self.pipeline.get("labels") or "label" in self.fields, "a field for the labels")
        forms.check_described(self.fields, self.stats, self.options)
        for file in self.files if not self.options.get("saved") else ():
            forms.check_survey(file.survey, file.entries, len(file.parts))

    def check_blocks(self, table: Mapping[str, Array]) -> None:
        forms.check_blocks(table, len(self.parts), list(self.rows.values()))


@dataclass(frozen=True)
class Tag:
    name: str
    version: Count


@dataclass(frozen=True)
class Store:
    storage: Storage

    @classmethod
    def at(cls, location: str | os.PathLike[str]) -> "Store":
        return cls(storage_at(location))

    @classmethod
    def locate(cls, location: str | os.PathLike[str]) -> tuple["Store", str | None]:
        """The store and the version that `STORE`, `STORE@3` or `STORE@tag` names."""
        base, at, version = os.fspath(location).rpartition("@")
        if not at or "/" in version or cls.at(location).exists():
            return cls.at(location), None
        return cls.at(base), version

    def __str__(self) -> str:
        return self.storage.url

    def exists(self) -> bool:
        """Whether there is a store here. One of a newer format is refused."""
        if (root := self._root()) == ROOT:
            return True
        found = re.search(rb'"dcdask_format": *(\d{1,9})', root or b"")
        if found and int(found[1]) > FORMAT:
            raise StoreError(
                f"{self} has format {int(found[1])}, and this dcdask reads format {FORMAT}. Upgrade dcdask."
            )
        if not (found or (not os.path.isfile(self.storage.url) and self._numbers())):
            return False
        if self._root() == ROOT:  # another run made the store just now
            return True
        raise self.to_repair(damaged(self.storage, "zarr.json", "is missing" if root is None else "is damaged"))

    def _root(self) -> bytes | None:
        try:
            return self.storage.read("zarr.json")
        except FileNotFoundError:
            return None

    def to_repair(self, error: DamagedStoreError) -> DamagedStoreError:
        return DamagedStoreError(f"{error} Run `dcdask validate --repair {self}`.")

    def require(self) -> None:
        if not self.exists():
            raise StoreError(f"There is no dcdask store at {self}. Check the path, or make one with `dcdask convert`.")

    def check_usable(self) -> None:
        """Refuse a place that holds something other than a store."""
        if os.path.isfile(self.storage.url):
            raise UsageError(f"{self} is a file, so it cannot become a store. Choose another output.")
        others = [name for name in self.storage.names() if not name.startswith(".draft-")]
        if others and not self.exists():
            raise UsageError(
                f"{self} is not a dcdask store, and holds {listing(others, 3)}. Choose a new or empty folder."
            )

    def create(self) -> None:
        self.check_usable()
        if not self.exists():
            self.storage.create("zarr.json", ROOT)

    def _numbers(self) -> dict[int, bool]:
        """Each number that was ever published, in order, and whether that version is still kept."""
        found = [match for name in self.storage.names("versions") if (match := _NUMBERED.fullmatch(name))]
        gone = {int(match[1]) for match in found if match[2] == "gone"}
        return {number: number not in gone for number in sorted(int(match[1]) for match in found)}

    def versions(self) -> list[int]:
        """The kept versions. One whose manifest is lost still counts, through its copy, and is an error to open."""
        return [number for number, kept in self._numbers().items() if kept]

    def latest(self) -> Manifest | None:
        versions = self.versions() if self.exists() else []
        return self.manifest(versions[-1]) if versions else None

    def tag_names(self) -> list[str]:
        names = (name.removesuffix(".json") for name in self.storage.names("tags") if name.endswith(".json"))
        return [name for name in names if TAG.fullmatch(name)]

    def tagged(self, name: str) -> int:
        """The version that an existing tag names."""
        try:
            tag = read_sealed(self.storage, tag_key(name), Tag)
            if tag.name != name:
                raise damaged(self.storage, tag_key(name), f"holds the tag {tag.name!r}")
        except DamagedStoreError as error:
            raise DamagedStoreError(f"{error} Set it again with `dcdask tag {self}@VERSION {name} --force`.") from None
        except FileNotFoundError:
            raise UsageError(f"{self} has no tag '{name}'. Set it with `dcdask tag`.") from None
        return tag.version

    def tags(self) -> dict[str, int]:
        return {name: self.tagged(name) for name in self.tag_names()}

    def resolve(self, version: int | str | None) -> int:
        """The number of a version given by number or tag; by default the latest."""
        self.require()
        versions = self.versions()
        if not versions:
            raise StoreError(f"{self} has no version yet: its conversion has not finished. Run it again to resume.")
        if version is None:
            return versions[-1]
        if not str(version).isdecimal():
            if version not in (names := self.tag_names()):
                raise UsageError(f"{self} has no tag '{version}'. {suggest(str(version), names)}")
            version = self.tagged(str(version))
        if int(version) not in versions:
            raise UsageError(f"{self} has no version {version}. Choose from: {listing(reversed(versions))}.")
        return int(version)

    def manifest(self, version: int) -> Manifest:
        try:
            return self.manifest_at(manifest_key(version), version)
        except DamagedStoreError as error:
            raise self.to_repair(error) from None

    @uncollected()  # a manifest is dozens of objects for each file
    def manifest_at(self, key: str, version: int) -> Manifest:
        try:
            manifest = read_sealed(self.storage, key, Manifest)
        except FileNotFoundError:
            raise damaged(self.storage, key, "is missing") from None
        if manifest.version != version:
            raise damaged(self.storage, key, f"holds version {manifest.version}")
        with decoding(self.storage, key):
            manifest.check()
        return manifest

    def blocks(self, manifest: Manifest) -> dict[str, Array]:
        try:
            return self.blocks_at(manifest.blocks_key, manifest)
        except DamagedStoreError as error:
            raise self.to_repair(error) from None

    def blocks_at(self, key: str, manifest: Manifest) -> dict[str, Array]:
        table = read_arrays(self.storage, key, manifest.blocks_digest)
        with decoding(self.storage, key):
            manifest.check_blocks(table)
        return table

    def publish(self, manifest: Manifest, blocks: Mapping[str, Array], after: int) -> Manifest | None:
        """Add the next version, unless the latest is no longer `after` (0 for none): then return None."""
        numbers = self._numbers()
        if max((number for number, kept in numbers.items() if kept), default=0) != after:
            return None
        number, side = max(numbers, default=0) + 1, pack_arrays(blocks)
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        manifest = replace(manifest, version=number, blocks_digest=digest(side), time=now, libraries=_libraries())
        contents = Contents(Pipeline.from_dict(manifest.pipeline))
        manifest = replace(manifest, stored_as={key: getattr(contents, key) for key in ("inputs", "targets", "bins")})
        sealed = seal(manifest.to_json())
        with decoding(self.storage, manifest_key(number)):  # never publish what could not be opened
            from_json(Manifest, sealed).check()
            manifest.check_blocks(blocks)
        for key in (manifest.blocks_key, copy_key(manifest.blocks_key)):
            if not self.storage.create(key, side) and self.storage.read(key) != side:
                self.storage.replace(key, side)
        if not self.storage.create(manifest_key(number), sealed):
            return None
        with contextlib.suppress(StoreError):  # the version stands without it, and a repair adds it
            self.storage.create(copy_key(manifest_key(number)), sealed)
        return manifest

    def retire(self, version: int) -> None:
        """End a version. The mark keeps its number taken."""
        self.storage.create(f"versions/{version:06d}.gone", b"")


def manifest_key(version: int) -> str:
    return f"versions/{version:06d}.json"


def copy_key(key: str) -> str:
    """Manifests and block tables cannot be made again from the sources, so each is kept twice."""
    return f"{key}.copy"


def tag_key(name: str) -> str:
    return f"tags/{name}.json"


@functools.cache
def _libraries() -> dict[str, str]:
    return {name: importlib.metadata.version(name) for name in _LIBRARIES}
