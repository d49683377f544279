"""New environments, for tests of the package as users get it."""

import subprocess
import sys
import tomllib
from pathlib import Path

from helpers import CHECKOUT

UV = str(Path(sys.executable).with_name("uv"))
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]


def output(*call, **keywords):
    done = subprocess.run(list(map(str, call)), capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stderr
    return done.stdout


def installed(folder, requirement):
    """The `bin` of a new environment, which replaces the folder's last."""
    output(UV, "venv", "--clear", "--python", sys.executable, folder / "env")
    output(UV, "pip", "install", "--python", folder / "env", requirement, cwd=folder)
    return folder / "env" / "bin"
