"""Limits of size, nesting and patience. docs/limits.md lists them for users."""

import contextlib
import os

from dcdask.errors import UsageError

PIPELINE_BYTES = 4_000_000
PIPELINE_NODES = 200_000  # after YAML aliases are expanded
PIPELINE_DEPTH = 20
EXPRESSION_CHARACTERS = 20_000
EXPRESSION_DEPTH = 200  # through every `define` that the expression uses
LIST_LENGTH = 10_000_000
CLASSES = 30_000
WEIGHT_BINS = 1_000_000
GRID_PIXELS = 1_048_576


def retry_seconds() -> float:
    """How long a read that keeps failing with a transient error is tried again."""
    return _seconds("DCDASK_RETRY_SECONDS", "60")


def worker_wait_seconds() -> float:
    """How long work waits on a cluster in which no worker is able to run it."""
    return _seconds("DCDASK_WORKER_WAIT_SECONDS", "120")


def _seconds(variable: str, default: str) -> float:
    text = os.environ.get(variable) or default
    with contextlib.suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise UsageError(f"{variable} is {text!r}. Give a number of seconds, such as {default}.")
