"""Where joins and sorts keep the rows that they copy."""

import contextlib
import operator
import os
import tempfile
import threading
import uuid
import weakref

from dcdask.errors import StoreError
from dcdask.execution import Executor, Threads
from dcdask.store.storage import Storage, storage_at


class Scratch:
    """A folder that is removed with the last view that reads it. Copies in other processes leave it alone."""

    def __init__(self, executor: Executor, shared: str) -> None:
        """`shared` is a place that the workers of a cluster reach."""
        self.shared, chosen = shared, os.environ.get("DCDASK_SCRATCH")
        if chosen or not isinstance(executor, Threads):
            base, name = chosen or shared, f"dcdask-{uuid.uuid4().hex}"
        else:
            base, name = os.path.split(tempfile.mkdtemp(prefix="dcdask-"))
        self.storage = storage_at(f"{base}/{name}")
        weakref.finalize(self, _remove, executor, storage_at(base), name, os.getpid())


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
