"""Where plain functions run: in this thread, on a pool of threads, or on a Dask cluster."""

from dcdask.execution.executor import Executor, Threads

__all__ = ["Executor", "Threads"]
