"""dcdask with its default settings. The cluster is started beforehand, and its processes' time counts."""

import functools
import time

import numpy as np
import psutil
from serving import BATCH, FILES, OUT, serve

import dcdask


def cpu_seconds():
    return time.process_time() + sum(sum(each.cpu_times()[:2]) for each in psutil.Process().children(recursive=True))


def children():
    return [each.pid for each in psutil.Process().children(recursive=True)]


def convert():
    return len(dcdask.convert("jetclass", FILES, OUT / "data", client=client))


@functools.cache
def loader():
    client.close()
    return dcdask.open(OUT / "data")["train"].batches(BATCH, shuffle=True)


def sample():
    batch = dcdask.open(OUT / "data").head(BATCH)
    return np.concatenate([batch["features"], batch["vectors"]], axis=1)


client = dcdask.cluster({"kind": "local"})
serve(sample, cpu_seconds, children, convert=convert, load=lambda: sum(len(batch["label"]) for batch in loader()))
