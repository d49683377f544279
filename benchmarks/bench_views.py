"""Joins at one and at ten times the size, and what views cost to make and to load."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from harness import CACHE, disposable, jetclass_store, race, rows_of, show

import dcdask

ROWS = 100_000
PIPELINE = {"inputs": {"data": {"columns": "data", "normalize": "none"}}, "metadata": "seq_tag"}
# In a process of its own, so that its peak memory is the join's. A first, tiny join loads what is needed.
JOIN = """
import json, sys, time
import dcdask
a, b = map(dcdask.open, sys.argv[1:])
few = a.view.only(slice(1))
a._of(few).join(a._of(few), "seq_tag", keys={"data": "other"})
start = time.process_time()
joined = a.join(b, "seq_tag", keys={"data": "other"})
seconds = time.process_time() - start
peak = next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM"))
print(json.dumps([seconds, int(peak) * 1024 / 1e6]))
"""


def sequence_store(rows: int, shuffled: bool) -> Path:
    """Tagged sequences of 400 bytes on average."""
    source = CACHE / f"tagged-{rows}-{int(shuffled)}.parquet"
    if not source.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng(shuffled)
        offsets = np.concatenate([[0], np.cumsum(rng.integers(50, 150, rows))])
        data = pa.LargeListArray.from_arrays(offsets, rng.integers(0, 4096, offsets[-1], np.int16).astype("f4"))
        tags = [f"corpus/recording-{number}" for number in (rng.permutation(rows) if shuffled else range(rows))]
        pq.write_table(pa.table({"seq_tag": tags, "data": data}), source, row_group_size=20_000)
    dcdask.convert(PIPELINE, source, store := source.with_suffix(".zarr"), workers=0, progress=False)
    return store


def join_growth() -> None:
    calls = {
        rows: [sys.executable, "-c", JOIN, sequence_store(rows, False), sequence_store(rows, True)]
        for rows in (ROWS, 10 * ROWS)
    }
    rounds = [[json.loads(subprocess.check_output(call)) for call in calls.values()] for _ in range(5)]
    measured = np.median(rounds, axis=0)
    for rows, (seconds, megabytes) in zip(calls, measured, strict=True):
        show(f"join of {rows:,} sequences with the same tags in random order", rows / seconds, "rows/CPU-s")
        show("    peak memory", megabytes, "MB")
    time, memory = np.divide(measured[1], measured[0])
    show("join at ten times the rows: CPU time", time, "times", most=10)
    show("join at ten times the rows: peak memory", memory, "times", most=10)


def making_views() -> None:
    """Against a pass that only decodes every column."""
    dc = jetclass_store()["train"]
    halves = {name: dc.filter(f"source_entry % 2 == {rest}") for rest, name in enumerate(("even", "odd"))}
    makers = {
        "decoding": lambda: sum(dc.view.scan(len, dc.view.fields)),
        "filter": lambda: dc.filter("source_entry % 2 == 0"),
        "sample": lambda: dc.sample(0.5),
        "segments": lambda: dc.segments(32),
        "a + b, which looks for shared rows": lambda: halves["even"] + halves["odd"],
        "mix by size": lambda: dcdask.mix(halves),
        "mix by shares": lambda: dcdask.mix(halves, {"even": 1, "odd": 3}),
        "metadata": dc.metadata,
        "recompute_stats": dc.recompute_stats,
        "random_split, with statistics": lambda: dc.random_split(0.8),
        "five folds, with statistics": lambda: dc.folds(5),
        "save": lambda: len(dc.save(disposable())),
    }
    times = race(makers, rounds=1)
    show("jetclass: decoding every column", len(dc) / (decoding := times.pop("decoding").cpu), "rows/CPU-s")
    for name, timing in times.items():
        show(f"    {name}", timing.cpu / decoding, "times that")


def views_of_jets() -> None:
    dc = jetclass_store()["train"]
    scores = dc.metadata()[["source_file", "source_entry"]].assign(score=1.0).sample(frac=1, random_state=0)
    makers = {
        "filter": lambda: dc.filter("label >= 0"),
        "join with a DataFrame": lambda: dc.join(scores, on=["source_file", "source_entry"]),
        "mix": lambda: dcdask.mix({"low": dc.filter("label < 5"), "high": dc.filter("label >= 5")}),
        "segments of 128": lambda: dc.segments(128),
    }
    views = {"plain": dc}
    for name, timing in race(makers, rounds=1, warm_up=False).items():
        show(f"{name}: making the view", len(dc) / timing.cpu, "rows/CPU-s")
        views[name] = timing.result
    epochs = race({name: lambda view=view: rows_of(view.batches(512, shuffle=True)) for name, view in views.items()}, 1)
    for name in makers:
        show(f"{name}: an epoch's CPU for each row, over the plain view's", epochs["plain"].rate / epochs[name].rate)


if __name__ == "__main__":
    for part in join_growth, making_views, views_of_jets:
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
