"""dcdask with its default settings, except that the conversion runs in this process, where it can be timed."""

import functools
import shutil

import numpy as np
from serving import BATCH, FILES, OUT, serve

import dcdask


def convert():
    shutil.rmtree(OUT / "data", ignore_errors=True)
    return len(dcdask.convert("jetclass", FILES, OUT / "data", workers=0, progress=False))


@functools.cache
def loader():
    return dcdask.open(OUT / "data")["train"].batches(BATCH, shuffle=True)


def sample():
    batch = dcdask.open(OUT / "data").head(BATCH)
    return np.concatenate([batch["features"], batch["vectors"]], axis=1)


serve(sample, convert=convert, load=lambda: sum(len(batch["label"]) for batch in loader()))
