"""Pages of remote files on a local disk, shared by all processes without locks.

Each page falls into one of many drawers, and each drawer keeps to its share of the size by dropping the pages
used longest ago. So the bound holds with any number of writers, and a write looks at a few files only.
"""

import contextlib
import functools
import os
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

from google_crc32c import value as crc32c

from dcdask.errors import UsageError
from dcdask.hashing import digest
from dcdask.sizes import parse_bytes

DEFAULT_SIZE = "10GB"
_DRAWER_BYTES = 64_000_000
_UNUSED_SECONDS = 14 * 86_400
_SWEEP_SECONDS = 3600


@dataclass(frozen=True)
class Cache:
    """Whatever goes wrong on its disk is a miss."""

    folder: Path
    size: int

    @property
    def _drawers(self) -> int:
        return max(self.size // _DRAWER_BYTES, 1)

    def _path(self, name: str) -> Path:
        key = digest(name.encode(errors="surrogateescape"))
        return self.folder / str(int(key, 16) % self._drawers) / key

    def get(self, name: str) -> bytes | None:
        with contextlib.suppress(OSError), open(path := self._path(name), "rb") as file:
            check, page = file.read(4), file.read()
            if page and check == _check(page):
                os.utime(path)
                return page
        return None

    def put(self, name: str, page: bytes) -> None:
        path = self._path(name)
        draft = path.with_suffix(f".{uuid.uuid4().hex}")
        with contextlib.suppress(OSError):
            try:
                path.parent.mkdir(exist_ok=True)
                draft.write_bytes(_check(page) + page)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
                _trim(path.parent, self.size // self._drawers)

    def sweep(self) -> None:
        """Drop what is long unused, or beyond a size that was lowered. Once an hour is enough."""
        mark = self.folder / "swept"
        with contextlib.suppress(OSError):
            if time.time() - mark.stat().st_mtime < _SWEEP_SECONDS and mark.read_text() == str(self.size):
                return
        with contextlib.suppress(OSError):
            mark.write_text(str(self.size))
            for drawer in self.folder.glob("[0-9]*/"):
                _trim(drawer, self.size // self._drawers if int(drawer.name) < self._drawers else 0)


def _check(page: bytes) -> bytes:
    return crc32c(page).to_bytes(4, "little")


def _trim(drawer: Path, room: int) -> None:
    pages = []
    for entry in list(os.scandir(drawer)):
        with contextlib.suppress(FileNotFoundError):
            pages.append((entry.stat().st_mtime, entry.stat().st_size, entry.path))
    for used, size, path in sorted(pages, reverse=True):
        room -= size
        if room < 0 or time.time() - used > _UNUSED_SECONDS:
            Path(path).unlink(missing_ok=True)


def configured_cache() -> Cache | None:
    folder = os.environ.get("DCDASK_CACHE")
    return _opened(folder, os.environ.get("DCDASK_CACHE_SIZE", DEFAULT_SIZE)) if folder else None


@functools.lru_cache(maxsize=1)
def _opened(folder: str, size: str) -> Cache:
    cache = Cache(Path(folder).expanduser() / f"dcdask-pages-{os.getuid()}", parse_bytes(size, "DCDASK_CACHE_SIZE"))
    try:
        cache.folder.mkdir(0o700, parents=True, exist_ok=True)
        if cache.folder.lstat().st_uid != os.getuid():
            raise PermissionError(0, f"{cache.folder} is another user's")
    except OSError as error:
        raise UsageError(f"DCDASK_CACHE is {folder}: {error.strerror}. Name a folder of your own.") from None
    cache.sweep()
    return cache
