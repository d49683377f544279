"""The executor on a Dask `distributed` cluster."""

import contextlib
import functools
import itertools
import os
import pickle
import queue
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from typing import Any

import cloudpickle

from dcdask import limits
from dcdask.errors import RunError, UsageError
from dcdask.execution.executor import A, Executor, R, in_order, merge_tree, task_name
from dcdask.execution.mailboxes import Address, Mailbox

_BACKLOG = 5000  # tasks that the scheduler sees at once: enough for a farm to scale by
_TOGETHER = 100  # tasks submitted, or results fetched, in one message
_function = functools.lru_cache(maxsize=2)(pickle.loads)  # what it has worked out serves the worker's next task too


class _Deferred:
    """A function that is unpickled when it is called. A worker that cannot unpickle a task as it arrives dies."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.__name__, self._pickled = task_name(function), cloudpickle.dumps(function)

    def __call__(self, *arguments: Any) -> Any:
        return _function(self._pickled)(*arguments)


class _Call:
    """Dask neither searches nor logs it, and the scheduler needs none of the modules that it refers to."""

    def __init__(self, function: _Deferred, item: object, reply_to: Address | None) -> None:
        self.function, self.item, self.reply_to = function, cloudpickle.dumps(item), reply_to


def _run(call: _Call) -> Any:
    result = call.function(pickle.loads(call.item))
    return call.reply_to.post(result) if call.reply_to else result


class Distributed(Executor):
    """`connect` gives the client. It is called when work first needs it, so an idle run starts no cluster."""

    def __init__(self, connect: Callable[[], Any]) -> None:
        self._connect, self._process = connect, os.getpid()
        self._idle_since: float | None = None

    @functools.cached_property
    def client(self) -> Any:
        return self._connect()

    @property
    def is_started(self) -> bool:
        return "client" in vars(self)

    @property
    def dashboard(self) -> str | None:
        if not self.is_started:
            return None
        local = getattr(self.client.cluster, "scheduler_spec", None)
        return self.client.dashboard_link if not local or local["options"].get("dashboard", True) else None

    @property
    def width(self) -> int:
        with self._failures():
            return max(1, sum(self.client.nthreads().values()))

    def _submitter(self, function: Callable[[A], R]) -> Callable[..., list[Any]]:
        name, deferred = task_name(function), _Deferred(function)

        def submit(items: Iterable[A], reply_to: Address | None = None) -> list[Any]:
            calls = [_Call(deferred, item, reply_to) for item in items]
            return self.client.map(_run, calls, key=[f"{name}-{uuid.uuid4().hex}" for _ in calls]) if calls else []

        return submit

    def stream(
        self, function: Callable[[A], R], items: Iterable[A], ahead: int | None = None
    ) -> Generator[R, None, None]:
        pending: deque[Any] = deque()
        items, submit = iter(items), self._submitter(function)
        mailboxes: dict[Any, Mailbox] = {}

        def send(item: A) -> Any:
            (future,) = submit([item], (mailbox := Mailbox()).address)
            mailboxes[future] = mailbox
            return future

        def receive(future: Any) -> Any:
            return mailboxes.pop(future).collect(self._result(future))

        for first in items:  # with no item, the client is never asked for
            with self._failures(), self._cancelling(pending), contextlib.ExitStack() as stack:
                stack.callback(mailboxes.clear)
                yield from in_order(
                    send, receive, itertools.chain([first], items), pending, ahead or 2 * self.width + 2
                )

    def completed(self, function: Callable[[A], R], items: Iterable[A]) -> Generator[R, None, None]:
        pending: set[Any] = set()
        done: queue.SimpleQueue[Any] = queue.SimpleQueue()
        items, submit = iter(items), self._submitter(function)
        with self._failures(), self._cancelling(pending):
            while True:
                while len(pending) + _TOGETHER <= _BACKLOG and (futures := submit(itertools.islice(items, _TOGETHER))):
                    pending.update(futures)
                    for future in futures:
                        future.add_done_callback(done.put)
                if not pending:
                    return
                try:
                    futures = [done.get(timeout=1), *(done.get() for _ in range(min(done.qsize(), _TOGETHER)))]
                except queue.Empty:
                    self._check_workers()
                    continue
                results = self._result(futures)
                for future in futures:
                    pending.remove(future)
                    future.release()
                yield from results

    def reduce(self, function: Callable[[A], R], items: Sequence[A], merge: Callable[[Sequence[R]], R]) -> Any:
        graph = merge_tree([_Deferred(functools.partial(function, item)) for item in items], _Deferred(merge))
        with self._failures(), self._cancelling(pending := [self.client.compute(graph, optimize_graph=False)]):
            return self._result(pending[0])

    def _result(self, future: Any) -> Any:
        """Wait, and fetch. Both can last for ever once workers are gone, so the cluster is watched meanwhile."""
        import asyncio
        import concurrent.futures

        from distributed import Scheduler

        is_here = isinstance(getattr(self.client.cluster, "scheduler", None), Scheduler)  # so passing it saves nothing

        async def fetch() -> Any:
            return await self.client.gather(future, direct=is_here or None, asynchronous=True)

        fetching = asyncio.run_coroutine_threadsafe(fetch(), self.client.loop.asyncio_loop)
        while not concurrent.futures.wait([fetching], timeout=1).done:
            self._check_workers()  # if it raises, releasing the futures ends the fetch. Cancelling would log an error
        self._idle_since = None
        return fetching.result()

    def _check_workers(self) -> None:
        if self.client.status != "running":
            raise OSError("the client is no longer connected")
        if farm := getattr(self.client, "farm", None):  # it knows of the jobs that are yet to start
            farm.check()
            return
        workers = self.client.scheduler_info(n_workers=-1)["workers"]
        paused = {address for address, worker in workers.items() if worker.get("status") == "paused"}
        holding = {address for address, tasks in self.client.processing().items() if tasks} if paused else set()
        if workers.keys() - paused and not (holding and holding <= paused):
            self._idle_since = None
            return
        self._idle_since = self._idle_since or time.monotonic()
        if time.monotonic() - self._idle_since > (patience := limits.worker_wait_seconds()):
            self._idle_since = None
            cause = "its workers have been paused for lack of memory" if paused else "it has had no worker"
            raise RunError(
                f"The Dask cluster cannot go on: {cause} for {patience:g} s. Start workers with 2 GB of memory each "
                "and try again, or wait longer by setting DCDASK_WORKER_WAIT_SECONDS."
            )

    @contextlib.contextmanager
    def _cancelling(self, pending: Iterable[Any]) -> Iterator[None]:
        """Releasing a future's last reference makes the scheduler drop its task and its result."""
        try:
            yield
        finally:
            for future in pending:
                future.release()

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        if os.getpid() != self._process:  # the client's thread is gone, so any call would wait for ever
            raise UsageError(
                "A Dask client does not work in a forked process, such as a DataLoader's worker. "
                "The cluster already reads in parallel: use num_workers=0, or open the store without `client`."
            )
        try:
            yield
        except (Exception, CancelledError) as error:
            from distributed import KilledWorker
            from distributed.client import ClosedClientError

            if isinstance(error, KilledWorker):
                raise RunError(
                    f"Several workers died while running the task {error.task}, most often for lack of memory. "
                    "Give each 2 GB, look at their logs, and try again: finished work is reused."
                ) from None
            lost = self.is_started and self.client.status != "running"
            if lost or isinstance(error, CancelledError | ClosedClientError):
                raise RunError(
                    f"The Dask cluster was lost ({error}). Start it again; finished work is reused."
                ) from None
            raise
