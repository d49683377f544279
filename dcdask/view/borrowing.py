"""The current Dask client, for a large job on a view that was opened without one."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dcdask.errors import RunError, StoreError, warn
from dcdask.execution import Threads
from dcdask.execution.clusters import current_client
from dcdask.execution.distributed import Distributed
from dcdask.view.view import View

LARGE_BYTES = 1_000_000_000  # what a loader may use by default


def made_on_dask(make: Callable[[View], View], view: View, nbytes: int) -> View:
    """`make(view)`, whose tasks go to the current client if it handles more than LARGE_BYTES.

    The result reads where `view` does. Nobody has said that those workers reach the rows, so they need not.
    """
    if nbytes <= LARGE_BYTES or not isinstance(view.executor, Threads) or not _is_usable(client := current_client()):
        return make(view)
    try:
        made = replace(make(replace(view, executor=Distributed(lambda: client))), executor=view.executor)
        made.read(made.fields, 1)  # this process must reach what they wrote
    except (StoreError, RunError, ImportError) as error:
        warn(f"The workers of the current Dask client could not do this, so this process does. {error}")
        return make(view)
    return made


def _is_usable(client: Any) -> bool:
    """A task that waited for other tasks could leave them no thread to run on."""
    if client is None or client.asynchronous or client.status != "running":
        return False
    from distributed import get_worker

    try:
        get_worker()
    except ValueError:
        return bool(client.nthreads())
    return False
