"""A store's versions as a list, and naming them."""

from dataclasses import dataclass, field

from dcdask.errors import DamagedStoreError, UsageError, suggest, warn
from dcdask.store import leases
from dcdask.store.sealed import seal
from dcdask.store.versions import TAG, Store, Tag, tag_key


@dataclass(frozen=True)
class Entry:
    """One version. `added` and `removed` count files against the version listed before it."""

    version: int
    tags: list[str]
    time: str = ""
    rows: int = 0
    files: int = 0
    added: int = 0
    removed: int = 0
    command: str = ""
    libraries: dict[str, str] = field(default_factory=dict)
    error: str | None = None  # why its manifest cannot be read


def log(store: Store, last: str | None = None) -> list[Entry]:
    """The kept versions up to `last`, oldest first."""
    newest, tags, entries = store.resolve(last), {}, []
    for name in store.tag_names():
        try:
            tags[name] = store.tagged(name)
        except DamagedStoreError as error:  # the list is what tells where it belongs
            warn(str(error))
    before: set[tuple[str, str]] = set()
    for version in (number for number in store.versions() if number <= newest):
        names = [name for name, number in tags.items() if number == version]
        try:
            manifest = store.manifest(version)
        except DamagedStoreError as error:
            entries.append(Entry(version, names, error=str(error)))
            continue
        held = {file.content for file in manifest.files}
        counts = sum(manifest.rows.values()), len(manifest.files), len(held - before), len(before - held)
        entries.append(Entry(version, names, manifest.time, *counts, manifest.command, manifest.libraries))
        before = held
    return entries


def tag(store: Store, version: str | None, name: str, force: bool) -> int:
    if not TAG.fullmatch(name):
        raise UsageError(
            f"{name!r} cannot be a tag. Start with a letter, and use up to 100 letters, digits and the signs _ . -"
        )
    store.require()
    with leases.hold(store.storage, "write"):  # or `gc` might end the version between the look and the tag
        number = store.resolve(version)
        sealed = seal(vars(Tag(name, number)))
        if force:
            store.storage.replace(tag_key(name), sealed)
        elif not store.storage.create(tag_key(name), sealed) and (other := store.tagged(name)) != number:
            raise UsageError(f"The tag '{name}' names version {other} of {store}. Give --force to move it.")
    return number


def untag(store: Store, name: str) -> None:
    store.require()
    if name not in (names := store.tag_names()):
        raise UsageError(f"{store} has no tag '{name}'. {suggest(name, names)}")
    store.storage.delete(tag_key(name))
