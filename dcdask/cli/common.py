"""What several commands share."""

import contextlib
import json
import runpy
import shlex
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from dcdask.errors import DcdaskError, UsageError, printable

Output = Annotated[str, Parameter(name=["--output", "-o"])]
Json = Annotated[bool, Parameter(name="--json", help="Print one JSON object on standard output.")]
Functions = Annotated[tuple[Path, ...], Parameter(help="A Python file that registers functions with dcdask.register.")]


def show(text: object) -> None:
    print(printable(text))


def command_line() -> str:
    return shlex.join(["dcdask", *sys.argv[1:]])


def print_json(data: Any) -> None:
    print(json.dumps(data, allow_nan=False))


@contextlib.contextmanager
def failures_as_json(wanted: bool, **keys: Any) -> Iterator[None]:
    """With --json, a failure also gives its one object."""
    try:
        yield
    except DcdaskError as error:
        if wanted:
            print_json({**keys, "error": str(error), "exit_status": error.exit_status})
        raise


def run_functions(paths: Sequence[Path]) -> None:
    for path in paths:
        try:
            runpy.run_path(str(path))
        except DcdaskError:
            raise
        except Exception as error:
            raise UsageError(f"--functions {path} failed: {type(error).__name__}: {error}. Correct the file.") from None
