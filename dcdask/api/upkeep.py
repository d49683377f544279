"""Looking after a store: each function is the command of the same name."""

import contextlib
import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from dcdask.errors import UsageError
from dcdask.execution import Executor, Threads
from dcdask.execution.clusters import executor_for
from dcdask.maintenance import garbage, history
from dcdask.store.versions import Store

if TYPE_CHECKING:
    from dcdask.api.collection import DataCollection
    from dcdask.maintenance.comparison import Difference
    from dcdask.maintenance.validation import Validation
    from dcdask.view.stored import Location


def validate(
    store: "Location",
    *,
    repair: bool = False,
    drop: bool = False,
    sources: bool = False,
    client: Any = None,
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: str | None = None,
    command: str = "dcdask.validate",
) -> "Validation":
    """Check every byte of a store, or of `STORE@VERSION`. The result is true if it is whole, and lists `problems`.

    `repair` rebuilds damaged parts from their sources. `drop` publishes a version without those that remain.
    `sources` also converts the latest version's files again, and compares the values. The work is done on
    threads, unless a cluster is named as for `convert`. `command` is what `log` shows for a new version.
    """
    from dcdask.maintenance import validation

    found, version = Store.locate(store)
    with _executor(client, workers=workers, scheduler=scheduler, cluster=cluster) as executor:
        return validation.validate(found, version, executor, repair=repair, drop=drop, sources=sources, command=command)


def log(store: "Location") -> list[history.Entry]:
    """The kept versions, oldest first, each with its time, tags, rows, files and command."""
    return history.log(*Store.locate(store))


def tag(store: "Location", name: str, *, force: bool = False, delete: bool = False) -> int | None:
    """Name the latest version, or that of `STORE@VERSION`, and return its number. `gc` keeps tagged versions.

    `force` moves a tag that names another version. `delete` removes the tag.
    """
    found, version = Store.locate(store)
    if delete:
        history.untag(found, name)
        return None
    return history.tag(found, version, name, force)


def diff(old: "Location", new: "Location | None" = None) -> "Difference":
    """What differs between two versions, of one store or two. The result is false if nothing does.

    With `old` alone: between the version before it, and it.
    """
    from dcdask.maintenance.comparison import compare

    places = [(store, store.resolve(version)) for store, version in map(Store.locate, [old, new or old])]
    if new is None:
        store, version = places[0]
        if not (earlier := [number for number in store.versions() if number < version]):
            raise UsageError(f"{store} has no version before {version}. Name a second store or version to compare.")
        places[0] = store, earlier[-1]
    before, after = (store.manifest(version) for store, version in places)
    return compare(before, after, (f"{places[0][0]}@{before.version}", f"{places[1][0]}@{after.version}"))


def remove(
    store: "Location", files: "Location | Iterable[Location]", *, client: Any = None, command: str = "dcdask.remove"
) -> "DataCollection":
    """Publish a version without some source files, and open it. No source is read, and nothing is deleted.

    A file is named by its path, the end of its path, its folder, a pattern or a .txt list.
    """
    from dcdask.api.collection import open
    from dcdask.maintenance import revision

    names = [os.fspath(name) for name in ([files] if isinstance(files, str | os.PathLike) else files)]
    with _executor(client) as executor:
        version = revision.remove(found := _whole(store), names, executor, command).version
    return open(found.storage.url, version)


def gc(store: "Location", *, keep: int | None = None, scratch: bool = False, delete: bool = False) -> garbage.Garbage:
    """Say what no kept version needs and, with `delete`, delete it.

    Every version is kept, unless `keep` is given: then that many of the latest are, and all that have a tag.
    `scratch` also takes the rows that joins and sorts on a cluster copied, which an open view may still read.
    """
    return garbage.collect(_whole(store), keep, scratch, delete)


def _whole(location: "Location") -> Store:
    store, version = Store.locate(location)
    if version is not None and store.exists():
        raise UsageError(f"{os.fspath(location)} names a version, and versions never change. Give {store}.")
    return store


def _executor(client: Any, **where: Any) -> contextlib.AbstractContextManager[Executor]:
    named = any(choice is not None for choice in (client, *where.values()))
    return executor_for(client, **where) if named else contextlib.nullcontext(Threads())
