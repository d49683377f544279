"""What a report costs beside an epoch of loading, and how large its page gets."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from harness import fresh, jetclass_store, peak_megabytes, race, rows_of, show

import dcdask
from dcdask.view.blocks import Blocks

COLUMNS, FILES, FILES_READ = 200, 10_000, 1_000
REPORT = (
    "import sys, dcdask; dc = dcdask.open(sys.argv[1]); dc._of(dc.view.only(slice(0, None, int(sys.argv[2])))).report()"
)


def wide_store() -> Any:
    """Ten classes, and columns whose curves are all different."""
    rng, path = np.random.default_rng(0), fresh("wide.parquet")
    kinds = rng.integers(0, 10, 5000)
    columns = {f"feature_{number}": rng.normal(kinds / 10).astype("f4") for number in range(COLUMNS)}
    pd.DataFrame(columns | {"kind": kinds}).to_parquet(path)
    pipeline = {"inputs": {"x": list(columns)}, "labels": {"column": "kind"}}
    return dcdask.convert(pipeline, path, fresh(), workers=0, progress=False)


def with_many_files(dc: Any) -> Any:
    """FILES copies of its one file, of which FILES_READ have rows: converting them all would take minutes."""
    view, (file,), (slab,) = dc.view, dc.view.files, dc.view.slabs
    names = [f"/eos/experiment/group/campaign/sample_{n // 100}/ntuples/part_{n:05d}.root" for n in range(FILES)]
    blocks = Blocks.concatenate([replace(view.blocks, slab=view.blocks.slab + n) for n in range(FILES_READ)])
    files, slabs = ([replace(one, path=name, identity=name) for name in names] for one in (file, slab))
    return dc._of(replace(view, files=files, slabs=slabs, blocks=blocks))


def main() -> None:
    dc = jetclass_store()
    few = dc._of(dc.view.only(np.linspace(0, len(dc.view.blocks) - 1, 10).astype(int)))  # a block of each class
    times = race(
        {
            "epoch": lambda: rows_of(dc.batches(512, shuffle=True)),
            "report": dc.report,
            "drawing": few.report,
            "plot": lambda: dc.plot("part_deltaR"),
        }
    )
    epoch, report, drawing = (times[name].cpu for name in ("epoch", "report", "drawing"))
    show("jetclass: a report beyond its drawing, in epochs of loading", (report - drawing) / epoch, "x", most=3)
    show("jetclass: the whole report, in epochs of loading", report / epoch, "x")
    show("jetclass: the fixed cost, for each plot", 1e3 * drawing / times["report"].result.html.count("<svg"), "CPU-ms")
    show("jetclass: dc.plot of one list, in epochs of loading", times["plot"].cpu / epoch, "x")
    small, large = (peak_megabytes(REPORT, dc.store, step) for step in (10, 1))
    show("jetclass: peak memory of a report, at ten times the rows", large / small, "x")
    many = with_many_files(wide_store())
    page = many.report().html.encode()
    show(f"the page of {COLUMNS} columns, 10 classes and {FILES:,} files", len(page) / 1e6, "MB", most=10)


if __name__ == "__main__":
    main()
