"""Parts: each attempt writes a folder of its own, and the first to finish creates the record."""

import contextlib
import functools
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from dcdask.columns import Array, Columns
from dcdask.errors import DamagedStoreError, StoreError
from dcdask.hashing import digest
from dcdask.store import forms, groups
from dcdask.store.sealed import Count, Hex, damaged, decoding, pack_arrays, read_arrays, read_sealed, seal
from dcdask.store.storage import Bytes, Storage


@dataclass(frozen=True, slots=True)
class Part:
    """One finished attempt, with the digests that pin its group and its side file."""

    fingerprint: Hex
    attempt: Hex
    group_digest: Hex
    side_digest: Hex
    nbytes: Count  # of the group's files

    @property
    def folder(self) -> str:
        return f"parts/{self.fingerprint}/{self.attempt}"

    @property
    def side_key(self) -> str:
        return f"{self.folder}.npz"

    @property
    def record_key(self) -> str:
        return record_key(self.fingerprint)

    def side(self, storage: Storage) -> dict[str, Array]:
        side = read_arrays(storage, self.side_key, self.side_digest)
        with decoding(storage, self.side_key):
            forms.check_side(side)
        return side

    def open(self, storage: Storage) -> groups.Group:
        return groups.Group(storage, self.folder, self.group_digest)

    def is_present(self, storage: Storage) -> bool:
        """Whether its files are there at their full size. Only reading them shows a changed byte."""
        sizes = storage.sizes(f"parts/{self.fingerprint}")
        own = sum(size for key, size in sizes.items() if key.startswith(self.folder + "/") and "/." not in key)
        return own == self.nbytes and self.side_key in sizes


@functools.lru_cache(maxsize=4096)
def cached_group(storage: Storage, part: Part, opening: str) -> groups.Group:
    """`opening` differs for each `dcdask.open`, so that a new one checks the descriptions afresh."""
    return part.open(storage)


@dataclass(frozen=True)
class Record:
    """That a part is finished, and what its task found."""

    part: Part
    facts: dict[str, Any]


def record_key(fingerprint: str) -> str:
    return f"parts/{fingerprint}/done.json"


def read_record(storage: Storage, fingerprint: str) -> Record:
    record = read_sealed(storage, record_key(fingerprint), Record)
    if record.part.fingerprint != fingerprint:
        raise damaged(storage, record_key(fingerprint), "is the record of another part")
    if record.facts:  # the parts of a saved view have none
        with decoding(storage, record_key(fingerprint)):
            forms.check_facts(record.facts)
    return record


def find_record(storage: Storage, fingerprint: str) -> Record | None:
    """The record of a finished part whose files are all there."""
    try:
        record = read_record(storage, fingerprint)
    except (FileNotFoundError, DamagedStoreError):
        return None
    return record if record.part.is_present(storage) else None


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
    keyed = {f"{part.folder}/{key}": data for key, data in files.items()} | {part.side_key: [side_file]}
    return add_attempt(storage, Record(part, facts), keyed)


def add_attempt(storage: Storage, record: Record, files: Mapping[str, Sequence[Bytes]]) -> Record:
    """Write an attempt's files, then its record. Returns the record that counts."""
    part, sealed = record.part, seal(asdict(record))
    try:
        storage.write(files)
    except StoreError:
        _discard(storage, part)
        raise
    if storage.create(part.record_key, sealed):
        return record
    winner = find_record(storage, part.fingerprint)
    if winner is None:  # the record there is damaged, or its attempt is
        storage.replace(part.record_key, sealed)
    elif winner.part != part:
        _discard(storage, part)
    return winner or record


def _discard(storage: Storage, part: Part) -> None:
    with contextlib.suppress(StoreError):
        storage.delete(part.folder)
        storage.delete(part.side_key)
