"""A live view of conversions that run elsewhere, from what they leave in their store."""

import contextlib
import dataclasses
import time
from collections.abc import Callable
from typing import Any

from dcdask.conversion.progress import CellOutput, Progress, in_notebook
from dcdask.errors import StoreError
from dcdask.markup import card, tag

Status = dict[str, Any]
_TITLES = {"running": "Converting", "done": "Done", "failed": "Failed", "stalled": "Stalled", "empty": "Not started"}


def watch(status: Callable[[], Status], every: float, wait: float) -> Status:
    """Show `status()` until no run is at work. An interrupt ends only the watching."""
    output, deadline = CellOutput() if in_notebook() else None, time.monotonic() + wait
    first, now = None, None
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            is_patient = time.monotonic() < deadline
            with contextlib.suppress(*[StoreError] * is_patient):  # the run may not have made its store yet
                now = status()
            first = first or now or {"version": None}  # a short run may begin and end between two looks
            if now:
                _show(now, output)
                if now["state"] == "running":
                    deadline = 0
                elif not is_patient or now["version"] != first["version"]:
                    break
            time.sleep(every)
    return now or status()


def _show(status: Status, output: CellOutput | None) -> None:
    title = _TITLES[status["state"]]
    place = status["store"] + (f", at version {status['version']}" if status["version"] else "")
    parts, lines = [], []
    for run in status["runs"]:
        progress = Progress(**{field.name: run[field.name] for field in dataclasses.fields(Progress)})
        ended = None if run["state"] == "running" else run["renewed"]
        errors = [run["error"]] if run["error"] else []
        parts += [*progress.html(ended), *(tag("div", error, class_="bad") for error in errors)]
        lines += [progress.line(ended), *errors]
    text = "; ".join([f"{title}: {place}", *lines])
    output.show(card(title, place, *parts), text) if output else print(text, flush=True)
