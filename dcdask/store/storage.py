"""Where a store's bytes live. Keys are relative paths with forward slashes."""

import contextlib
import os
import shutil
import stat
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, TypeVar

from dcdask.errors import DamagedStoreError, StoreError, UsageError
from dcdask.retry import retried

T = TypeVar("T")
Bytes = bytes | memoryview
_OPEN_FILES = 64


@dataclass(frozen=True)
class Storage(ABC):
    """Reads raise FileNotFoundError for an absent key. Every other failure is a StoreError."""

    url: str
    readers: ClassVar[int] = 0  # how many threads it takes to hide the wait for its answers

    def _path(self, key: str) -> str:
        if key.startswith("/") or ".." in key.split("/"):
            raise DamagedStoreError(f"{self.url} refers to '{key}', which is outside it. Restore it from a copy.")
        return f"{self.url}/{key}"

    @abstractmethod
    def read(self, key: str, start: int = 0, size: int | None = None) -> bytes:
        """The bytes from `start`: fewer than `size` only if the file ends there."""

    def read_into(self, key: str, start: int, out: memoryview) -> int:
        """Fill `out` with the bytes from `start`, and count them."""
        data = self.read(key, start, len(out))
        out[: len(data)] = data
        return len(data)

    @abstractmethod
    def write(self, files: Mapping[str, Sequence[Bytes]]) -> None:
        """Write files that nobody reads yet, each given in pieces. They are durable on return."""

    @abstractmethod
    def create(self, key: str, data: bytes) -> bool:
        """Make the file appear whole and durably, unless it exists. Whether this call made it."""

    @abstractmethod
    def replace(self, key: str, data: bytes) -> None:
        """Make the file appear whole, in place of any earlier one."""

    @abstractmethod
    def names(self, folder: str = "") -> list[str]:
        """What is directly in a folder, sorted; nothing if it is absent."""

    @abstractmethod
    def sizes(self, folder: str) -> dict[str, int]:
        """The size of each file anywhere under a folder, by key."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Remove a file or a whole folder, if it exists."""


class Folder(Storage):
    """A folder on a local or shared POSIX file system."""

    def _refuse_outside(self, path: str) -> None:
        folders = (path[:at] for at in range(len(self.url) + 1, len(path)) if path[at] == "/")
        if not any(map(os.path.islink, folders)):
            return
        if not Path(os.path.realpath(os.path.dirname(path))).is_relative_to(os.path.realpath(self.url)):
            raise StoreError(f"{path} lies behind a link that leaves the store, so it is not touched. Remove the link.")

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StoreError(
                f"Cannot write to the store {self.url}: {error.strerror or error}. Its versions are intact. "
                "Check the free space, quota and permissions, then run the same command again."
            ) from None

    def read(self, key: str, start: int = 0, size: int | None = None) -> bytes:
        def attempt() -> bytes:
            with open(self._path(key), "rb", opener=lambda path, flags: os.open(path, flags | os.O_NONBLOCK)) as file:
                left = os.fstat(file.fileno()).st_size - start  # a pipe or a device has no size, and is not read
                if left <= 0:
                    return b""
                file.seek(start)
                return file.read(left if size is None else min(size, left))

        return self._reading(key, attempt)

    def read_into(self, key: str, start: int, out: memoryview) -> int:
        def attempt() -> int:  # a file object would cost more than most of these reads do
            descriptor, done = os.open(self._path(key), os.O_RDONLY | os.O_NONBLOCK), 0
            try:
                while done < len(out) and (count := os.preadv(descriptor, [out[done:]], start + done)):
                    done += count
            finally:
                os.close(descriptor)
            return done

        return self._reading(key, attempt)

    def _reading(self, key: str, attempt: Callable[[], T]) -> T:
        try:
            return retried(attempt)
        except (FileNotFoundError, NotADirectoryError):
            raise FileNotFoundError(key) from None
        except OSError as error:
            cause = error.strerror or error
            raise StoreError(f"Cannot read {self._path(key)}: {cause}. Check the disk and the permissions.") from None

    def write(self, files: Mapping[str, Sequence[Bytes]]) -> None:
        with self._writing():
            keys = list(files)
            for start in range(0, len(keys), _OPEN_FILES):
                self._put({self._path(key): files[key] for key in keys[start : start + _OPEN_FILES]})
            for folder in {parent for key in files for parent in Path(key).parents}:
                _sync_folder(self._path(str(folder)))

    def create(self, key: str, data: bytes) -> bool:
        with self._writing(), self._draft(key, data) as draft:
            try:
                os.link(draft, self._path(key))
            except FileExistsError:
                return os.stat(draft).st_nlink == 2  # NFS may repeat a link whose reply was lost
            for folder in Path(key).parents:
                _sync_folder(self._path(str(folder)))
            return True

    def replace(self, key: str, data: bytes) -> None:
        with self._writing(), self._draft(key, data) as draft:
            os.replace(draft, self._path(key))

    @contextlib.contextmanager
    def _draft(self, key: str, data: bytes) -> Iterator[str]:
        draft = os.path.join(os.path.dirname(self._path(key)), f".draft-{uuid.uuid4().hex}")
        try:
            self._put({draft: [data]})
            yield draft
        finally:
            with contextlib.suppress(OSError):
                os.unlink(draft)

    def _put(self, files: Mapping[str, Sequence[Bytes]]) -> None:
        """All are written before any is synced, so that they share one commit of the file system's journal."""
        with contextlib.ExitStack() as stack:
            written = []
            for path, pieces in files.items():
                self._refuse_outside(path)
                with contextlib.suppress(FileExistsError):  # `exist_ok` would report a failing disk as "File exists"
                    os.makedirs(os.path.dirname(path))
                written.append(file := stack.enter_context(open(path, "xb", buffering=2**20)))
                file.writelines(pieces)
                file.flush()
            for file in written:
                os.fsync(file.fileno())

    def _listed(self, folder: str, listing: Callable[[], T]) -> T:
        try:
            return retried(listing)
        except OSError as error:
            raise StoreError(f"Cannot list {self._path(folder)}: {error.strerror}. Check the path.") from None

    def names(self, folder: str = "") -> list[str]:
        def listing() -> list[str]:
            with contextlib.suppress(FileNotFoundError):
                return sorted(os.listdir(self._path(folder)))
            return []

        return self._listed(folder, listing)

    def sizes(self, folder: str) -> dict[str, int]:
        return self._listed(folder, lambda: self._sizes(folder))

    def _sizes(self, folder: str) -> dict[str, int]:
        found: dict[str, int] = {}
        with contextlib.suppress(FileNotFoundError, NotADirectoryError), os.scandir(self._path(folder)) as entries:
            for entry in entries:
                key = f"{folder}/{entry.name}".lstrip("/")
                with contextlib.suppress(FileNotFoundError):
                    found |= self._sizes(key) if entry.is_dir(follow_symlinks=False) else {key: entry.stat().st_size}
        return found

    def delete(self, key: str) -> None:
        path = self._path(key)
        with self._writing(), contextlib.suppress(FileNotFoundError):
            self._refuse_outside(path)
            if stat.S_ISDIR(os.lstat(path).st_mode):
                shutil.rmtree(path)
            else:
                os.unlink(path)


def _sync_folder(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def storage_at(location: str | os.PathLike[str]) -> Storage:
    url = os.fspath(location).removeprefix("file://")
    if url.startswith("s3://"):
        from dcdask.store.bucket import Bucket

        return Bucket(url.rstrip("/"))
    if "://" in url:
        raise UsageError(f"A store cannot be kept on {url.split('://')[0]}://. Give a folder, or s3://BUCKET/NAME.")
    return Folder(os.path.abspath(os.path.expanduser(url)))
