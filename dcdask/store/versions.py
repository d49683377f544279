"""A store's numbered manifests and their tags."""

import datetime
import functools
import importlib.metadata
import os
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from dcdask.columns import Array
from dcdask.errors import DamagedStoreError, StoreError, UsageError, listing, suggest
from dcdask.hashing import digest
from dcdask.store.parts import Part
from dcdask.store.sealed import pack_arrays, read_pinned, read_sealed, seal, strict_json, unpack_arrays
from dcdask.store.storage import Storage, storage_at

FORMAT = 1
TAG = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,99}")
_ROOT = strict_json({"zarr_format": 3, "node_type": "group", "attributes": {"dcdask_format": FORMAT}})
_LIBRARIES = ("dcdask", "numpy", "awkward", "uproot", "pyarrow", "zarr", "numcodecs", "numba", "dask")


@dataclass(frozen=True)
class SourceFile:
    """A source file as one version holds it."""

    path: str
    identity: str
    stamp: list[Any]  # size and times: a change is a reason to look at the file again
    entries: int
    survey: dict[str, Any]  # how it was cut into parts, kept so that a rerun need not open it
    ledger: list[int] = field(default_factory=list)
    parts: list[Part] = field(default_factory=list)
    sample: str | None = None
    weight_scale: float = 1.0


@dataclass(frozen=True)
class Manifest:
    """One version. Its block table is in a side file, since JSON would be too large."""

    pipeline: dict[str, Any]
    classes: list[str]
    fields: dict[str, dict[str, Any]]
    files: list[SourceFile]
    ledger: list[str]
    stats: dict[str, Any]
    rows: dict[str, int]
    class_rows: dict[str, list[int]]  # by split; unlabelled rows last
    row_key: list[str]
    recipe: dict[str, Any] = field(default_factory=dict)  # digests of all that parts depend on
    options: dict[str, Any] = field(default_factory=dict)
    skipped: list[dict[str, str]] = field(default_factory=list)
    signature: str = ""  # equal for runs that would publish the same
    command: str = ""
    version: int = 0
    blocks_digest: str = ""
    time: str = ""
    libraries: dict[str, str] = field(default_factory=dict)

    @property
    def blocks_key(self) -> str:
        return f"versions/blocks-{self.blocks_digest}.npz"

    @property
    def parts(self) -> list[Part]:
        return [part for file in self.files for part in file.parts]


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
        try:
            root = self.storage.read("zarr.json")
        except FileNotFoundError:
            return False
        if root == _ROOT:
            return True
        found = re.search(rb'"dcdask_format": *(\d+)', root)
        if found and int(found[1]) > FORMAT:
            raise StoreError(
                f"{self} has format {int(found[1])}, and this dcdask reads format {FORMAT}. Upgrade dcdask."
            )
        if found or self._numbers():
            raise DamagedStoreError(f"{self}/zarr.json is damaged. Restore it; it must hold exactly: {_ROOT.decode()}")
        return False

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
            self.storage.create("zarr.json", _ROOT)

    def _numbers(self, kinds: str = "json|gone") -> list[int]:
        found = (re.fullmatch(rf"(\d+)\.(?:{kinds})", name) for name in self.storage.names("versions"))
        return sorted({int(match[1]) for match in found if match})

    def versions(self) -> list[int]:
        """The versions that can be opened. One that `gc` removed leaves NNNNNN.gone, which keeps its number taken."""
        return self._numbers("json")

    def latest(self) -> Manifest | None:
        versions = self.versions() if self.exists() else []
        return self.manifest(versions[-1]) if versions else None

    def tags(self) -> dict[str, int]:
        names = [name.removesuffix(".json") for name in self.storage.names("tags") if TAG.fullmatch(name)]
        return {name: read_sealed(self.storage, f"tags/{name}.json")["version"] for name in names}

    def resolve(self, version: int | str | None) -> int:
        """The number of a version given by number or tag; by default the latest."""
        self.require()
        versions = self.versions()
        if not versions:
            raise StoreError(f"{self} has no version yet: its conversion has not finished. Run it again to resume.")
        if version is None:
            return versions[-1]
        if not str(version).isdecimal():
            if version not in (tags := self.tags()):
                raise UsageError(f"{self} has no tag '{version}'. {suggest(str(version), tags)}")
            version = tags[str(version)]
        if int(version) not in versions:
            raise UsageError(f"{self} has no version {version}. Choose from: {listing(reversed(versions))}.")
        return int(version)

    def manifest(self, version: int) -> Manifest:
        key = f"versions/{version:06d}.json"
        try:
            data = read_sealed(self.storage, key)
            if data["version"] != version:
                raise DamagedStoreError(f"{self}/{key} holds version {data['version']}.")
        except DamagedStoreError as error:
            advice = "Restore it from a copy, open another version with STORE@N, or delete it and convert again."
            raise DamagedStoreError(f"{error} {advice}") from None
        files = [SourceFile(**file | {"parts": [Part(**part) for part in file["parts"]]}) for file in data["files"]]
        return Manifest(**data | {"files": files})

    def blocks(self, manifest: Manifest) -> dict[str, Array]:
        try:
            return unpack_arrays(read_pinned(self.storage, manifest.blocks_key, manifest.blocks_digest))
        except DamagedStoreError as error:
            raise DamagedStoreError(f"{error} Run `dcdask validate --repair {self}`.") from None

    def publish(self, manifest: Manifest, blocks: Mapping[str, Array], after: int) -> Manifest | None:
        """Add the next version, unless the latest is no longer `after` (0 for none): then return None."""
        number = max(self._numbers(), default=0) + 1
        if max(self.versions(), default=0) != after:
            return None
        side = pack_arrays(blocks)
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        manifest = replace(manifest, version=number, blocks_digest=digest(side), time=now, libraries=_libraries())
        if not self.storage.create(manifest.blocks_key, side) and self.storage.read(manifest.blocks_key) != side:
            self.storage.replace(manifest.blocks_key, side)
        data = vars(manifest) | {"files": [vars(f) | {"parts": list(map(asdict, f.parts))} for f in manifest.files]}
        won = self.storage.create(f"versions/{number:06d}.json", seal(data))
        return manifest if won else None


@functools.cache
def _libraries() -> dict[str, str]:
    return {name: importlib.metadata.version(name) for name in _LIBRARIES}
