"""How far a run has come. Its lease carries this, so that `dcdask status` can show it anywhere."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Progress:
    phase: str = "starting"  # then: converting, merging
    files: int = 0
    files_done: float = 0  # a file counts by the share of its ranges that is done
    files_reused: float = 0
    parts_written: int = 0
    parts_reused: int = 0
    rows: int = 0
    failed: int = 0
    failures: list[str] = field(default_factory=list)  # the first few
    started: float = field(default_factory=time.time)
    dashboard: str | None = None

    def seconds_left(self) -> float | None:
        worked = self.files_done - self.files_reused
        return (time.time() - self.started) * (self.files - self.files_done) / worked if worked > 1e-9 else None

    def line(self) -> str:
        words = [f"{int(self.files_done + 1e-6):,}/{self.files:,} files", f"{self.rows:,} rows"]
        words.append(f"{self.rows / max(time.time() - self.started, 1e-3):,.0f} rows/s")
        words += [f"{self.failed:,} failed"] * bool(self.failed)
        if self.phase == "converting" and (left := self.seconds_left()) is not None:
            words.append(f"{int(left) // 60}:{int(left) % 60:02d} left")
        return ", ".join(words)


@contextlib.contextmanager
def shown(progress: Progress) -> Iterator[None]:
    """A bar on standard error, if that is a terminal."""
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    def draw() -> Any:
        grid = Table.grid(padding=(0, 1))
        grid.add_row(
            progress.phase, ProgressBar(max(progress.files, 1), progress.files_done, width=24), Text(progress.line())
        )
        return grid

    console = Console(stderr=True)
    with (
        Live(get_renderable=draw, console=console, transient=True, redirect_stdout=False)
        if console.is_terminal
        else contextlib.nullcontext()
    ):
        yield
