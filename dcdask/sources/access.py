"""Reaching a source file, on disk or at a URL."""

import os
import re
import time
from typing import Any, BinaryIO

_URL = re.compile(r"(\w+://)(?:[^/@\s]*@)?([^?\s]*)(?:\?\S*)?")


def is_url(path: str) -> bool:
    return "://" in path


def redacted(path: str) -> str:
    """The path as stores and messages show it: a URL loses its user, password and query."""
    return scrubbed(path) if is_url(path) else path


def scrubbed(text: str) -> str:
    return _URL.sub(r"\1\2", text)


def open_file(path: str) -> BinaryIO:
    if not is_url(path):
        return open(path, "rb")
    import fsspec

    system, inner = fsspec.url_to_fs(path)
    return system.open(inner, "rb")


def stamp(path: str) -> list[Any]:
    """The size, and whatever else changes when the file is written to."""
    if not is_url(path):
        status = os.stat(path)
        return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
    import fsspec

    system, inner = fsspec.url_to_fs(path)
    system.invalidate_cache(inner)
    info = system.info(inner)
    return [
        info["size"],
        *(str(info[key]) for key in ("ETag", "mtime", "LastModified", "Last-Modified") if key in info),
    ]


def age(path: str) -> float:
    """Seconds since the file was last written to."""
    if not is_url(path):
        return time.time() - os.stat(path).st_mtime
    import fsspec

    system, inner = fsspec.url_to_fs(path)
    return time.time() - float(system.modified(inner).timestamp())
