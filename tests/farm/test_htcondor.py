"""Against a real HTCondor pool. Its commands run in a chroot, as an ordinary user."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest
from farm_helpers import DCDASK, ODD, needs
from real_services import running, until

pytestmark = needs("htcondor")


@pytest.fixture(scope="module")
def pool():
    with running("htcondor") as service:
        yield service


@pytest.fixture
def conversion(pool, conversion_in, tmp_path):
    conversion = conversion_in(pool.folder / "work" / f"{tmp_path.name} {ODD}")
    subprocess.run(["chmod", "-R", "a+rwX", conversion.folder], check=True)
    yield conversion
    until(lambda: not jobs(pool), 60)


def jobs(pool):
    return pool.run("condor_q", "-af", "JobStatus").split()


def arguments(conversion, **changes):
    settings = {"workers": 2, "interface": "lo", "folder": "jobs", "disk": "100MB"} | changes
    return conversion.arguments("--cluster", conversion.cluster_file("htcondor", **settings))


@pytest.mark.parametrize("transfer", ["IF_NEEDED", "YES"])
def test_a_conversion_equals_a_local_one(pool, conversion, transfer):
    pool.run(*DCDASK, "convert", *arguments(conversion, directives={"should_transfer_files": transfer}))
    conversion.assert_equals_local()
    assert not list(pool.folder.rglob("hacked"))


def test_a_submitted_run_finishes_by_itself(pool, conversion):
    taken = json.loads(pool.run(*DCDASK, "submit", *arguments(conversion, workers=1), "--json"))
    until(lambda: not jobs(pool))
    assert "Published version 1" in Path(taken["logs"]).read_text()
    conversion.assert_equals_local()


def test_sigterm_leaves_no_job(pool, conversion):
    conversion.shut()
    conversion.started.append(run := pool.start(*DCDASK, "convert", *arguments(conversion)))
    conversion.waiting()
    os.kill(run.pid, signal.SIGTERM)
    assert run.wait() == 128 + signal.SIGTERM
    assert set(jobs(pool)) <= {"3"}  # removed


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"setup": ["no-such-program"]}, "command not found"), ({"directives": {"hold": True}}, "on hold")],
    ids=["die at once", "held"],
)
def test_jobs_that_give_no_worker_fail_the_run(pool, conversion, changes, cause):
    error = pool.run(*DCDASK, "convert", *arguments(conversion, workers=5, **changes), status=1)
    assert cause in error
    assert str(conversion.folder / "jobs") in error
