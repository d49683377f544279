"""Each layout of source: converting against only reading the same columns; then loading."""

import functools
import sys
import warnings
from pathlib import Path
from typing import Any

import awkward as ak
import uproot
from harness import disposable, fresh, jetclass_store, race, rows_of, show
from layouts import layouts

import dcdask


def only_read(files: list[Path], names: list[str]) -> None:
    """Just the columns that the conversion reads, with uproot's or Awkward's default settings."""
    ours, uproot.compression._decompress_ZLIB.library = uproot.compression._decompress_ZLIB.library, "zlib"
    for path in files:
        if path.suffix == ".parquet":
            assert sorted(ak.from_parquet(path, columns=names).fields) == names
            continue
        with uproot.open(path) as file:
            tree = next(file[name] for name, kind in file.classnames().items() if kind in ("TTree", "ROOT::RNTuple"))
            assert sorted(tree.arrays(filter_name=names).fields) == names
    uproot.compression._decompress_ZLIB.library = ours


def sweep(name: str, pipeline: Any, files: list[Path]) -> None:
    def convert() -> None:
        dcdask.convert(pipeline, files, disposable(), workers=0)

    dc = dcdask.convert(pipeline, files, fresh(), workers=0)
    loader = dc.batches(512, shuffle=True)
    read = functools.partial(only_read, files, dc.view.files[0].survey["used"])
    timed = race({"convert": convert, "read": read, "load": functools.partial(rows_of, loader)})
    show(f"{name}: convert, against only reading", timed["convert"].cpu / timed["read"].cpu, "times", most=2)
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
