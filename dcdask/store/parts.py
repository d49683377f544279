"""Parts: each attempt writes a folder of its own, and the first to finish creates the record."""

import contextlib
import functools
import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from dcdask.columns import Array, Columns
from dcdask.errors import DamagedStoreError, StoreError
from dcdask.hashing import digest
from dcdask.store import groups
from dcdask.store.sealed import pack_arrays, read_pinned, read_sealed, seal, unpack_arrays
from dcdask.store.storage import Storage


@dataclass(frozen=True, slots=True)
class Part:
    """One finished attempt, with the digests that pin its group and its side file."""

    fingerprint: str
    attempt: str
    group_digest: str
    side_digest: str
    nbytes: int  # of the group's files

    @property
    def folder(self) -> str:
        return f"parts/{self.fingerprint}/{self.attempt}"

    def side(self, storage: Storage) -> dict[str, Array]:
        return unpack_arrays(read_pinned(storage, f"{self.folder}.npz", self.side_digest))

    def open(self, storage: Storage) -> groups.Group:
        return groups.Group(storage, self.folder, self.group_digest)

    def is_present(self, storage: Storage) -> bool:
        """Whether its files are there at their full size. Only reading them shows a changed byte."""
        sizes = storage.sizes(f"parts/{self.fingerprint}")
        own = sum(size for key, size in sizes.items() if key.startswith(self.folder + "/"))
        return own == self.nbytes and f"{self.folder}.npz" in sizes


@functools.lru_cache(maxsize=512)
def cached_group(storage: Storage, part: Part, opening: str) -> groups.Group:
    """`opening` differs for each `dcdask.open`, so that a new one checks the descriptions afresh."""
    return part.open(storage)


@dataclass(frozen=True)
class Record:
    """That a part is finished, and what its task found."""

    part: Part
    facts: dict[str, Any]


def _record_key(fingerprint: str) -> str:
    return f"parts/{fingerprint}/done.json"


def find_record(storage: Storage, fingerprint: str) -> Record | None:
    """The record of a finished part whose files are all there."""
    try:
        data = read_sealed(storage, _record_key(fingerprint))
    except (FileNotFoundError, DamagedStoreError):
        return None
    record = Record(Part(**data["part"]), data["facts"])
    return record if record.part.fingerprint == fingerprint and record.part.is_present(storage) else None


def forget_record(storage: Storage, fingerprint: str) -> None:
    """Have the part built again by the next run. Versions keep the attempt that they pin."""
    storage.delete(_record_key(fingerprint))


def write_part(
    storage: Storage,
    fingerprint: str,
    columns: Columns,
    *,
    block_rows: int,
    side: Mapping[str, Array],
    facts: dict[str, Any],
) -> Record:
    """Write an attempt and record it. If another attempt got there first, return that one's record."""
    files = groups.encode(columns, block_rows, facts.get("class_names"))
    side_file = pack_arrays(side)
    nbytes = sum(len(piece) for pieces in files.values() for piece in pieces)
    part = Part(fingerprint, uuid.uuid4().hex[:12], digest(bytes(files["zarr.json"][0])), digest(side_file), nbytes)
    try:
        storage.write(
            {f"{part.folder}/{key}": data for key, data in files.items()} | {f"{part.folder}.npz": [side_file]}
        )
    except StoreError:
        _discard(storage, part)
        raise
    record = Record(part, facts)
    sealed = seal(asdict(record))
    if storage.create(_record_key(fingerprint), sealed):
        return record
    winner = find_record(storage, fingerprint)
    if winner is None:  # the record there is damaged, or its attempt is
        storage.replace(_record_key(fingerprint), sealed)
    elif winner.part != part:
        _discard(storage, part)
    return winner or record


def _discard(storage: Storage, part: Part) -> None:
    with contextlib.suppress(StoreError):
        storage.delete(part.folder)
        storage.delete(f"{part.folder}.npz")
