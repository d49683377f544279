"""What the farms share: keys, the workers' arguments, and the thread that fits the workers to the work."""

import contextlib
import fnmatch
import os
import threading
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from distributed import SchedulerPlugin, Security, WorkerPlugin

from dcdask.errors import RunError
from dcdask.execution.cluster_file import Site, seconds

S = TypeVar("S", bound=Site)
ALLOWED_FAILURES = 10  # deaths of workers under one task: on a farm, most are not the task's fault
DEATH_TIMEOUT = 60  # seconds for which a new worker looks for its scheduler
_TICK = 1.0
_ANSWER_SECONDS = 10


@dataclass(frozen=True)
class Submission:
    """A driver that a farm has taken."""

    job: str
    logs: str  # where to find them
    cancel: str  # the command that stops it


@dataclass(frozen=True)
class Load:
    tasks: int  # not yet finished
    workers: dict[str, bool]  # by name: whether it runs a task or holds a result


class Gauge(SchedulerPlugin):
    """Lets the client ask for the load, wherever the scheduler runs."""

    name = "dcdask-load"

    async def start(self, scheduler: Any) -> None:
        def load() -> dict[str, Any]:
            workers = scheduler.workers.values()
            return {
                "tasks": len(scheduler.queued) + len(scheduler.unrunnable) + sum(len(w.processing) for w in workers),
                "workers": {str(worker.name): bool(worker.processing or worker.has_what) for worker in workers},
            }

        scheduler.handlers["dcdask_load"] = load


class Forwarded(WorkerPlugin):
    """Variables reach the workers over TLS, so credentials are in no job's description. A worker's own stay."""

    name = "dcdask-environment"

    def __init__(self, variables: Mapping[str, str]) -> None:
        self.variables = variables

    def setup(self, worker: Any) -> None:
        for name, value in self.variables.items():
            os.environ.setdefault(name, value)


def forwarded(site: Site) -> dict[str, str]:
    return {
        name: value for name, value in os.environ.items() if any(fnmatch.fnmatchcase(name, p) for p in site.forward)
    }


def temporary_keys() -> tuple[Security, dict[str, str]]:
    """For this process, and as files for the others. Whoever lacks them can neither connect nor listen in."""
    security = Security.temporary()
    return security, {"cert.pem": security.tls_worker_cert, "key.pem": security.tls_worker_key}


def network_options(site: Site) -> list[str]:
    """For `dask scheduler` and `dask worker`, whose HTTP servers run even without a dashboard."""
    interface = ["--interface", site.interface] if site.interface else []
    return ["--protocol", "tls", "--no-dashboard", "--dashboard-address", "127.0.0.1:0", *interface]


def worker_options(site: Site, keys: str) -> list[str]:
    files = ["--tls-ca-file", f"{keys}/cert.pem", "--tls-cert", f"{keys}/cert.pem", "--tls-key", f"{keys}/key.pem"]
    return [*network_options(site), *files, *site.worker_options]


class Farm(ABC, Generic[S]):
    def __init__(self, site: S) -> None:
        self.site = site
        self.name = f"dcdask-{uuid.uuid4().hex[:10]}"
        self.dashboard: str | None = None
        self._closing = threading.Event()
        self._failure: Exception | None = None
        self._served = time.monotonic()  # when work last had a worker, or there was none to do

    @property
    @abstractmethod
    def logs(self) -> str:
        """Where a user finds them."""

    @abstractmethod
    def scheduler(self) -> contextlib.AbstractContextManager[tuple[str, Security]]:
        """Start it, and give its address. On leaving, all that was started is gone."""

    @abstractmethod
    def submit_driver(self, module: str, files: Mapping[str, str]) -> Submission:
        """Have `python -m module` run as a job, in a private folder that holds these files."""

    @abstractmethod
    def _fit(self, load: Load) -> None:
        """Start or stop workers. Raises RunError if none can be had."""

    @abstractmethod
    def _why_waiting(self) -> str: ...

    def check(self) -> None:
        """Raise what keeps the work from being done. The farm then starts afresh."""
        failure, self._failure = self._failure, None
        if failure:
            raise failure

    @contextlib.contextmanager
    def supervising(self, client: Any) -> Iterator[None]:
        client.register_plugin(Forwarded(forwarded(self.site)))
        client.register_plugin(Gauge())

        def supervise() -> None:
            while not self._closing.wait(_TICK) and client.scheduler:
                with contextlib.suppress(OSError):  # a lost scheduler is the client's to report
                    self._step(Load(**client.sync(client.scheduler.dcdask_load, callback_timeout=_ANSWER_SECONDS)))

        thread = threading.Thread(target=supervise, name="dcdask-farm", daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._closing.set()
            thread.join()

    def _step(self, load: Load) -> None:
        if not load.tasks:
            self._failure = None
        if load.workers or not load.tasks or self._failure:
            self._served = time.monotonic()
        try:
            if not self._failure:
                self._fit(load)
            if (waited := time.monotonic() - self._served) > seconds(self.site.wait):
                raise self._never_started("No worker", waited)
        except Exception as error:
            self._failure = error

    def _never_started(self, what: str, waited: float) -> RunError:
        return RunError(
            f"{what} has started in {waited:.0f} s ({self._why_waiting()}). Ask for less, or raise `wait` in the "
            f"cluster file; finished work is reused. Logs: {self.logs}"
        )
