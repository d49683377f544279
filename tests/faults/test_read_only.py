import os
import shutil
import subprocess
import sys

import pytest
from helpers import CHECKOUT
from stores import contents

# Root ignores permissions, unless it gives up that right.
OBEYING = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (os.geteuid() == 0)
READ_ONLY_STORE = """
import os, sys
from helpers import command
from stores import everything
store, source = sys.argv[1:]
assert not os.access(store, os.W_OK, effective_ids=True)
assert everything(store)["id"].tolist() == list(range(20, 75))
for arguments in ["validate", "--sources"], ["log"], ["diff"], ["gc", "--keep", 1], ["info"]:
    assert command(*arguments, store).status == 0, arguments
for arguments in (
    ["validate", "--repair", store], ["gc", "--delete", store], ["tag", store, "x"], ["remove", store, source],
    ["convert", "pipeline.json", source, "-o", store, "--prune", "--workers", 0],
):
    done = command(*arguments)
    assert done.status == 1 and "Permission denied" in done.err, done
"""
READ_ONLY_INSTALLATION = """
import os, sys
import dcdask
from stores import WEIGHTED, assert_same_rows
assert not any(os.access(folder, os.W_OK, effective_ids=True) for folder in (dcdask.__path__[0], os.environ["HOME"]))
expected, output, *sources = sys.argv[1:]
assert_same_rows(dcdask.convert(WEIGHTED, sources, output, workers=1).store, expected)
assert dcdask.validate(output, sources=True)
"""


@pytest.fixture
def freeze():
    frozen = []

    def freeze(folder):
        frozen.append(folder)
        subprocess.run(["chmod", "-R", "a-w", folder], check=True)

    yield freeze
    subprocess.run(["chmod", "-R", "u+w", *frozen], check=True)


def run(script, arguments, folder, **environment):
    own = {name: value for name, value in os.environ.items() if not name.startswith(("XDG_", "NUMBA_"))}
    environment = own | {"PYTHONPATH": str(CHECKOUT / "tests")} | environment
    call = [*OBEYING, sys.executable, "-c", script, *arguments]
    done = subprocess.run(call, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.faults
def test_a_read_only_store_is_read_and_checked_and_refuses_changes_clearly(scene_of, tmp_path, freeze, tally):
    scene = scene_of("gc")
    (tmp_path / "pipeline.json").write_text('{"inputs": {"jet": ["pt"]}}')
    freeze(store := shutil.copytree(scene.template, tmp_path / "store"))
    run(READ_ONLY_STORE, [store, scene.files[1]], tmp_path)
    assert contents(store) == contents(scene.template)
    tally["passed"] += 1


@pytest.mark.faults
def test_a_read_only_installation_and_home_give_the_same_batches(scene_of, tmp_path, freeze, tally):
    scene, place = scene_of("append"), tmp_path / "frozen"
    shutil.copytree(CHECKOUT / "dcdask", place / "dcdask", ignore=shutil.ignore_patterns("__pycache__"))
    freeze(place)
    run(READ_ONLY_INSTALLATION, [scene.template, tmp_path / "store", *scene.files[:2]], place, HOME=str(place))
    tally["passed"] += 1
