"""Each layout of source: converting against only reading the same columns; then loading."""

import functools
import multiprocessing
import statistics
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import awkward as ak
import uproot
from harness import disposable, fresh, jetclass_store, race, rows_of, show
from layouts import layouts

import dcdask


def only_read(files: list[Path], names: list[str]) -> float:
    """The CPU-seconds for just the columns that the conversion reads."""
    started = time.process_time()
    for path in files:
        if path.suffix == ".parquet":
            assert sorted(ak.from_parquet(path, columns=names).fields) == names
            continue
        with uproot.open(path) as file:
            tree = next(file[name] for name, kind in file.classnames().items() if kind in ("TTree", "ROOT::RNTuple"))
            assert sorted(tree.arrays(filter_name=names).fields) == names
    return time.process_time() - started


def sweep(name: str, pipeline: Any, files: list[Path]) -> None:
    """The reader has a process of its own, since converting changes settings of uproot and of the allocator."""
    dc = dcdask.convert(pipeline, files, fresh(), workers=0)
    loader, used, reads = dc.batches(512, shuffle=True), dc.view.files[0].survey["used"], []
    with multiprocessing.get_context("spawn").Pool(1) as reader:
        timed = race(
            {
                "convert": lambda: dcdask.convert(pipeline, files, disposable(), workers=0),
                "read": lambda: reads.append(reader.apply(only_read, (files, used))),
                "load": functools.partial(rows_of, loader),
            }
        )
    ratio = timed["convert"].cpu / statistics.median(reads[1:])  # the first round warms up
    show(f"{name}: convert, against only reading", ratio, "times", most=2)
    show(f"{name}: convert", len(dc) / timed["convert"].cpu, "rows/CPU-s")
    show(f"{name}: load", timed["load"].rate, "rows/CPU-s")


def batch_sizes() -> None:
    loaders = {str(size): jetclass_store().batches(size, shuffle=True) for size in (32, 128, 512, 2048, 8192)}
    for size, timing in race({size: functools.partial(rows_of, loader) for size, loader in loaders.items()}).items():
        show(f"jetclass: load in batches of {size}", timing.rate, "rows/CPU-s")


if __name__ == "__main__":
    warnings.simplefilter("ignore", dcdask.DcdaskWarning)
    for name, (pipeline, files) in layouts().items():
        if name in sys.argv[1:] or not sys.argv[1:]:
            sweep(name, pipeline, files)
    if "batches" in sys.argv[1:] or not sys.argv[1:]:
        batch_sizes()
