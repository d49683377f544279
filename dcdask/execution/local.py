"""A cluster on this machine."""

import contextlib
import importlib.machinery
import logging
import os
import sys
from collections.abc import Iterator
from typing import Any

from dcdask.execution.executor import usable_cores
from dcdask.execution.worker import scheduler_settings, worker_settings

_MOST_WORKERS = 16  # unless asked for: a machine with more cores is likely to be shared


@contextlib.contextmanager
def local_cluster(workers: int | None, memory: int | None = None) -> Iterator[Any]:
    """Single-threaded processes that listen on loopback only. Its keys keep out the other users of this machine."""
    import dask.config
    from distributed import LocalCluster

    dashboard = "ipykernel" in sys.modules
    with dask.config.set(worker_settings() | scheduler_settings(dashboard)), _environment_restored(), _main_not_rerun():
        with _environment_restored():
            cluster = LocalCluster(
                n_workers=workers or min(usable_cores(), _MOST_WORKERS),
                threads_per_worker=1,
                memory_limit=memory or "auto",
                processes=True,
                host="127.0.0.1",
                security=True,
                dashboard_address="127.0.0.1:0",
                worker_dashboard_address=None,
                scheduler_kwargs={"dashboard": dashboard},
                silence_logs=logging.CRITICAL,
            )
        with cluster:
            yield cluster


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
