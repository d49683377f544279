"""A store on S3."""

import contextlib
import functools
import os
import threading
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from dcdask.errors import StoreError
from dcdask.extras import require
from dcdask.remote import pages
from dcdask.remote.base import Facts, together
from dcdask.remote.cache import configured_cache
from dcdask.remote.s3 import S3Object
from dcdask.retry import retried
from dcdask.store.storage import Bytes, Storage

_TRUSTED_SECONDS = 60  # for so long, cached bytes are used without asking whether their object has changed
_HEAD_BYTES = 2**18  # most of a part's files are smaller, and a request costs more than these bytes do
_HELD_BYTES = 32_000_000
_known_to_refuse: set[str] = set()


@dataclass(frozen=True)
class Bucket(Storage):
    readers = 32
    opening: str = field(default_factory=lambda: uuid.uuid4().hex, compare=False)  # each one reads afresh

    def _object(self, key: str) -> S3Object:
        return S3Object(self._path(key))

    @contextlib.contextmanager
    def _failing(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if verb == "read" and isinstance(error, FileNotFoundError):
                raise
            raise StoreError(
                f"Cannot {verb} the store {self.url} ({error}). Its versions are intact. Check the server, "
                "AWS_ENDPOINT_URL and the credentials, then run the same command again."
            ) from None
        finally:
            if verb == "write to":
                _recent_facts.cache_clear()
                _heads.cache_clear()

    def read(self, key: str, start: int = 0, size: int | None = None) -> bytes:
        read = self._read_fixed if key.count("/") > 2 else S3Object.read  # only a part's own files never change
        with self._failing("read"):
            return retried(lambda: read(self._object(key), start, size))

    def _read_fixed(self, remote: S3Object, start: int, size: int | None) -> bytes:
        if start + (size or 0) <= _HEAD_BYTES:
            head = _heads(os.getpid())(remote.url, self.opening)
            if size is not None or len(head) < _HEAD_BYTES:
                return head[start:][:size]
        return _read_cached(remote, start, size)

    def write(self, files: Mapping[str, Sequence[Bytes]]) -> None:
        together(lambda key: self.replace(key, b"".join(files[key])), list(files))

    def create(self, key: str, data: bytes) -> bool:
        remote, writer = self._object(key), uuid.uuid4().hex
        put = functools.partial(remote.put_new, data, writer)
        with self._failing("write to"):
            if not retried(lambda: put() or _is_by(remote, writer)):  # its first answer may have been lost
                return False
            if self.url not in _known_to_refuse and retried(put):
                raise StoreError(
                    f"The server of {self.url} ignores If-None-Match, so two writers could overwrite each other. "
                    "Upgrade the server, or convert to a folder and copy that there."
                )
        _known_to_refuse.add(self.url)
        return True

    def replace(self, key: str, data: bytes) -> None:
        with self._failing("write to"):
            retried(lambda: self._object(key).put(data))

    def _contents(self, folder: str, recursive: bool) -> dict[str, int]:
        with self._failing("list"):
            return retried(lambda: self._object(folder).contents(recursive))

    def names(self, folder: str = "") -> list[str]:
        return sorted({name.rstrip("/") for name in self._contents(folder, recursive=False)})

    def sizes(self, folder: str) -> dict[str, int]:
        return {f"{folder}/{path}".lstrip("/"): size for path, size in self._contents(folder, recursive=True).items()}

    def delete(self, key: str) -> None:
        with self._failing("write to"):
            together(lambda each: retried(self._object(each).delete), [*self.sizes(key), key])


def _is_by(remote: S3Object, writer: str) -> bool:
    try:
        return remote.writer() == writer
    except FileNotFoundError:
        raise ConnectionError(f"{remote.url} was deleted while it was being created") from None


@functools.lru_cache(maxsize=1)
def _heads(process: int) -> Callable[[str, str], bytes]:
    """Gives the start of an object, from memory if it can. Threads that ask for the same one share a request."""
    tools = require("cachetools", "s3")
    held = tools.TTLCache(_HELD_BYTES, _TRUSTED_SECONDS, getsizeof=lambda head: len(head) + 1000)
    turns = [threading.Lock() for _ in range(1024)]
    fetch = tools.cached(held, lock=threading.Lock())(lambda url, _: _read_cached(S3Object(url), 0, _HEAD_BYTES))

    def head(url: str, opening: str) -> bytes:
        with turns[hash(url) % len(turns)]:
            return fetch(url, opening)

    return head


@functools.lru_cache(maxsize=2**16)
def _recent_facts(url: str, period: float) -> Facts:
    return S3Object(url).facts()


def _read_cached(remote: S3Object, start: int, size: int | None) -> bytes:
    if not configured_cache():
        return remote.read(start, size)
    facts = _recent_facts(remote.url, time.monotonic() // _TRUSTED_SECONDS)
    stop = facts.size if size is None else min(start + size, facts.size)
    numbers = pages.pages_of(start, stop)
    found = pages.fetch(remote, facts, numbers)
    return b"".join(memoryview(found[n])[max(start - n * pages.PAGE, 0) : stop - n * pages.PAGE] for n in numbers)
