"""Where joins and sorts keep the rows that they copy."""

import contextlib
import os
import tempfile
import uuid
import weakref

from dcdask.errors import StoreError
from dcdask.store.storage import Storage, storage_at


class Scratch:
    """A folder that is removed with the last view that reads it. Copies in other processes leave it alone."""

    def __init__(self, shared: str | None) -> None:
        """`shared` is a place that other machines reach, where they must."""
        self.shared = os.environ.get("DCDASK_SCRATCH") or shared
        if self.shared:
            base, name = self.shared, f"dcdask-{uuid.uuid4().hex}"
        else:
            base, name = os.path.split(tempfile.mkdtemp(prefix="dcdask-"))
        self.storage = storage_at(f"{base}/{name}")
        weakref.finalize(self, _remove, storage_at(base), name, os.getpid())


def _remove(base: Storage, name: str, maker: int) -> None:
    if os.getpid() == maker:
        with contextlib.suppress(StoreError):
            base.delete(name)
