"""How far a run has come. Its lease carries this, so that `dcdask status` can show it anywhere."""

import contextlib
import sys
import threading
import time
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from dcdask import markup

_REFRESH_SECONDS = 0.5


@dataclass
class Progress:
    phase: str = "starting"  # then: converting, merging
    files: int = 0
    files_done: float = 0  # a file counts by the share of its ranges that is done
    files_reused: float = 0  # those of `files_done` that took no work, which includes the failed ones
    parts_written: int = 0
    parts_reused: int = 0
    rows: int = 0
    rows_reused: int = 0
    failed: int = 0
    failures: list[str] = field(default_factory=list)  # the first few
    started: float = field(default_factory=time.time)
    dashboard: str | None = None

    def seconds_left(self) -> float | None:
        worked = self.files_done - self.files_reused
        return (time.time() - self.started) * (self.files - self.files_done) / worked if worked > 1e-9 else None

    def line(self, ended: float | None = None) -> str:
        """`ended` is the time at which the run was last at work, if it no longer is."""
        seconds = max((ended or time.time()) - self.started, 1e-3)
        reused = int(self.files_reused + 1e-6) - self.failed
        words = [f"{int(self.files_done + 1e-6):,}/{self.files:,} files" + f" ({reused:,} reused)" * (reused > 0)]
        words += [f"{self.rows:,} rows", f"{(self.rows - self.rows_reused) / seconds:,.0f} rows/s"]
        words += [f"{self.failed:,} failed"] * bool(self.failed)
        if ended:
            words.append(f"in {_clock(seconds)}")
        elif self.phase == "converting" and (left := self.seconds_left()) is not None:
            words.append(f"{_clock(left)} left")
        return ", ".join(words)

    def html(self, ended: float | None = None) -> list[Any]:
        """The parts of a notebook display. A store's lease may hold any text, so only a web address becomes a link."""
        link = None
        if not ended and self.dashboard and self.dashboard.startswith(("http://", "https://", "/")):
            link = " · " + markup.tag("a", "Dask dashboard", href=self.dashboard, target="_blank", rel="noopener")
        return [
            markup.bar(self.files_done / max(self.files, 1)),
            markup.tag("div", self.line(ended), link),
            *(markup.tag("div", failure, class_="bad") for failure in self.failures),
        ]


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02d}:{rest:02d}" if minutes >= 60 else f"{minutes}:{rest:02d}"


def in_notebook() -> bool:
    return "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel")


class CellOutput:
    """One output of the running notebook cell, which each call of `show` replaces."""

    def __init__(self) -> None:
        self._id, self._shown = uuid.uuid4().hex, ""

    def show(self, html: str, text: str) -> None:
        from IPython.display import display

        if html != self._shown:
            display({"text/html": html, "text/plain": text}, raw=True, display_id=self._id, update=bool(self._shown))
            self._shown = html


def shown(progress: Progress) -> contextlib.AbstractContextManager[Any]:
    """Keep the progress in view: in a notebook's cell, or on standard error if that is a terminal."""
    return _in_cell(progress) if in_notebook() else _on_terminal(progress)


@contextlib.contextmanager
def _in_cell(progress: Progress) -> Iterator[None]:
    output, done = CellOutput(), threading.Event()

    def show(title: str, note: str = "", ended: float | None = None) -> None:
        output.show(markup.card(title, note, *progress.html(ended)), f"{title}: {progress.line(ended)}")

    def keep_showing() -> None:
        while not done.wait(_REFRESH_SECONDS):
            show(progress.phase.capitalize())

    show(progress.phase.capitalize())
    refresher = threading.Thread(target=keep_showing, name="dcdask-progress", daemon=True)
    refresher.start()
    ending = "Converted", ""
    try:
        yield
    except BaseException as error:
        ending = "Interrupted" if isinstance(error, KeyboardInterrupt) else "Failed", "Running the cell again resumes."
        raise
    finally:
        done.set()
        refresher.join()
        show(*ending, time.time())


def _on_terminal(progress: Progress) -> contextlib.AbstractContextManager[Any]:
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    def draw() -> Any:
        grid = Table.grid(padding=(0, 1))
        bar = ProgressBar(max(progress.files, 1), progress.files_done, width=24)
        grid.add_row(progress.phase, bar, Text(progress.line()))
        return grid

    console = Console(stderr=True)
    if not console.is_terminal:
        return contextlib.nullcontext()
    return Live(get_renderable=draw, console=console, transient=True, redirect_stdout=False)
