"""A client that owns its cluster: when it closes, or the process ends, no job is left."""

import atexit
import contextlib
import os
import signal
import threading
from collections.abc import Iterator
from typing import Any

from distributed import Client

from dcdask.errors import RunError
from dcdask.execution.cluster_file import Batch, ClusterFile, HTCondor, Kubernetes, Local, Slurm
from dcdask.execution.farm import Farm
from dcdask.execution.kubernetes import KubernetesFarm
from dcdask.execution.local import local_cluster
from dcdask.execution.queues import HTCondorFarm, SlurmFarm
from dcdask.sizes import parse_bytes

_CONNECT_SECONDS = 60


def farm_of(site: Slurm | HTCondor | Kubernetes) -> Farm[Any]:
    if isinstance(site, Kubernetes):
        return KubernetesFarm(site)
    return SlurmFarm(site) if isinstance(site, Slurm) else HTCondorFarm(site)


class OwningClient(Client):
    farm: Farm[Any] | None = None
    _owned: contextlib.ExitStack | None = None

    @property
    def dashboard_link(self) -> Any:
        return self.farm.dashboard if self.farm else super().dashboard_link

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        self._process = os.getpid()
        super().__init__(*arguments, **keywords)

    def close(self, *arguments: Any, **keywords: Any) -> Any:
        if os.getpid() != self._process:  # a forked child must not end its parent's jobs
            return None
        owned, self._owned = self._owned, None
        return owned.close() if owned else super().close(*arguments, **keywords)

    def shutdown(self) -> None:
        self.close()


def start_cluster(settings: ClusterFile, *, set_as_default: bool) -> OwningClient:
    with contextlib.ExitStack() as stack:
        if isinstance(settings, Local):
            memory = parse_bytes(settings.memory, "memory") if settings.memory else None
            cluster = stack.enter_context(local_cluster(settings.workers, memory))
            stack.callback((client := OwningClient(cluster, set_as_default=set_as_default)).close)
        else:
            stack.enter_context(_exit_on_signals())
            farm = farm_of(settings)
            address, security = stack.enter_context(farm.scheduler())
            try:
                client = OwningClient(
                    address, security=security, timeout=_CONNECT_SECONDS, set_as_default=set_as_default
                )
            except OSError as error:
                raise RunError(f"Cannot reach the scheduler ({error}). Logs: {farm.logs}") from None
            client.direct_to_workers = isinstance(settings, Batch)  # its scheduler is in this process
            stack.callback(client.close)
            stack.enter_context(farm.supervising(client))
            client.farm = farm
        stack.callback(atexit.unregister, atexit.register(client.close))
        client._owned = stack.pop_all()
    return client


@contextlib.contextmanager
def _exit_on_signals() -> Iterator[None]:
    """A signal that nobody handles would end the process with its jobs still in the queue."""

    def leave(number: int, frame: object) -> None:
        raise SystemExit(128 + number)

    def swap(old: Any, new: Any) -> None:
        for number in (signal.SIGTERM, signal.SIGHUP) if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) is old:
                signal.signal(number, new)

    swap(signal.SIG_DFL, leave)
    try:
        yield
    finally:
        swap(leave, signal.SIG_DFL)
