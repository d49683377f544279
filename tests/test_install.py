"""The package as users get it."""

import re
import subprocess
import sys

import pytest
from helpers import CHECKOUT, command
from installing import EXTRAS, UV, installed, output

import dcdask


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_demo_runs_outside_the_checkout(tmp_path, origin):
    if origin == "wheel":
        output(UV, "build", "--out-dir", tmp_path, CHECKOUT)
    requirement = next(tmp_path.glob("*.whl")) if origin == "wheel" else f"dcdask @ git+{CHECKOUT.as_uri()}"
    programs = installed(tmp_path, requirement)
    assert "epoch 3" in output(programs / "dcdask", "demo", cwd=tmp_path)
    report = [programs / "dcdask", "report", "dcdask-demo/jets.zarr", "-o", "a.html"]
    assert "pip install '.[plot]'" in subprocess.run(report, cwd=tmp_path, capture_output=True, text=True).stderr


def test_the_demo_learns_and_its_suggestions_work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    done = command("demo", "--workers", 0)
    assert int(re.search(r"epoch 3.* (\d+)%", done.out)[1]) > 70
    suggestions = re.findall(r"^  dcdask (?!report)(.*)", done.out, re.MULTILINE)
    assert [command(*line.split(), *["--workers=0"] * line.startswith("convert")).status for line in suggestions] == [
        0,
        0,
    ]


def test_importing_dcdask_and_asking_for_help_load_no_large_library():
    code = "import sys, dcdask.cli; dcdask.cli.status_of(['--help']); print(*sys.modules)"
    assert not {"numpy", "pandas", "dask", "torch", "keras", "jax"} & set(output(sys.executable, "-c", code).split())


def test_every_public_name_exists():
    assert [name for name in dcdask.__all__ if not hasattr(dcdask, name)] == []


def test_every_command_has_help():
    from dcdask.cli import _COMMANDS

    for name in (name for group in _COMMANDS.values() for name in group):
        done = command(name, "--help")
        assert (done.status, f"dcdask {name}" in done.out) == (0, True), name


def test_each_extra_that_a_message_names_exists():
    source = "".join(file.read_text() for file in CHECKOUT.glob("dcdask/**/*.py"))
    assert set(re.findall(r'require\([^()]*, "(\w+)"\)', source)) <= EXTRAS.keys()
