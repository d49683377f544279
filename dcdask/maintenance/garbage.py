"""Finding and deleting what no kept version needs."""

import contextlib
import re
from collections import Counter
from dataclasses import dataclass

from dcdask.errors import DamagedStoreError, StoreError, UsageError, listing
from dcdask.sizes import format_bytes
from dcdask.store import leases
from dcdask.store.parts import read_record, record_key
from dcdask.store.versions import Store, copy_key, manifest_key

# Only what dcdask itself names so is ever deleted.
_ATTEMPT = re.compile(r"(parts/[0-9a-f]+/[0-9a-f]+)(/.*|\.npz)")
_RECORD = re.compile(r"parts/([0-9a-f]+)/done\.json")
_OF_A_VERSION = re.compile(r"versions/([0-9]+\.json|blocks-[0-9a-f]+\.npz)(\.copy)?")
_DRAFT = re.compile(r".*/\.draft-[0-9a-f]+")


@dataclass(frozen=True)
class Garbage:
    """What `gc` deleted or, if `deleted` is False, would delete."""

    store: str
    deleted: bool
    versions: list[int]
    kept: list[int]
    parts: int
    reusable: int  # of those parts, the finished ones: a conversion that needs them again would reuse them
    nbytes: int
    keys: list[str]  # files and folders, relative to the store
    running: list[str]  # the runs that write to the store, while which nothing is deleted

    def __str__(self) -> str:
        kept = f"Kept: version {listing(self.kept)}." if self.kept else "The store has no version yet."
        if self.running:
            return f"{self.store} is being written by {listing(self.running)}, so nothing can be deleted now. {kept}"
        if not self.keys:
            return f"{self.store}: nothing to delete. {kept}"
        lines = [f"{self.store}: {'deleted' if self.deleted else 'would delete'} {format_bytes(self.nbytes)}"]
        lines += [f"  version {listing(self.versions)}"] * bool(self.versions)
        lines += [f"  {self.reusable:,} finished part(s) that no kept version holds"] * bool(self.reusable)
        lines += [f"  {self.parts - self.reusable:,} unfinished or replaced part(s)"] * (self.parts > self.reusable)
        lines += ["  the temporary copies of joins and sorts"] * ("scratch" in self.keys)
        return "\n".join([*lines, kept + ("" if self.deleted else " Give --delete to go ahead.")])


def collect(store: Store, keep: int | None, scratch: bool, delete: bool) -> Garbage:
    if keep is not None and keep < 1:
        raise UsageError(f"--keep is {keep}. Give 1 or more: the latest version is always kept.")
    store.require()
    storage = store.storage
    with leases.hold(storage, "gc") if delete else contextlib.nullcontext() as lease:
        if running := [leases.holder(each) for each in leases.holders(storage, "write").values()]:
            garbage = Garbage(str(store), False, [], store.versions(), 0, 0, 0, [], running)
            if delete:
                raise StoreError(f"{garbage} Run `dcdask gc` again when that has ended.")
            return garbage
        garbage = _find(store, keep, scratch, delete)
        if lease:
            for version in garbage.versions:
                lease.check()
                store.retire(version)
            for key in garbage.keys:
                lease.check()
                storage.delete(key)
    return garbage


def _find(store: Store, keep: int | None, scratch: bool, deleted: bool) -> Garbage:
    """The keys come in an order in which nothing that is left refers to something deleted."""
    storage, versions = store.storage, store.versions()
    wanted = {*versions[-keep if keep else 0 :], *store.tags().values()}
    kept = [version for version in versions if version in wanted]
    needed = set()
    for manifest in map(store.manifest, kept):  # an unreadable one stops everything: its parts are unknown
        own = manifest_key(manifest.version), manifest.blocks_key
        needed |= {*own, *map(copy_key, own), *(part.folder for part in manifest.parts)}
    in_use = {key.rpartition("/")[0] for key in needed}
    doomed: Counter[str] = Counter()
    records, attempts, recorded = {}, set(), set()
    for key, size in (storage.sizes("versions") | storage.sizes("tags") | storage.sizes("parts")).items():
        if (attempt := _ATTEMPT.fullmatch(key)) and attempt[1] not in needed:
            attempts.add(attempt[1])
            doomed[key if attempt[2] == ".npz" else attempt[1]] += size
        elif record := _RECORD.fullmatch(key):
            records[record[1]] = size
        elif _DRAFT.fullmatch(key) or (_OF_A_VERSION.fullmatch(key) and key not in needed):
            doomed[key] += size
    for fingerprint, size in records.items():
        folder = None
        with contextlib.suppress(FileNotFoundError, DamagedStoreError):
            recorded.add(folder := read_record(storage, fingerprint).part.folder)
        if folder not in needed:
            doomed[record_key(fingerprint)] = size
    if scratch and (sizes := storage.sizes("scratch")):
        doomed["scratch"] = sum(sizes.values())
    folders = [f"parts/{name}" for name in storage.names("parts") if re.fullmatch("[0-9a-f]{32}", name)]
    keys = sorted(doomed, key=lambda key: (key.startswith("parts/"), not _RECORD.fullmatch(key), key))
    keys += [folder for folder in folders if folder not in in_use]
    keys += [key for key, lease in leases.leases(storage).items() if not leases.is_live(lease)]
    ended = [version for version in versions if version not in wanted]
    return Garbage(str(store), deleted, ended, kept, len(attempts), len(attempts & recorded), doomed.total(), keys, [])
