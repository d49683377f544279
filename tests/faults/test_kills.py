import json
import subprocess
import sys

import pytest
from helpers import CHECKOUT

ON_A_CLUSTER = {"driver": 6, "scheduler": 6, "worker": 6}
WHOLE = [
    *((command, {"alone": 40} | ON_A_CLUSTER) for command in ("convert", "append", "repair")),
    ("gc", {"alone": 40}),
]
ENDINGS = {"alone: killed", "driver: killed", "scheduler: clear error", "scheduler: finished", "worker: finished"}


@pytest.mark.parametrize(
    ("command", "kills"), [("append", {"alone": 3}), *(pytest.param(*case, marks=pytest.mark.faults) for case in WHOLE)]
)
def test_after_a_kill_every_version_stands_and_a_rerun_finishes(tmp_path, command, kills, tally):
    orders = [f"{victim}={count}" for victim, count in kills.items()]
    arguments = [sys.executable, "-m", "faults.kills", tmp_path, command, *orders]
    done = subprocess.run(arguments, cwd=CHECKOUT / "tests", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    tally.update(json.loads(done.stdout))
    assert (tally.total(), set(tally) - ENDINGS) == (sum(kills.values()), set())
