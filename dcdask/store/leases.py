"""Leases: how runs that write and `gc` keep out of each other's way, without locks.

Each announces itself, then looks for the other kind. So at least one of two sees the other.
"""

import contextlib
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any, Literal

from dcdask.errors import DamagedStoreError, RunError, StoreError
from dcdask.store.sealed import read_sealed, seal
from dcdask.store.storage import Storage

LIFETIME = 300.0  # seconds; long enough for the clocks of two machines to disagree a little
_RENEWAL = 2.0
Kind = Literal["write", "gc"]


def leases(storage: Storage) -> dict[str, dict[str, Any]]:
    """Every lease by its key: `kind`, `started`, `renewed` and the holder's `state`."""
    found = {}
    for key in (f"leases/{name}" for name in storage.names("leases") if name.endswith(".json")):
        with contextlib.suppress(FileNotFoundError, DamagedStoreError):
            found[key] = read_sealed(storage, key)
    return found


def is_live(lease: dict[str, Any]) -> bool:
    return bool(time.time() - lease["renewed"] < LIFETIME)


class Lease:
    def __init__(self, storage: Storage, kind: Kind, state: Callable[[], dict[str, Any]]) -> None:
        self.key = f"leases/{uuid.uuid4().hex}.json"
        self._storage, self._kind, self._state = storage, kind, state
        self._started = self._renewed = time.time()
        self._lapsed = False

    def renew(self) -> None:
        now = time.time()
        content = {"kind": self._kind, "started": self._started, "renewed": now, "state": self._state()}
        self._storage.replace(self.key, seal(content))
        self._lapsed |= time.time() - self._renewed >= LIFETIME
        self._renewed = now

    def check(self) -> None:
        """Call before a step that relies on the lease having been held throughout."""
        if self._lapsed or time.time() - self._renewed >= LIFETIME:
            raise RunError(
                f"This run could not renew its lease on {self._storage.url} for {LIFETIME:.0f} s: it was suspended, "
                "or the store was out of reach. Run the same command again; finished work is reused."
            )


@contextlib.contextmanager
def hold(storage: Storage, kind: Kind, state: Callable[[], dict[str, Any]] = dict) -> Iterator[Lease]:
    """Hold a renewed lease. A writer waits here until no `gc` is at work."""
    lease, done = Lease(storage, kind, state), threading.Event()

    def keep_renewing() -> None:
        while not done.wait(_RENEWAL):
            with contextlib.suppress(StoreError):
                lease.renew()

    lease.renew()
    renewer = threading.Thread(target=keep_renewing, name="dcdask-lease", daemon=True)
    renewer.start()
    try:
        while kind == "write" and any(each["kind"] == "gc" and is_live(each) for each in leases(storage).values()):
            time.sleep(0.2)
        yield lease
    finally:
        done.set()
        renewer.join()
        with contextlib.suppress(StoreError):
            storage.delete(lease.key)
