"""Checking and mending a store, and how the commands that look after one grow with its number of files."""

import hashlib
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import harness
import numpy as np
import pyarrow
import pyarrow.parquet

import dcdask


def large_store() -> None:
    store = Path(shutil.copytree(harness.jetclass_store().store, harness.fresh()))
    files = [path for path in store.rglob("*") if path.is_file()]
    largest = max(files, key=lambda path: path.stat().st_size)

    def repair() -> None:
        largest.unlink()
        assert dcdask.validate(store, repair=True)

    times = harness.race(
        {
            "validate": lambda: dcdask.validate(store).nbytes,
            "sha256": lambda: [hashlib.sha256(path.read_bytes()) for path in files],
            "repair": repair,
            "sources": lambda: dcdask.validate(store, sources=True),
            "convert": lambda: dcdask.convert("jetclass", harness.workload(), harness.fresh(), workers=0),
        },
        rounds=1,
        warm_up=False,
    )
    harness.show("validate", times["validate"].rate / 1e6, "MB/CPU-s")
    harness.show("validate, against SHA-256 of the same files", times["validate"].cpu / times["sha256"].cpu, "x time")
    for name, what in ("validate", "validate"), ("repair", "--repair of one part"), ("sources", "--sources"):
        harness.show(f"{what}, against converting again", times[name].cpu / times["convert"].cpu, "x time")


def many_files(count: int) -> tuple[Path, dict[str, Callable[[], object]]]:
    (folder := harness.fresh("files")).mkdir()
    for number in range(count):
        pyarrow.parquet.write_table(pyarrow.table({"x": np.arange(20.0) + number}), folder / f"{number}.parquet")
    store, numbers = harness.fresh(), iter(range(count))
    dcdask.convert({"inputs": {"x": ["x"]}}, folder, store, workers=0, progress=False)
    return store, {
        "remove": lambda: dcdask.remove(store, folder / f"{next(numbers)}.parquet"),
        "validate": lambda: dcdask.validate(store),
        "log": lambda: dcdask.log(store),
        "diff": lambda: dcdask.diff(store),
        "gc": lambda: dcdask.gc(store, keep=2, delete=True),
    }


def growth() -> Path:
    (store, few), (_, many) = many_files(100), many_files(1000)
    pairs = {f"{name} {size}": own[name] for name in many for size, own in (("few", few), ("many", many))}
    times = harness.race(pairs, rounds=7)
    for name in many:
        harness.show(f"{name}, 1,000 files", cpu := times[f"{name} many"].cpu, "CPU-s")
        harness.show(f"{name}, 1,000 files against 100", cpu / times[f"{name} few"].cpu, "x time", most=11)
    return store


def main() -> None:
    store = growth()
    calls = {name: [sys.executable, "-m", "dcdask", name, store] for name in ("log", "diff", "gc", "validate")}
    runs = {
        name: lambda call=call: subprocess.run(call, check=True, capture_output=True) for name, call in calls.items()
    }
    for name, timing in harness.race(runs, rounds=1, warm_up=False).items():
        harness.show(f"`dcdask {name}` from its start, 100 files", timing.cpu, "CPU-s")
    large_store()


if __name__ == "__main__":
    main()
