"""Choosing, starting and stopping the cluster for a run."""

import contextlib
import importlib.machinery
import logging
import os
import sys
from collections.abc import Iterator
from typing import Any

from dcdask.errors import RunError, UsageError
from dcdask.execution.distributed import Distributed
from dcdask.execution.executor import Executor, Threads, usable_cores

# Dask's own allocator settings hand every freed array back to the system, to be faulted in again.
WORKER_ENVIRONMENT = {"MALLOC_TRIM_THRESHOLD_": 2**28, "MALLOC_MMAP_THRESHOLD_": 2**25}


def current_client() -> Any:
    with contextlib.suppress(ValueError, KeyError):
        return sys.modules["distributed"].default_client()
    return None


@contextlib.contextmanager
def executor_for(
    client: Any = None, *, workers: int | None = None, scheduler: str | None = None, cluster: str | None = None
) -> Iterator[Executor]:
    """The named cluster, else the current client, else a local cluster. `workers=0` is this process alone."""
    if sum(choice is not None for choice in (client, workers, scheduler, cluster)) > 1:
        raise UsageError("Give only one of client, workers, scheduler and cluster.")
    if cluster is not None:
        raise UsageError("This version reads no cluster files. Start the cluster yourself, and give its scheduler.")
    if workers is not None and workers < 0:
        raise UsageError(f"workers is {workers}. Give 1 or more, or 0 to work in this process.")
    with contextlib.ExitStack() as stack:
        if workers == 0:
            yield Threads(0)
        elif scheduler is not None:
            yield Distributed(lambda: stack.enter_context(_connected(scheduler)))
        elif workers is None and (client := client or current_client()):
            yield Distributed(lambda: client)
        else:
            yield Distributed(lambda: stack.enter_context(local_client(workers or min(usable_cores(), 16))))


def _connected(address: str) -> Any:
    from distributed import Client

    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RunError(f"Cannot reach the Dask scheduler {address}: {error}. Check that it is running.") from None


@contextlib.contextmanager
def local_client(workers: int) -> Iterator[Any]:
    """A cluster of single-threaded processes that listens on loopback only."""
    import dask.config
    from distributed import Client, LocalCluster

    settings = {
        "distributed.nanny.pre-spawn-environ": dask.config.get("distributed.nanny.pre-spawn-environ")
        | WORKER_ENVIRONMENT,
        "distributed.worker.profile.enabled": False,
    }
    with (
        dask.config.set(settings),
        _environment_restored(),
        _main_not_rerun(),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            worker_dashboard_address=None,
            scheduler_kwargs={"dashboard": "ipykernel" in sys.modules},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextlib.contextmanager
def _environment_restored() -> Iterator[None]:
    """Dask sets its workers' variables, OMP_NUM_THREADS=1 among them, in this process too."""
    import dask.config

    before = {name: os.environ.get(name) for name in dask.config.get("distributed.nanny.pre-spawn-environ")}
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value


@contextlib.contextmanager
def _main_not_rerun() -> Iterator[None]:
    """Spawned workers would run the user's script again unless it has a `__main__` guard. They need none of it."""
    main = sys.modules["__main__"]
    before = getattr(main, "__spec__", None)
    main.__spec__ = importlib.machinery.ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = before
