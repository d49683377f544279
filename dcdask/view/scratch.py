"""Where joins and sorts keep the rows that they copy."""

import contextlib
import fcntl
import glob
import operator
import os
import shutil
import socket
import tempfile
import threading
import time
import uuid
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from dcdask.errors import StoreError
from dcdask.execution import Executor, Threads
from dcdask.store.storage import Bytes, Folder, Storage, storage_at

_PREFIX = f"dcdask-scratch-{socket.gethostname()}-"  # the folder may be shared, and its locks not
_LEFT_SECONDS = 60


class _Unsynced(Folder):
    """Its files need not outlive a crash, and most are deleted before they would reach the disk."""

    def write(self, files: Mapping[str, Sequence[Bytes]]) -> None:
        with self._writing():
            for key, pieces in files.items():
                (path := Path(self._path(key))).parent.mkdir(parents=True, exist_ok=True)
                with path.open("xb") as file:
                    file.writelines(pieces)

    def create(self, key: str, data: bytes) -> bool:
        self.write({(draft := f"drafts/{uuid.uuid4().hex}"): [data]})
        with self._writing(), contextlib.suppress(FileExistsError):
            os.link(self._path(draft), self._path(key))
            return True
        return False


class Scratch:
    """A folder that is removed with the last view that reads it. Copies in other processes leave it alone."""

    def __init__(self, executor: Executor, shared: str) -> None:
        """`shared` is a place that the workers of a cluster reach."""
        self.shared, chosen = shared, os.environ.get("DCDASK_SCRATCH")
        if chosen or not isinstance(executor, Threads):
            base, name = chosen or shared, f"dcdask-{uuid.uuid4().hex}"
        else:
            base, name = os.path.split(self._temporary_folder())
        storage = storage_at(f"{base}/{name}")
        self.storage = _Unsynced(storage.url) if isinstance(storage, Folder) else storage
        weakref.finalize(self, _remove, executor, storage_at(base), name, os.getpid())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        """Tells the reader of an error that names this folder how to choose another."""
        if isinstance(error, StoreError) and self.storage.url in str(error):
            error.args = (f"{error} It is temporary: to have it elsewhere, set DCDASK_SCRATCH to a folder.",)

    def _temporary_folder(self) -> str:
        """It is locked for as long as this process lives, so that a later one can tell what a kill left behind."""
        for left in glob.glob(os.path.join(glob.escape(tempfile.gettempdir()), f"{_PREFIX}*")):
            with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
                stack.callback(os.close, handle := os.open(left, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW))
                if (status := os.fstat(handle)).st_uid == os.getuid() and time.time() - status.st_mtime > _LEFT_SECONDS:
                    fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(left)
        folder = tempfile.mkdtemp(prefix=_PREFIX)
        weakref.finalize(self, os.close, handle := os.open(folder, os.O_RDONLY))
        with contextlib.suppress(OSError):  # where there are no locks, nothing is swept either
            fcntl.flock(handle, fcntl.LOCK_SH)
        return folder


def _remove(executor: Executor, base: Storage, name: str, maker: int) -> None:
    """This process may not reach the folder, and the cluster may be gone: so both try."""

    def on_a_worker() -> None:
        with contextlib.suppress(Exception):
            executor.call(operator.methodcaller("delete", name), base)

    if os.getpid() != maker:
        return
    with contextlib.suppress(StoreError):
        base.delete(name)
    if not isinstance(executor, Threads):  # the collector may have stopped the client's own thread to call this
        with contextlib.suppress(RuntimeError):
            threading.Thread(target=on_a_worker, name="dcdask-scratch", daemon=True).start()
