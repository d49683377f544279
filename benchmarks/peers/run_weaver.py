"""weaver-core, reading the ROOT files, with ten times its default `fetch_step`, which is faster."""

from pathlib import Path

import numpy as np
from serving import BATCH, FILES, serve
from torch.utils.data import DataLoader
from weaver.utils.dataset import SimpleIterDataset

CONFIG = str(Path(__file__).with_name("weaver.yaml"))


def batches(files, training):
    data = SimpleIterDataset({"_": files}, CONFIG, for_training=training, fetch_step=0.1)
    return (inputs for inputs, _, _ in DataLoader(data, batch_size=BATCH))


def sample():
    inputs = next(batches(FILES[:1], False))
    return np.concatenate([inputs["features"], inputs["vectors"]], axis=1)


serve(sample, load=lambda: sum(len(inputs["features"]) for inputs in batches(FILES, True)))
