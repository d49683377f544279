"""Batches read by the workers of a real cluster."""

import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from helpers import assert_same_batch, ids

import dcdask
from dcdask import DamagedStoreError, RunError


def make(view, **options):
    return view.batches(10, **{"shuffle": True, "metadata": "id", **options})


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.parametrize("options", [{"threads": 0}, {"resample": True, "max_padded": 20, "buckets": True}])
def test_a_cluster_gives_the_same_batches(dc, client, small_windows, options):
    local, remote = (make(view.filter("pt > 25"), **options) for view in (dc, dcdask.open(dc.store, client=client)))
    for got, expected in zip(remote, local, strict=True):
        assert_same_batch(got, expected)
        assert all(values.flags.writeable for values in got.values())
    assert remote.state_dict() == local.state_dict()


def test_few_reads_are_in_flight_and_none_is_left_when_a_loop_ends_early(store_of, client, monkeypatch):
    def tasks():
        return client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks))

    monkeypatch.setattr("dcdask.loader.epoch._JOB_BYTES", 1)  # a task for each of 200 blocks
    monkeypatch.setattr("dcdask.loader.budget._WINDOW_ROWS", 500)
    loop, counts = iter(make(dcdask.open(store_of(1000, 1000, kinds=(0, 1)).store, client=client))), []
    for _ in itertools.islice(loop, 20):
        counts.append(tasks())
    assert 0 < max(counts) < 25
    loop.close()
    eventually(lambda: tasks() == 0 and not any(client.run(lambda dask_worker: len(dask_worker.data)).values()))


def test_workers_send_no_padding(dc, client, monkeypatch):
    from dcdask.loader.epoch import _until

    sent = []

    def recording(closed, results):
        for piece in _until(closed, results):
            sent.append(piece.values["part"][0].size)
            yield piece

    monkeypatch.setattr("dcdask.loader.epoch._until", recording)
    list(make(dcdask.open(dc.store, client=client)))
    assert 2 * dc.to_numpy()["part_mask"].sum() <= sum(sent) <= 2 * sum(map(len, dc.to_awkward("part_pt").part_pt))


def test_damage_that_a_worker_finds_reaches_the_loop(dc, client, tmp_path):
    store, part = shutil.copytree(dc.store, tmp_path / "store.zarr"), dc.view.files[0].parts[0]
    next((store / part.folder).glob("lists_float32/c.*")).unlink()
    with pytest.raises(DamagedStoreError, match=f"{part.fingerprint}.*jets_0"):
        list(make(dcdask.open(store, client=client)))


BARRED = """
import json, sys
store, address = sys.argv[1:]

def bar(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and store in str(arguments[0]):
        raise PermissionError(13, "Permission denied")

sys.addaudithook(bar)
import dcdask, distributed
try:
    sys.exit(f"the store can be read: {dcdask.open(store)}")
except dcdask.DcdaskError:
    pass
with distributed.Client(address) as client:
    view = dcdask.open(store, client=client).filter("pt > 25")
    loader = view.batches(10, shuffle=True, resample=True, buckets=True, metadata="id")
    print(json.dumps([batch["id"].tolist() for batch in loader]))
"""


@pytest.mark.slow
def test_the_trainer_needs_no_access_to_the_store(dc, client):
    call = [sys.executable, "-c", BARRED, dc.store, client.scheduler.address]
    found = json.loads(subprocess.run(call, check=True, stdout=subprocess.PIPE).stdout)
    assert found == [ids([batch]) for batch in make(dc.filter("pt > 25"), resample=True, buckets=True)]


@pytest.mark.slow
def test_killed_workers_change_no_batch_until_none_is_left(store_of, monkeypatch):
    from distributed import Client

    monkeypatch.setattr("dcdask.loader.epoch._JOB_BYTES", 1)
    monkeypatch.setattr("dcdask.loader.budget._WINDOW_ROWS", 200)
    local = store_of(1000, 1000, kinds=(0, 1))
    settings = {"host": "127.0.0.1", "dashboard_address": None, "set_as_default": False, "silence_logs": 50}
    with Client(n_workers=2, threads_per_worker=1, **settings) as client:
        loader, expected = make(dcdask.open(local.store, client=client)), make(local)
        victims = list(client.run(os.getpid).values())
        for step, (got, batch) in enumerate(zip(loader, expected, strict=True)):
            assert_same_batch(got, batch)
            if step in (20, 100):  # a window has just begun, so the next is being read
                os.kill(victims.pop(), signal.SIGKILL)
        assert not victims

        monkeypatch.setenv("DCDASK_WORKER_WAIT_SECONDS", "2")
        client.wait_for_workers(2)
        loop, seen = iter(loader), []
        seen.append(next(loop))
        client.cluster.scale(0)
        eventually(lambda: not client.nthreads())
        with pytest.raises(RunError, match="no worker for 2 s"):
            seen.extend(loop)
        resumed = make(local)
        resumed.load_state_dict(loader.state_dict())
        assert ids(seen) + ids(resumed) == ids(expected)
