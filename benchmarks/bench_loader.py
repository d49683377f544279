"""What views, resampling, resuming, size, `memory` and a cluster cost the loader, on the `jetclass` workload."""

import itertools
import subprocess
import sys
from dataclasses import replace
from typing import Any

import numpy as np
from harness import CACHE, jetclass_store, peak_megabytes, race, rows_of, show, workload

import dcdask

WEIGHTS = {"method": "flat", "bins": {"jet_pt": [500, 600, 700, 800, 900, 1000]}}
CONSTANT_MB = 100  # as docs/loading.md states it
EPOCH = """
import sys, dcdask
dc = dcdask.open(sys.argv[1])
dc.head(1)
options = eval(sys.argv[2])
for _ in range(2 * bool(options)):
    for batch in dc.batches(512, shuffle=True, **options):
        pass
"""
CLUSTER = """
import sys, distributed
local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as own:
    print(own.scheduler_address, flush=True)
    sys.stdin.read()
"""


def epoch(dc: Any, **options: Any) -> Any:
    loader = dc.batches(512, shuffle=True, **options)
    return lambda: rows_of(loader)


def views(dc: Any) -> None:
    pipeline = dc.pipeline.to_dict() | {"weights": WEIGHTS}
    weighted = dcdask.convert(pipeline, workload(), CACHE / "jetclass-weighted.zarr", workers=0, progress=False)
    times = race(
        {
            "plain": epoch(dc),
            "filtered": epoch(dc.filter("abs(jet_eta) < 1.6")),
            "resampled": epoch(weighted, resample=True),
        }
    )
    show("plain epoch", times["plain"].rate, "jets/CPU-s")
    for name in "filtered", "resampled":  # each reads every row
        what = f"{name} epoch ({times[name].result / len(dc):.0%} kept): CPU per row read, over plain"
        show(what, times[name].cpu / times["plain"].cpu, "times", most=1.5)


def first_batch(dc: Any, state: Any = None, **options: Any) -> None:
    """Without threads, so that nothing is read ahead while the next contestant is timed."""
    loader = dc.batches(512, shuffle=True, threads=0, **options)
    if state:
        loader.load_state_dict(state)
    len(loader), next(iter(loader)), loader.state_dict()


def resuming(dc: Any) -> None:
    loader = dc.batches(512, shuffle=True, memory="200MB")
    rows_of(itertools.islice(loader, int(0.9 * len(loader))))
    state = loader.state_dict()
    starts = {"start": None, "resume": state}
    times = race({name: lambda own=own: first_batch(dc, own, memory="200MB") for name, own in starts.items()}, 9)
    ratio = times["resume"].cpu / times["start"].cpu
    show("first batch of a resume at 90%, over that of the epoch", ratio, "times", most=1.2)


def planning(dc: Any) -> None:
    """The workload's blocks, listed 2,000 times over. The second table pretends that 20 samples hold all classes."""
    blocks = dc.view.blocks[np.tile(np.arange(len(dc.view.blocks)), 2000)]
    rng = np.random.default_rng(0)
    of_sample = rng.dirichlet(np.ones(blocks.shares.shape[1]), 20)
    shares = rng.multinomial(600, of_sample[np.arange(len(blocks)) // 100 % 20]) / 600
    mixed = replace(blocks, shares=shares.astype(np.float16), dominant=shares.argmax(axis=1).astype(np.int16) - 1)
    tables = {"small": dc.view.blocks, "one class a file": blocks, "differing shares": mixed}
    starts = {name: lambda own=own: first_batch(dc._of(replace(dc.view, blocks=own))) for name, own in tables.items()}
    times = race(starts, 3, False)
    show("len, first batch and state of the workload itself", small := times.pop("small").cpu, "CPU-s")
    for name, timing in times.items():
        show(f"more than that for {blocks.rows.sum():,} rows, {name}", timing.cpu - small, "CPU-s", most=2)


def memory(dc: Any) -> None:
    idle = peak_megabytes(EPOCH, dc.store, {})
    show("peak memory of a process that has made one batch", idle, "MB")
    for megabytes, more in (100, {}), (400, {}), (1000, {}), (400, {"buckets": True}):
        peak = peak_megabytes(EPOCH, dc.store, {"memory": f"{megabytes}MB", **more})
        show(f"more than that, with memory={megabytes}MB {more or ''}", peak - idle, "MB", most=megabytes + CONSTANT_MB)


def cluster(dc: Any) -> None:
    """The scheduler and the workers run in other processes, whose CPU time is not counted."""
    from distributed import Client

    with subprocess.Popen([sys.executable, "-c", CLUSTER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        address = process.stdout.readline().decode().strip()
        with Client(address) as client:
            ways = {"reading by itself": None, "with client=": client}
            times = race({name: epoch(dcdask.open(dc.store, client=own)) for name, own in ways.items()}, 2)
    for name, timing in times.items():
        show(f"trainer's CPU per jet, {name}", 1e6 / timing.rate, "us")


if __name__ == "__main__":
    for part in views, resuming, planning, memory, cluster:
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part(jetclass_store())
