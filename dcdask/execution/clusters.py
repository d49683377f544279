"""Choosing, starting and stopping the cluster for a run."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from dcdask.errors import RunError, UsageError
from dcdask.execution.cluster_file import ClusterFile, ClusterLike, load_cluster
from dcdask.execution.distributed import Distributed
from dcdask.execution.executor import Executor, Threads


def current_client() -> Any:
    with contextlib.suppress(ValueError, KeyError):
        return sys.modules["distributed"].default_client()
    return None


@contextlib.contextmanager
def executor_for(
    client: Any = None, *, workers: int | None = None, scheduler: str | None = None, cluster: ClusterLike | None = None
) -> Iterator[Executor]:
    """The named cluster, else the current client, else a local cluster. `workers=0` is this process alone."""
    if sum(choice is not None for choice in (client, workers, scheduler, cluster)) > 1:
        raise UsageError("Give only one of client, workers, scheduler and cluster.")
    if workers is not None and workers < 0:
        raise UsageError(f"workers is {workers}. Give 1 or more, or 0 to work in this process.")
    with contextlib.ExitStack() as stack:
        if workers == 0:
            yield Threads(0)
        elif scheduler is not None:
            yield Distributed(lambda: stack.enter_context(_connected(scheduler)))
        elif workers is None and cluster is None and (client := client or current_client()):
            yield Distributed(lambda: client)
        else:
            settings = load_cluster({"kind": "local", "workers": workers} if cluster is None else cluster)
            yield Distributed(lambda: stack.enter_context(contextlib.closing(_started(settings))))


def _connected(address: str) -> Any:
    from distributed import Client

    try:
        return Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise RunError(f"Cannot reach the Dask scheduler {address}: {error}. Check that it is running.") from None


def _started(settings: ClusterFile) -> Any:
    from dcdask.execution.owning import start_cluster

    return start_cluster(settings, set_as_default=False)
