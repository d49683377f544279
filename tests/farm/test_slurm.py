"""Against a real SLURM of one node."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from distributed import Client, Security
from farm_helpers import DCDASK, ODD, TEMPLATES, assert_refuses_strangers, has_ended, listening, needs
from helpers import command, ids
from real_services import SECRET, running, until

import dcdask

pytestmark = needs("slurm")


@pytest.fixture(scope="module")
def slurm():
    with running("slurm") as service, pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", service.variables["SLURM_CONF"])
        yield service


@pytest.fixture(autouse=True)
def queue(slurm):
    """Gives the ids of the jobs. No test may leave one."""

    def jobs(*options):
        return slurm.run("squeue", "-h", "-o", "%i", *options).split()

    yield jobs
    try:
        until(lambda: not jobs(), 40)
    finally:
        slurm.run("scancel", "--partition=debug")


def site(conversion, **changes):
    return conversion.cluster_file("slurm", **{"workers": 2, "interface": "lo", "folder": "jobs"} | changes)


def test_a_cancelled_job_is_replaced_and_changes_nothing(conversion, slurm):
    conversion.shut()
    run = conversion.start("--cluster", site(conversion))
    first = conversion.waiting(2)[0]
    assert dcdask.status(conversion.store)["state"] == "running"
    slurm.run("scancel", (conversion.gate / f"{first}.waiting").read_text())
    until(lambda: len(list(conversion.folder.glob("jobs/*/worker-*.log"))) == 3 and has_ended(first))
    conversion.open()
    assert (run.communicate()[1], run.returncode) == ("", 0)
    conversion.assert_equals_local()
    assert not list(conversion.folder.glob("jobs/*/*.pem"))


def test_only_who_has_the_keys_gets_in_and_workers_follow_the_work(conversion, slurm, queue, monkeypatch):
    monkeypatch.setenv("HANDED_ON", SECRET)
    settings = site(conversion, workers_per_job=2, idle="2s", forward="HANDED_*", directives=["--export=NONE"])
    with dcdask.cluster(settings) as client:
        assert not queue()
        answer = client.submit(os.getenv, "HANDED_ON")
        assert answer.result() == SECRET
        client.wait_for_workers(2)
        (job,), address = queue(), client.scheduler.address
        for security, url in ((Security.temporary(), address), (None, address.replace("tls:", "tcp:"))):
            with pytest.raises(OSError, match="TLS|Timed out|closed"):
                Client(url, security=security, timeout=2, set_as_default=False)
        workers = [psutil.Process(pid) for pid in client.run(os.getpid).values()]
        nannies = [each["nanny"] for each in client.scheduler_info()["workers"].values()]
        for url in [address, *nannies, *client.nthreads()]:
            assert_refuses_strangers(int(url.rpartition(":")[2]))
        assert {each.ip for each in listening([psutil.Process(), *workers, workers[0].parent()])} == {"127.0.0.1"}

        (folder,) = conversion.folder.glob("jobs/*")
        assert {path.stat().st_mode & 0o77 for path in (folder, folder / "key.pem")} == {0}
        public = slurm.run("scontrol", "write", "batch_script", job, "-") + " ".join(workers[0].parent().cmdline())
        public += "".join(path.read_text() for path in folder.glob("*.log"))
        assert SECRET not in public
        assert "PRIVATE KEY" not in public

        dcdask.convert(conversion.pipeline, conversion.files, conversion.store, progress=False)
        loader = dcdask.open(conversion.store, client=client).batches(64, shuffle=True, metadata="id")
        assert sorted(ids(loader)) == list(range(150))
        answer.release()
        until(lambda: not queue())
    conversion.assert_equals_local()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "sigterm"])
def test_a_signal_leaves_no_job_running_or_waiting(conversion, queue, number):
    conversion.shut()
    run = conversion.start("--cluster", site(conversion, memory="10GB"))  # one fits the node
    conversion.waiting()
    assert queue("--states=PENDING")
    os.killpg(run.pid, number)
    assert "Traceback" not in run.communicate()[1]
    assert run.returncode == 128 + number
    assert not queue("--states=PENDING,RUNNING")


def test_sigterm_to_a_script_leaves_no_job_whatever_the_users_variables(conversion, queue):
    own = {"USER": "nobody", "LOGNAME": "nobody", "SCANCEL_STATE": "RUNNING", "SQUEUE_STATES": "RUNNING"}
    code = "import dcdask, sys; dcdask.cluster(sys.argv[1]).submit(int).result()"
    settings = site(conversion, directives=["--begin=now+1hour"])
    run = subprocess.Popen([sys.executable, "-c", code, settings], env=os.environ | own)
    first = until(queue)
    time.sleep(4)  # a job that the driver could not see would be submitted again
    assert queue() == first
    run.terminate()
    assert (run.wait(), queue()) == (128 + signal.SIGTERM, [])


def test_workers_end_by_themselves_when_the_driver_is_killed(conversion, queue):
    conversion.shut()
    run = conversion.start("--cluster", site(conversion, workers=1))
    conversion.waiting()
    run.kill()
    run.communicate()
    until(lambda: not queue())
    assert dcdask.status(conversion.store)["state"] == "stalled"


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"setup": ["no-such-program"]}, "no-such-program: command not found"),
        ({"partition": "nowhere"}, "nvalid partition"),
        ({"walltime": "3d"}, "PartitionTimeLimit"),
        ({"directives": ["--begin=now+1hour"], "wait": "8s"}, "BeginTime"),
    ],
    ids=["die at once", "refused", "can never start", "never start"],
)
def test_jobs_that_give_no_worker_fail_the_run_with_cause_and_logs(conversion, changes, cause):
    done = command("convert", *conversion.arguments("--cluster", site(conversion, workers=5, **changes)))
    assert done.status == 1
    assert cause in done.err
    assert Path(done.err.split("Logs: ")[1].strip()).is_dir()
    shown = command("status", conversion.store)
    assert (shown.status, cause in shown.out) == (1, True)


def test_work_goes_on_when_only_one_job_in_two_starts(conversion):
    settings = site(conversion, setup=["(( SLURM_JOB_ID % 2 ))"])
    assert command("convert", *conversion.arguments("--cluster", settings)).status == 0
    assert any(not log.read_text() for log in conversion.folder.glob("jobs/*/worker-*.log"))
    conversion.assert_equals_local()


def test_a_submitted_run_finishes_by_itself_and_odd_names_stay_text(conversion_in, tmp_path, queue, monkeypatch):
    conversion = conversion_in(tmp_path / ODD)
    monkeypatch.chdir(conversion.folder)
    settings = site(conversion, workers=1, environment={"ODD": ODD}, setup=['printf %s "$ODD" > seen'])
    done = command("submit", *conversion.arguments("--cluster", settings, "--skip-bad", "--json", store="out.zarr"))
    assert done.status == 0, done.err
    taken = json.loads(done.out)
    assert taken["job"] in queue()
    until(lambda: not queue())
    assert "Published version 1" in Path(taken["logs"]).read_text()
    assert json.loads(command("status", conversion.store, "--json").out)["latest"]["rows"] == 150
    conversion.assert_equals_local()
    assert [path.read_text() for path in conversion.folder.glob("jobs/*/seen")] == [ODD, ODD]
    assert not [*tmp_path.rglob("hacked"), *tmp_path.rglob("request.json")]


def test_cluster_check_tries_one_worker(conversion):
    done = command("cluster", "check", site(conversion), *conversion.files, "-o", conversion.store, "--json")
    assert (done.status, json.loads(done.out)["ok"]) == (0, True)
    assert len(list(conversion.folder.glob("jobs/*/worker-*.log"))) == 1


def test_the_scrontab_entry_converts_what_has_arrived(conversion, slurm, queue):
    """Debian has no scrontab, so this submits the job that it makes: the entry's options, and its command."""
    site(conversion, workers=1)
    conversion.pipeline.write_text(conversion.pipeline.read_text().replace("gated(pt)", "pt"))
    for path in conversion.files:
        os.utime(path, (0, 0))
    table = (TEMPLATES / "scrontab").read_text().replace("/opt/dcdask/bin/dcdask", " ".join(DCDASK))
    *options, entry = (
        table.replace("/data/training", str(conversion.folder)).replace("/data/incoming", "in").splitlines()
    )
    script = ["#!/bin/sh", *(line.replace("#SCRON", "#SBATCH") for line in options), entry.split(maxsplit=5)[5]]
    (conversion.folder / "job").write_text("\n".join(script))
    slurm.run("sbatch", "--export=SLURM_CONF", conversion.folder / "job")
    until(lambda: not queue())
    assert (conversion.folder / "dcdask.log").read_text() == ""
    assert json.loads((conversion.folder / "runs.jsonl").read_text())["published"]
    conversion.assert_equals_local(conversion.folder / "jets.zarr")
