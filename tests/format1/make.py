"""How the files beside this one were made: `python tests/format1/make.py FOLDER`, with made-up jets.

They stand for what users have on disk, so they are never made again. A new format gets a folder of its own.
"""

import json
import sys
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow
import pyarrow.parquet

import dcdask

PIPELINE = {
    "select": "pt > 22",
    "inputs": {
        "jet": {"columns": ["pt", {"name": "eta", "normalize": "robust"}]},
        "part": {"columns": ["part_pt"], "where": "part_pt > 1", "sort_by": "-part_pt", "length": 3},
    },
    "labels": {"column": "flavour"},
    "targets": {"mass": "mass"},
    "metadata": ["id", "flavour", "tags"],
    "weights": {"method": "flat", "bins": {"pt": [0, 50, float("inf")]}, "value": "scale"},
    "splits": {"by": "id", "fractions": {"train": 0.8, "val": 0.2}},
}
LOADERS = {
    "shuffled": {"batch_size": 8, "shuffle": True, "seed": 5, "metadata": ["id"]},
    "resampled": {"batch_size": 4, "shuffle": True, "resample": True, "rank": 1, "world_size": 2, "metadata": ["id"]},
}


def jets(first, count, flavours):
    rng = np.random.default_rng(first)
    return [
        {
            "id": number,
            "pt": round(20 + rng.exponential(40), 2),
            "eta": round(rng.uniform(-2, 2), 2) if number % 17 else None,
            "mass": round(rng.exponential(10), 2),
            "scale": round(rng.uniform(0.5, 2), 2),
            "flavour": str(rng.choice(flavours)),
            "tags": ["loose", "tight", "größer"][: number % 4],
            "part_pt": rng.exponential(5, rng.integers(0, 6)).round(2).tolist(),
        }
        for number in range(first, first + count)
    ]


def make(folder):
    """Version 1 is tagged, version 2 is gone, and version 3 has two files of several blocks."""
    folder, store, sources = Path(folder), Path(folder) / "store", [jets(0, 50, ["u", "c"]), jets(50, 40, ["b", "u"])]
    with tempfile.TemporaryDirectory(prefix="jets-") as inputs, mock.patch("dcdask.view.writing.BLOCK_BYTES", 4000):
        files = [Path(inputs) / f"{number}.parquet" for number in range(2)]
        for path, rows in zip(files, sources, strict=True):
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
        dcdask.tag(dcdask.convert(PIPELINE, files[0], store, workers=0).store, "first")
        dcdask.convert(PIPELINE, files, store, workers=0, set=["inputs.part.length=2"])
        train = dcdask.convert(PIPELINE, files, store, workers=0)["train"]
    dcdask.gc(store, keep=1, delete=True)
    states, remaining = {}, {}
    for name, options in LOADERS.items():
        loader = train.batches(**options)
        loader.set_epoch(1)
        for step, batch in enumerate(loader):
            if step == 1:
                states[name] = loader.state_dict()
            remaining.setdefault(name, []).extend([{key: batch[key].tolist() for key in batch}] * (step > 1))
    for name, content in {"source": [*sources[0], *sources[1]], "states": states, "remaining": remaining}.items():
        (folder / f"{name}.json").write_text(json.dumps(content, allow_nan=False) + "\n")


if __name__ == "__main__":
    make(sys.argv[1])
