"""Threads, and Dask clusters on this machine."""

import contextlib
import gc
import http.client
import multiprocessing
import operator
import os
import signal
import sys
import time
import types

import psutil
import pytest
from distributed import Client
from distributed.core import Status
from farm_helpers import TEMPLATES, assert_refuses_strangers, has_ended, listening
from helpers import command
from real_services import until

import dcdask
from dcdask.errors import RunError, UsageError
from dcdask.execution import Threads
from dcdask.execution.clusters import current_client, executor_for
from dcdask.execution.distributed import Distributed


@pytest.fixture(params=["this thread", "threads", "dask"])
def executor(request):
    if request.param == "dask":
        client = request.getfixturevalue("client")
        return Distributed(lambda: client)
    return Threads(0 if request.param == "this thread" else 3)


@contextlib.contextmanager
def in_process(workers):
    """A client whose workers are threads, and which heed only the test about memory."""
    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    settings |= {"processes": False, "protocol": "tcp", "scheduler_kwargs": {"dashboard": False}}
    with Client(n_workers=workers, threads_per_worker=1, memory_limit=0, set_as_default=False, **settings) as client:
        yield client


def in_a_fork(function):
    """The child's exit status: None if it hangs."""
    (child := multiprocessing.get_context("fork").Process(target=function)).start()
    child.join(60)
    status = child.exitcode
    child.kill()
    return status


def test_every_executor_gives_every_result(executor):
    assert list(executor.stream(operator.neg, range(20))) == [-n for n in range(20)]
    assert sorted(executor.completed(operator.neg, range(250))) == sorted(-n for n in range(250))
    assert executor.reduce(str, range(40), "".join) == "".join(map(str, range(40)))
    assert executor.call(len, ("x", [1], {"a": 2})) == 3
    assert [*executor.stream(abs, []), *executor.completed(abs, [])] == []


def test_an_error_in_a_task_reaches_the_caller(executor):
    for run in (executor.stream, executor.completed):
        with pytest.raises(ValueError, match="'x'"):
            list(run(int, ["1", "x"]))


def test_a_module_that_workers_lack_is_named_and_kills_none(client, monkeypatch):
    monkeypatch.setitem(sys.modules, "only_here", module := types.ModuleType("only_here"))
    module.Thing = type("Thing", (), {"__module__": "only_here"})
    executor, workers = Distributed(lambda: client), client.run(os.getpid)
    with pytest.raises(ModuleNotFoundError, match="only_here"):
        executor.call(id, module.Thing())
    with pytest.raises(ModuleNotFoundError, match="only_here"):
        executor.reduce(id, [module.Thing()] * 2, sum)
    assert client.run(os.getpid) == workers


def test_a_stream_takes_few_items_ahead(executor):
    items = iter(range(1000))
    with contextlib.closing(executor.stream(abs, items, ahead=4)) as results:
        assert next(results) == 0
    assert next(items) <= 5


def test_abandoned_work_leaves_the_scheduler(client):
    with contextlib.closing(Distributed(lambda: client).completed(time.sleep, [0.05] * 400)) as results:
        next(results)
    until(lambda: not client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)), 10)


def test_a_failed_task_puts_no_argument_in_the_log(caplog):
    with in_process(1) as client, pytest.raises(TypeError):
        Distributed(lambda: client).call(abs, "https://host/file?token=hidden")
    assert "Compute Failed" in caplog.text
    assert "hidden" not in caplog.text


def test_a_client_is_refused_in_a_forked_child_rather_than_waited_for(client):
    def child():
        with pytest.raises(UsageError, match="forked"):
            executor.call(abs, 1)

    executor = Distributed(lambda: client)
    assert in_a_fork(child) == 0


def test_no_work_starts_no_cluster():
    with executor_for(workers=2) as executor:
        assert list(executor.completed(abs, [])) == []
        assert not executor.is_started


@pytest.mark.parametrize("choice", [{"workers": 1, "scheduler": "x"}, {"workers": -1}, {"cluster": "absent.yaml"}])
def test_a_wrong_choice_of_cluster_is_refused(choice):
    with pytest.raises(UsageError), executor_for(**choice):
        pass


def test_a_cluster_without_workers_fails_in_bounded_time(monkeypatch, caplog):
    monkeypatch.setenv("DCDASK_WORKER_WAIT_SECONDS", "0.5")
    with in_process(0) as client:
        for run in (Distributed(lambda: client).completed, Distributed(lambda: client).stream):
            with pytest.raises(RunError, match="no worker"):
                list(run(abs, [1]))
    gc.collect()
    assert not [record for record in caplog.records if record.name == "asyncio"]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_worker_paused_for_memory_ends_the_wait(workers, monkeypatch):
    def pause_own_worker(number):
        from distributed import get_worker

        if (worker := get_worker()).name == 0:
            worker.loop.add_callback(setattr, worker, "status", Status.paused)
        time.sleep(0.1)
        return number

    monkeypatch.setenv("DCDASK_WORKER_WAIT_SECONDS", "0.5")
    with in_process(workers) as client:
        try:
            outcome = sorted(Distributed(lambda: client).completed(pause_own_worker, range(8)))
        except RunError as error:
            outcome = "memory" if "paused for lack of memory" in str(error) else error
    assert outcome in ["memory", list(range(8))][:workers]


def test_a_local_run_listens_on_loopback_survives_a_killed_worker_and_leaves_no_process(conversion_in, tmp_path):
    conversion = conversion_in(tmp_path, 3)
    conversion.shut()
    run = conversion.start("--workers", 1)
    (worker,) = conversion.waiting()
    assert {each.ip for each in listening([psutil.Process(run.pid), psutil.Process(worker)])} == {"127.0.0.1"}
    until(lambda: "converting: 0/5 files" in command("status", conversion.store).out)
    os.kill(worker, signal.SIGKILL)
    family = psutil.Process(run.pid).children(recursive=True)
    last = max(set(conversion.waiting(2)) - {worker})
    conversion.open()
    assert (run.communicate()[1], run.returncode) == ("", 0)
    assert has_ended(last)
    until(lambda: all(has_ended(each.pid) for each in family), 10)
    assert len(dcdask.open(conversion.store)) == 15
    conversion.assert_equals_local()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_local_workers_end_with_their_driver(conversion, number):
    conversion.shut()
    run = conversion.start("--workers", 1)
    (worker,) = conversion.waiting()
    (os.killpg if number == signal.SIGINT else os.kill)(run.pid, number)
    assert "Traceback" not in run.communicate()[1]
    until(lambda: has_ended(worker))
    assert dcdask.status(conversion.store)["state"] == ("stalled" if number == signal.SIGKILL else "failed")


@pytest.mark.slow
def test_a_task_that_always_outgrows_its_worker_fails_the_run_naming_memory():
    def hoard(_):
        held = b"x" * 600_000_000
        time.sleep(100)
        return len(held)

    with (
        executor_for(cluster={"kind": "local", "workers": 1, "memory": "500MB"}) as executor,
        pytest.raises(RunError, match="memory"),
    ):
        executor.call(hoard, None)


def test_the_client_of_a_cluster_file_is_private_and_current_until_it_closes(conversion):
    before = dict(os.environ)
    with dcdask.cluster(conversion.cluster_file("local", workers=1)) as client:
        assert (current_client(), os.environ.get("OMP_NUM_THREADS")) == (client, before.get("OMP_NUM_THREADS"))
        assert in_a_fork(client.close) == 0
        worker = client.submit(os.getpid).result()
        ((address, facts),) = client.scheduler_info()["workers"].items()
        for url in (client.scheduler.address, address, facts["nanny"]):
            assert_refuses_strangers(int(url.rpartition(":")[2]))
        web = http.client.HTTPConnection("127.0.0.1", client.cluster.scheduler.http_server.port)
        with contextlib.closing(web):
            web.request("GET", "/json/identity.json")
            assert web.getresponse().status == 404
    assert (current_client(), has_ended(worker)) == (None, True)


@pytest.mark.slow
def test_cluster_check_names_what_the_worker_cannot_reach(conversion):
    files = [conversion.files[0], conversion.folder / "absent.root"]
    done = command("cluster", "check", TEMPLATES / "local.yaml", *files, "-o", conversion.store)
    failed = [line for line in done.out.splitlines() if line.startswith("FAILED")]
    assert (done.status, len(failed), "absent.root: there is no such file" in failed[0]) == (1, 1, True)
    assert f"ok      write {conversion.store}" in done.out
    assert not list(conversion.store.iterdir())
