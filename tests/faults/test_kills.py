import json
import subprocess
import sys

import pytest
from helpers import CHECKOUT

ALONE = [(command, "alone", 40) for command in ("convert", "append", "repair", "gc")]
ON_A_CLUSTER = [
    (command, victim, 8) for command in ("convert", "append", "repair") for victim in ("driver", "scheduler", "worker")
]


@pytest.mark.parametrize(
    ("command", "victim", "kills"),
    [("append", "alone", 3), *(pytest.param(*case, marks=pytest.mark.faults) for case in ALONE + ON_A_CLUSTER)],
)
def test_after_a_kill_every_version_stands_and_a_rerun_finishes(tmp_path, command, victim, kills, tally):
    arguments = [sys.executable, "-m", "faults.kills", tmp_path, command, victim, str(kills)]
    done = subprocess.run(arguments, cwd=CHECKOUT / "tests", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    tally.update(json.loads(done.stdout))
    allowed = {"worker": {"finished"}, "scheduler": {"finished", "clear error"}}.get(victim, {"killed"})
    assert (tally.total(), set(tally) - allowed) == (kills, set())
