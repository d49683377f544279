"""What the benchmarks share: inputs, clocks, and lines of results. Only ratios within one run mean anything."""

import functools
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("DCDASK_BENCH_DIR", HERE.parent / ".bench"))  # generated inputs are kept here
_disposable: list[Path] = []


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    CACHE.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(prefix="scratch-", dir=CACHE)


def fresh(name: str = "store.zarr") -> Path:
    """A path that does not exist yet, and is deleted when the benchmark ends."""
    return Path(tempfile.mkdtemp(dir=_scratch().name)) / name


def disposable() -> Path:
    """As `fresh`, but `race` deletes it between timings, so that each finds the same page cache."""
    _disposable.append(path := fresh())
    return path


def workload(name: str = "jetclass", files: int = 10, entries: int = 50_000) -> list[Path]:
    """The ROOT files of `make_jets.py`, made on first use."""
    folder = CACHE / f"{name}-{files}x{entries}"
    if not (folder / "files.txt").exists():
        sizes = ["--files", str(files), "--entries", str(entries)]
        subprocess.run([sys.executable, HERE / "make_jets.py", name, folder, *sizes], check=True)
    return sorted(folder.glob("*.root"))


def jetclass_store() -> Any:
    """The collection of the whole `jetclass` workload."""
    import dcdask

    return dcdask.convert("jetclass", workload(), CACHE / "jetclass.zarr", workers=0, progress=False)


def cpu_seconds() -> float:
    """Of this process, and of its children that have ended."""
    ended = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + ended.ru_utime + ended.ru_stime


@dataclass(frozen=True)
class Timing:
    """Medians over the rounds. `result` is what the last call returned, such as its rows."""

    cpu: float
    wall: float
    spread: float  # of the CPU time: (largest - smallest) / median
    result: Any

    @property
    def rate(self) -> float:
        return self.result / self.cpu


def race(contestants: dict[str, Callable[[], Any]], rounds: int = 3, warm_up: bool = True) -> dict[str, Timing]:
    """Time each function, in turn, so that a noisy spell hits them all."""
    seen: dict[str, list[tuple[float, float, Any]]] = {name: [] for name in contestants}
    for _ in range(rounds + warm_up):
        for name, function in contestants.items():
            cpu, wall = cpu_seconds(), time.perf_counter()
            result = function()
            seen[name].append((cpu_seconds() - cpu, time.perf_counter() - wall, result))
            while _disposable:
                shutil.rmtree(_disposable.pop())
    timings = {}
    for name, runs in seen.items():
        cpus, walls, results = zip(*runs[warm_up:], strict=True)
        cpu = statistics.median(cpus)
        timings[name] = Timing(cpu, statistics.median(walls), (max(cpus) - min(cpus)) / cpu, results[-1])
    return timings


def rows_of(batches: Iterable[Any]) -> int:
    """Take every batch, and count the rows of its first key."""
    return sum(len(next(iter(batch.values()))) for batch in batches)


def peak_megabytes(code: str, *arguments: object) -> float:
    """The peak resident memory of a new Python process that runs `code`."""
    peak = "\nprint(next(line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')))"
    call = [sys.executable, "-c", code + peak, *map(str, arguments)]
    return int(subprocess.run(call, check=True, stdout=subprocess.PIPE).stdout.split()[-1]) * 1024 / 1e6


def show(what: str, value: float, unit: str = "", *, least: float | None = None, most: float | None = None) -> None:
    """Print one figure, and whether it meets its target."""
    verdict = ""
    if least is not None or most is not None:
        met = (least is None or value >= least) and (most is None or value <= most)
        verdict = f"target {f'>= {least:g}' if least is not None else f'<= {most:g}'}: {'met' if met else 'MISSED'}"
    number = f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
    print(f"{what:<72} {number:>10} {unit:<12} {verdict}".rstrip(), flush=True)
