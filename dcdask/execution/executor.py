"""The executor interface, and the one that needs no cluster."""

import contextlib
import functools
import itertools
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

A = TypeVar("A")
R = TypeVar("R")
FAN_IN = 16


class Executor(ABC):
    """Runs `function(item)`. Closing one of its generators abandons the work not yet done."""

    @property
    @abstractmethod
    def width(self) -> int:
        """How many calls run at once."""

    @property
    def is_started(self) -> bool:
        """Whether using it costs no start-up."""
        return True

    @property
    def dashboard(self) -> str | None:
        return None

    @abstractmethod
    def stream(
        self, function: Callable[[A], R], items: Iterable[A], ahead: int | None = None
    ) -> Generator[R, None, None]:
        """Results in the order of `items`, with at most `ahead` calls begun and not yet handed out."""

    def completed(self, function: Callable[[A], R], items: Iterable[A]) -> Generator[R, None, None]:
        """Results in any order, each as soon as it is there."""
        return self.stream(function, items)

    def call(self, function: Callable[[A], R], item: A) -> R:
        (result,) = self.stream(function, [item])
        return result

    def reduce(self, function: Callable[[A], R], items: Sequence[A], merge: Callable[[Sequence[R]], R]) -> R:
        """`merge` of all results, as a tree whose shape depends only on their number."""
        graph = merge_tree([functools.partial(function, item) for item in items], merge)
        return graph.compute(scheduler="synchronous")


def task_name(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__).strip("_<>")


def merge_tree(leaves: Sequence[Callable[[], R]], merge: Callable[[Sequence[R]], R]) -> Any:
    """A Dask graph that calls each leaf and merges the results in their order."""
    from dask.delayed import delayed

    level = [delayed(_run, pure=False)(_Opaque(leaf), dask_key_name=_key(leaf)) for leaf in leaves]
    while len(level) > 1:
        groups = [level[start : start + FAN_IN] for start in range(0, len(level), FAN_IN)]
        level = [delayed(merge, pure=False)(group, dask_key_name=_key(merge)) for group in groups]
    return level[0]


def _key(function: Any) -> str:
    return f"{task_name(function)}-{os.urandom(16).hex()}"


class _Opaque:
    """Keeps Dask from searching a task's arguments for keys and collections."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self.call = call


def _run(task: _Opaque) -> Any:
    return task.call()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_order(
    submit: Callable[[A], Any], wait: Callable[[Any], R], items: Iterable[A], pending: deque[Any], ahead: int
) -> Generator[R, None, None]:
    """Keep `ahead` futures in `pending`, and hand out their results oldest first."""
    items = iter(items)
    pending.extend(map(submit, itertools.islice(items, ahead)))
    while pending:
        result = [wait(pending[0])]
        pending.popleft()
        pending.extend(map(submit, itertools.islice(items, 1)))
        yield result.pop()  # so that this frame does not keep it alive


class Threads(Executor):
    """A pool of threads for each stream, so nothing is left to outlive a fork. With 0, the caller's thread."""

    def __init__(self, threads: int | None = None) -> None:
        self.threads = min(4, usable_cores()) if threads is None else threads
        self._pool: ThreadPoolExecutor | None = None

    @property
    def width(self) -> int:
        return max(self.threads, 1)

    def stream(
        self, function: Callable[[A], R], items: Iterable[A], ahead: int | None = None
    ) -> Generator[R, None, None]:
        if not self.threads:
            yield from (function(item) for item in items)  # `map` would take its StopIteration for the end
            return
        pending: deque[Future[R]] = deque()
        with contextlib.nullcontext(self) if self._pool else self.sharing() as threads:
            pool, process, ahead = threads._pool, os.getpid(), ahead or 2 * self.threads
            assert pool is not None
            try:
                yield from in_order(lambda item: pool.submit(function, item), Future.result, items, pending, ahead)
            finally:
                for future in pending if process == os.getpid() else ():
                    future.cancel()

    @contextlib.contextmanager
    def sharing(self) -> Iterator["Threads"]:
        """Threads whose streams take turns on one pool. More that run at once would only fight over the GIL."""
        shared, process, finished = Threads(self.threads), os.getpid(), False
        shared._pool = ThreadPoolExecutor(self.threads, "dcdask") if self.threads else None
        try:
            yield shared
            finished = True
        finally:  # the garbage collector may close a stream from any thread: then do not wait
            if shared._pool and process == os.getpid():
                shared._pool.shutdown(wait=finished, cancel_futures=True)
