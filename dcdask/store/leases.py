"""Leases: how runs that write and `gc` keep out of each other's way, without locks.

Each announces itself, then looks for the other kind. So at least one of two sees the other.
"""

import contextlib
import os
import re
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from dcdask.errors import DamagedStoreError, DcdaskError, RunError, StoreError, warn
from dcdask.hashing import fingerprint
from dcdask.store.sealed import read_sealed, seal
from dcdask.store.storage import Storage

LIFETIME = 300.0  # seconds
_RENEWAL = 2.0
Kind = Literal["write", "gc"]
_BARE = re.compile(r"[0-9a-f]+-([0-9]{1,12})\.gc")  # an empty file with the time in its name
_HELD: set[str] = set()  # the keys of this process's leases


@dataclass(frozen=True)
class _Content:
    kind: Kind
    started: float
    renewed: float
    state: dict[str, Any]
    host: str = ""
    machine: str = ""
    pid: Annotated[int, Field(gt=0, lt=2**31)] = 1
    error: str | None = None


def leases(storage: Storage) -> dict[str, dict[str, Any]]:
    """Every lease by its key: `kind`, `started`, `renewed`, the holder's `host`, `pid` and `state`, and any `error`."""
    found = {}
    for name in storage.names("leases"):
        key, bare = f"leases/{name}", _BARE.fullmatch(name)
        if bare or name.endswith(".json"):
            with contextlib.suppress(FileNotFoundError, DamagedStoreError):
                content = _Content("gc", 0, int(bare[1]), {}) if bare else read_sealed(storage, key, _Content)
                found[key] = {"key": key} | {own: value for own, value in vars(content).items() if value is not None}
    return found


def is_live(lease: dict[str, Any]) -> bool:
    return bool(abs(time.time() - lease["renewed"]) < LIFETIME) and not _has_ended(lease)


def _machine() -> str:
    """Equal for processes that see the same process ids. Empty where the system does not tell."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text()
        return fingerprint(socket.gethostname(), boot, os.readlink("/proc/self/ns/pid"))
    except OSError:
        return ""


def _has_ended(lease: dict[str, Any]) -> bool:
    """Known at once for a process of this machine, so that a kill holds nothing up."""
    if "error" in lease:
        return True
    if lease["machine"] and lease["machine"] == _machine():
        if lease["pid"] == os.getpid():
            return lease["key"] not in _HELD  # a failing disk kept it from being deleted
        try:
            os.kill(lease["pid"], 0)
        except OSError as error:
            return isinstance(error, ProcessLookupError)
    return False


def holders(storage: Storage, *kinds: Kind) -> dict[str, dict[str, Any]]:
    """The leases of these kinds that are still held. One that looks old is watched first: its clock may be wrong."""
    found = {key: lease for key, lease in leases(storage).items() if lease["kind"] in kinds and not _has_ended(lease)}
    if all(map(is_live, found.values())):
        return found
    time.sleep(3 * _RENEWAL)
    return {
        key: lease
        for key, lease in leases(storage).items()
        if lease["kind"] in kinds and (is_live(lease) or (lease != found.get(key, lease) and not _has_ended(lease)))
    }


def stale(storage: Storage) -> list[str]:
    """The keys of the leases that nobody holds."""
    return sorted(leases(storage).keys() - holders(storage, "write", "gc").keys())


def holder(lease: dict[str, Any]) -> str:
    return f"process {lease['pid']} on {lease['host']!r}" if lease["host"] else lease["key"]


class Lease:
    def __init__(self, storage: Storage, kind: Kind, state: Callable[[], dict[str, Any]]) -> None:
        self.key = f"leases/{uuid.uuid4().hex}.json"
        self._storage, self._kind, self._state = storage, kind, state
        self._started = self._renewed = time.time()
        self._lapsed = False
        self._bare: list[str] = []

    def renew(self, error: str | None = None) -> None:
        now, process = time.time(), (socket.gethostname(), _machine(), os.getpid())
        content = _Content(self._kind, self._started, now, self._state(), *process, error)
        try:
            self._storage.replace(self.key, seal(vars(content)))
        except StoreError:
            if self._kind != "gc":
                raise
            self._bare.append(f"leases/{uuid.uuid4().hex}-{int(now)}.gc")  # a full disk still takes an empty file
            self._storage.replace(self._bare[-1], b"")
        self._lapsed |= time.time() - self._renewed >= LIFETIME
        self._renewed = now

    def release(self, failure: str | None) -> None:
        """The last conversion's lease stays if it failed, to tell `dcdask status` why."""
        is_conversion = "phase" in self._state()
        _HELD.discard(self.key)
        with contextlib.suppress(StoreError):
            for key in stale(self._storage) if is_conversion else ():
                if key != self.key:
                    self._storage.delete(key)
            if failure and is_conversion:
                return self.renew(failure)
        for key in (self.key, *self._bare):
            with contextlib.suppress(StoreError):
                self._storage.delete(key)
        return None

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

    renewer, failure = threading.Thread(target=keep_renewing, name="dcdask-lease", daemon=True), None
    renewer.start()
    try:
        _HELD.add(lease.key)
        lease.renew()
        if kind == "write":
            _wait_for_gc(storage)
        yield lease
    except BaseException as error:
        failure = str(error) if isinstance(error, DcdaskError) else type(error).__name__
        raise
    finally:
        done.set()
        renewer.join()
        lease.release(failure)


def _wait_for_gc(storage: Storage) -> None:
    rounds = 0
    while at_work := holders(storage, "gc"):
        time.sleep(0.2)
        if (rounds := rounds + 1) == 25:
            who = holder(next(iter(at_work.values())))
            warn(f"Waiting for `dcdask gc` ({who}) on {storage.url}. If it was killed, that takes {LIFETIME:.0f} s.")
