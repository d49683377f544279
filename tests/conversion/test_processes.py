"""Whole runs on the default cluster of processes, some of them killed."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest
from helpers import PIPELINE, assert_same_batch, convert, jet_files, process

import dcdask

# Rows from the fourth file on wait at a gate, after saying which process holds them.
GATE = """
import os, pathlib, time
import dcdask

@dcdask.register
def gated(id):
    folder = pathlib.Path(os.environ["GATE"])
    while len(id) and id[0] >= 9 and not (folder / "open").exists():
        (folder / f"waiting-{os.getpid()}").touch()
        time.sleep(0.05)
    return id
"""


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return result


@pytest.mark.parametrize("victim", ["worker", pytest.param("everything", marks=pytest.mark.slow)])
def test_a_killed_run_ends_as_an_unbroken_one(tmp_path, victim):
    files, store = jet_files(tmp_path / "in", [3] * 5), tmp_path / "store"
    (tmp_path / "gate.py").write_text(GATE)
    (tmp_path / "p.yaml").write_text(json.dumps(PIPELINE | {"select": "gated(id) >= 0"}))
    call = ["convert", tmp_path / "p.yaml", *files, "-o", store, "--functions", tmp_path / "gate.py", "--json"]
    environment = os.environ | {"GATE": str(tmp_path)}
    run = process(*call, "--workers", 2, env=environment)
    try:
        waiting = wait_for(lambda: len(list(store.glob("parts/*/done.json"))) and list(tmp_path.glob("waiting-*")))
        family = psutil.Process(run.pid).children(recursive=True)
        if victim == "worker":
            os.kill(int(waiting[0].name.split("-")[1]), signal.SIGKILL)
        else:
            os.killpg(run.pid, signal.SIGKILL)
            run.communicate()
            finished = len(list(store.glob("parts/*/done.json")))
            with pytest.raises(dcdask.DcdaskError, match="no version"):
                dcdask.open(store)
            run = process(*call, "--workers", 0, env=environment)
        (tmp_path / "open").touch()
        out, err = run.communicate()
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(run.pid, signal.SIGKILL)
    assert run.returncode == 0, err
    facts = json.loads(out)
    assert (facts["version"], facts["rows"], facts["tasks_run"] + facts["tasks_reused"]) == (1, 15, 5)
    assert victim == "worker" or facts["tasks_reused"] == finished > 0
    wait_for(lambda: not any(each.is_running() and each.status() != "zombie" for each in family))
    resumed, unbroken = dcdask.open(store), convert(PIPELINE, files, tmp_path / "unbroken")
    assert resumed.stats.equals(unbroken.stats)
    for a, b in zip(resumed.batches(4, shuffle=True), unbroken.batches(4, shuffle=True), strict=True):
        assert_same_batch(a, b)


def test_a_plain_script_converts_and_leaves_no_process_thread_or_changing_file(tmp_path):
    jet_files(tmp_path / "in", [50, 60])
    (tmp_path / "script.py").write_text(f"""
import pathlib, time, psutil, dcdask
print("started")
dc = dcdask.convert({PIPELINE!r}, "in", "store")
def look():
    return {{path: path.stat().st_mtime_ns for path in pathlib.Path("store").rglob("*")}}
before = look()
left = [each for each in psutil.Process().children(recursive=True) if "resource_tracker" not in str(each.cmdline())]
print(len(dc.to_numpy()["label"]), left, time.sleep(0.5) or look() == before)
""")
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("started\n110 [] True\n", "")


def test_converting_many_files_leaves_no_thread_or_open_file(tmp_path):
    convert(PIPELINE, jet_files(tmp_path / "a", [5]), tmp_path / "a.zarr")
    me = psutil.Process()
    threads, handles = me.num_threads(), me.num_fds()
    convert(PIPELINE, jet_files(tmp_path / "b", [5] * 20), tmp_path / "b.zarr")
    assert me.num_threads() < threads + 5
    assert me.num_fds() < handles + 5


@pytest.mark.slow
def test_200_files_need_the_memory_of_10(tmp_path):
    files = jet_files(tmp_path / "in", [2000] * 200)
    code = f"""
import sys, dcdask
dcdask.convert({PIPELINE!r}, sys.argv[2:], sys.argv[1], workers=0)
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""
    few, many = (
        int(subprocess.check_output([sys.executable, "-c", code, tmp_path / str(count), *files[:count]]))
        for count in (10, 200)
    )
    assert many < 1.15 * few
