"""Reaching a source file, on disk or at a URL."""

import fnmatch
import math
import os
import re
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any, BinaryIO

from dcdask.errors import DataError
from dcdask.remote import remote_at
from dcdask.remote.pages import RemoteFile, open_remote
from dcdask.retry import retried

_URL = re.compile(r"://(?:[^/?\s]*@)?([^?\s]*)(?:\?\S*)?")


def is_url(path: str) -> bool:
    return "://" in path


def redacted(path: str) -> str:
    """The path as stores and messages show it: a URL loses its user, password and query."""
    return re.sub(r"://[^/]*@", "://", path.partition("?")[0], count=1) if is_url(path) else path


def scrubbed(text: str) -> str:
    return _URL.sub(r"://\1", text)


def open_file(path: str) -> BinaryIO:
    return open_remote(remote_at(path)) if is_url(path) else open(path, "rb")


def announce(file: BinaryIO, spans: Iterable[tuple[int, int]]) -> None:
    """These bytes will be read next. A remote file fetches them together."""
    if isinstance(raw := getattr(file, "raw", None), RemoteFile):
        raw.announce(spans)


def stamp(path: str) -> list[Any]:
    """The size, and whatever else changes when the file is written to."""
    if is_url(path):
        facts = retried(remote_at(path).facts)
        return [facts.size, facts.tag]
    status = os.stat(path)
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def age(path: str) -> float:
    """Seconds since the file was last written to; infinite if its server does not tell."""
    modified = retried(remote_at(path).facts).modified if is_url(path) else os.stat(path).st_mtime
    return math.inf if modified is None else time.time() - modified


def expand(url: str, is_source: Callable[[str], bool]) -> list[str]:
    """The files that a URL names: itself, those that its `*` match, or the sources in its folder."""
    place, mark, query = url.partition("?")
    names = place.rstrip("/").split("/")
    fixed = next((at for at, name in enumerate(names) if at > 2 and "*" in name), len(names))
    folder, pattern = "/".join(names[:fixed]) + "/", names[fixed:]
    if not (pattern or place.endswith("/") or "." not in names[-1]):
        return [url]
    depth = len(pattern) if pattern and "**" not in pattern else None
    try:
        paths = retried(lambda: _files(folder + mark + query, depth))
    except OSError as error:
        if pattern or place.endswith("/"):
            raise DataError(f"Cannot list {redacted(folder)} ({error}). Check the URL and the access to it.") from None
        return [url]
    if paths is None or not (paths or pattern or place.endswith("/")):
        return [url]
    visible = sorted(path for path in paths if not any(name.startswith(".") for name in path))
    found = [path for path in visible if (_matches(path, pattern) if pattern else is_source(path[-1]))]
    if not found:
        raise DataError(f"No source file is at {redacted(url)}. Check the URL.")
    return [folder + "/".join(path) + mark + query for path in found]


def _files(folder: str, depth: int | None) -> list[list[str]] | None:
    paths = remote_at(folder).files(depth)
    return None if paths is None else [path.split("/") for path in paths]


def _matches(names: Sequence[str], pattern: Sequence[str]) -> bool:
    """As on disk, `*` stays within a name and `**` stands for any number of folders."""
    reached = {0}
    for part in pattern:
        if part == "**":
            reached = set(range(min(reached), len(names) + 1)) if reached else reached
        else:
            reached = {at + 1 for at in reached if at < len(names) and fnmatch.fnmatchcase(names[at], part)}
    return len(names) in reached
