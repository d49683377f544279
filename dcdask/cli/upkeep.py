"""The commands that look after a store."""

import contextlib
import sys
from collections.abc import Iterator
from dataclasses import asdict

import dcdask
from dcdask.cli.common import Functions, Json, command_line, failures_as_json, print_json, run_functions, show


def validate(
    store: str,
    /,
    *,
    repair: bool = False,
    drop: bool = False,
    sources: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    cluster: str | None = None,
    functions: Functions = (),
    as_json: Json = False,
) -> int:
    """Check every byte of a store. Exits with 1 if damage remains.

    Parameters
    ----------
    store
        STORE for all its versions, or STORE@3 or STORE@tag for one.
    repair
        Rebuild the damaged parts from their sources.
    drop
        Publish a version without the damaged parts. With --repair, only those that cannot be rebuilt.
    sources
        Also convert the latest version's files again, and compare the values.
    workers
        Start a local cluster of this many processes. Default: threads of this process.
    scheduler
        The address of a running Dask scheduler.
    cluster
        A cluster file.
    """
    with _working(as_json, functions):
        where = {"workers": workers, "scheduler": scheduler, "cluster": cluster}
        result = dcdask.validate(store, repair=repair, drop=drop, sources=sources, command=command_line(), **where)
    print_json({"ok": result.ok, **asdict(result)}) if as_json else show(result)
    return int(not result.ok)


def log(store: str, /, *, as_json: Json = False) -> None:
    """List a store's versions, the latest first.

    Parameters
    ----------
    store
        STORE, or STORE@3 or STORE@tag to stop there.
    """
    with _working(as_json):
        entries = dcdask.log(store)[::-1]
    if as_json:
        print_json({"versions": list(map(asdict, entries))})
        return
    for each in entries:
        title = f"version {each.version}" + (f" ({', '.join(each.tags)})" if each.tags else "")
        change = "".join(f" {sign}{count:,}" for sign, count in (("+", each.added), ("-", each.removed)) if count)
        facts = f"{each.time}  {each.rows:,} rows  {each.files:,} file(s){change}"
        command = each.command if len(each.command) <= 300 else each.command[:300] + " ..."
        show(f"{title}  {each.error}" if each.error else f"{title}  {facts}\n  {command}")


def tag(store: str, name: str, /, *, force: bool = False, delete: bool = False, as_json: Json = False) -> None:
    """Name a version. STORE@NAME then opens it, and gc keeps it.

    Parameters
    ----------
    store
        STORE for its latest version, or STORE@3.
    name
        The tag: a letter, then letters, digits and _ . -
    force
        Move the tag, if it names another version.
    delete
        Remove the tag.
    """
    with _working(as_json):
        version = dcdask.tag(store, name, force=force, delete=delete)
    text = f"Removed the tag '{name}'." if delete else f"The tag '{name}' names version {version}."
    print_json({"tag": name, "version": version}) if as_json else print(text)


def diff(old: str, new: str | None = None, /, *, as_json: Json = False) -> None:
    """Compare two versions: files, pipeline, rows, statistics and weighter.

    Parameters
    ----------
    old
        STORE, STORE@3 or STORE@tag. Alone, it is compared with the version before it.
    new
        Another version, of this store or another.
    """
    with _working(as_json):
        difference = dcdask.diff(old, new)
    print_json({"differs": bool(difference), **asdict(difference)}) if as_json else show(difference)


def remove(store: str, /, *files: str, functions: Functions = (), as_json: Json = False) -> None:
    """Publish a version without some source files. Earlier versions keep them, and nothing is deleted.

    Parameters
    ----------
    store
        The store.
    files
        Paths, ends of paths, folders, patterns or a .txt list. The files need not exist any more.
    """
    with _working(as_json, functions):
        left = dcdask.remove(store, files, command=command_line())
        difference = dcdask.diff(f"{left.store}@{left.version}")
    if as_json:
        print_json({"version": left.version, "rows": len(left), "removed": difference.removed})
    else:
        show(f"{difference}\nPublished version {left.version}.")


def gc(
    store: str, /, *, keep: int | None = None, scratch: bool = False, delete: bool = False, as_json: Json = False
) -> None:
    """Say what no kept version needs and, with --delete, delete it.

    Parameters
    ----------
    store
        The store.
    keep
        Keep only this many of the latest versions, and those with a tag. Default: every version.
    scratch
        Also the rows that joins and sorts on a cluster copied, which an open view may still read.
    delete
        Go ahead.
    """
    with _working(as_json):
        garbage = dcdask.gc(store, keep=keep, scratch=scratch, delete=delete)
    print_json(asdict(garbage)) if as_json else show(garbage)


@contextlib.contextmanager
def _working(as_json: bool, functions: Functions = ()) -> Iterator[None]:
    with failures_as_json(as_json), contextlib.redirect_stdout(sys.stderr):  # users' functions may print
        run_functions(functions)
        yield
