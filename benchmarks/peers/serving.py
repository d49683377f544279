"""A contestant runs in a process of its own, and does each job when told to. Only the job itself is timed."""

import json
import os
import sys
import time
from pathlib import Path

import numpy as np

OUT, FILES = Path(sys.argv[1]), sys.argv[2:]
BATCH, LENGTH = 512, 128
CLASSES = ["QCD", "Hbb", "Hcc", "Hgg", "H4q", "Hqql", "Zqq", "Wqq", "Tbqq", "Tbl"]


def serve(sample, clock=time.process_time, children=tuple, **jobs):
    """Each job returns its rows. `sample` gives the first batch in stored order: (rows, 21 columns, elements)."""
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    jobs["sample"] = lambda: np.save(OUT / "sample.npy", sample())
    for line in sys.stdin:
        family = [Path("/proc", str(number)) for number in (os.getpid(), *children())]
        for process in family:
            (process / "clear_refs").write_text("5")  # forget the peak of memory so far
        cpu, wall = clock(), time.perf_counter()
        rows = jobs[line.strip()]()
        cpu, wall = clock() - cpu, time.perf_counter() - wall
        lines = (line for each in family if each.exists() for line in (each / "status").read_text().splitlines())
        peak = sum(int(line.split()[1]) for line in lines if line.startswith("VmHWM"))
        print(json.dumps({"rows": rows, "cpu": cpu, "wall": wall, "peak": peak * 1024}), file=answers)
