"""What the adapters cost over the plain loader; `predict` and `preprocess`; and, on a GPU, the wait for data."""

import functools
import os
import sys
import time

os.environ.setdefault("KERAS_BACKEND", "torch")

import numpy as np
import torch
import uproot
from harness import HERE, fresh, jetclass_store, race, rows_of, show, workload

import dcdask

sys.path.insert(0, str(HERE.parent / "examples"))
from deep_sets_torch import DeepSets, step


def keras_epoch(data, order):
    """Asks as `fit` does."""
    rows = sum(len(data[index][1]) for index in order)
    data.on_epoch_end()
    return rows


def adapters(fifth):
    """Many short epochs in turn, since the differences are smaller than the noise of one."""
    for size in (512, 32):
        loader = fifth.batches(size, shuffle=True)
        order = np.random.default_rng(0).permutation(len(loader)).tolist()
        timings = race(
            {
                "plain": functools.partial(rows_of, loader),
                "torch": lambda loader=loader: sum(batch["label"].shape[0] for batch in loader.torch()),
                "keras": functools.partial(keras_epoch, loader.keras(), order),
            },
            rounds=11,
        )
        plain = timings.pop("plain")
        show(f"plain loader, batches of {size} (spread {plain.spread:.0%})", plain.rate, "rows/CPU-s")
        for name, timing in timings.items():
            show(f"  .{name}(): CPU time over the plain loader's", timing.cpu / plain.cpu, "x", most=1.1)


def unshuffled_keras(fifth, dc):
    """`fit` asks in random order. The rows of the first collection fit the default `memory`; the second's do not."""
    for name, rows in ("a fifth", fifth), ("all", dc):
        loader = rows.batches(512, shuffle=False)
        order = np.random.default_rng(0).permutation(len(loader)).tolist()
        asking = functools.partial(keras_epoch, loader.keras(), order)
        plain, asked = race({"plain": functools.partial(rows_of, loader), "keras": asking}, rounds=3).values()
        show(f"unshuffled .keras() in random order, {name}: rate over the loader's", asked.rate / plain.rate, "x")


def serving(dc):
    def model(batch):
        return batch["features"][:, :10, 0]

    timings = race(
        {
            "unshuffled loader": lambda: rows_of(dc.batches(512, shuffle=False)),
            "predict into friend trees, 10 outputs": lambda: dcdask.predict(dc, model, fresh("out")).rows,
            "predict into Parquet, 10 outputs": lambda: dcdask.predict(dc, model, fresh("out.parquet")).rows,
        },
        rounds=1,
        warm_up=False,
    )
    for name, timing in timings.items():
        show(name, timing.rate, "rows/CPU-s")
    with uproot.open(workload()[0]) as file:
        jets = file["tree"].arrays(entry_stop=10_000)
    for rows in (1, 10_000):
        (timing,) = race({"": functools.partial(dc.preprocess, jets[:rows])}, rounds=5).values()
        show(f"preprocess, {rows:,} jet(s) in memory", 1000 * timing.cpu, "CPU-ms")


def gpu_epoch(model, optimizer, batches):
    """Seconds for each step, from the 20th on: the first wait for the first window."""
    for number, batch in enumerate(batches):
        if number == 20:
            torch.cuda.synchronize()
            start = time.perf_counter()
        step(model, optimizer, batch)
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / (number - 19)


def gpu(dc):
    """The wait is what a step takes beyond one on a batch that is on the GPU already."""
    for size, width in (512, 64), (512, 256), (2048, 256):
        model = DeepSets(dc, width).cuda()
        epoch = functools.partial(gpu_epoch, model, torch.optim.Adam(model.parameters()))
        loader = dc.batches(size, shuffle=True, drop_last=True)
        resident = [next(iter(loader.torch("cuda")))] * len(loader)

        def by_hand(loader=loader):
            return ({key: values.cuda() for key, values in batch.items()} for batch in loader.torch())

        epoch(resident[:30])
        runs = [[epoch(resident), epoch(loader.torch("cuda")), epoch(by_hand())] for _ in range(3)]
        alone, fed, naive = np.median(runs, axis=0)
        show(f"deep sets of width {width}, batches of {size}: a step without loading", 1000 * alone, "ms")
        show('  share of a step spent waiting, .torch("cuda")', 100 * (1 - alone / fed), "%", most=5)
        show("  the same with .cuda() in the loop", 100 * (1 - alone / naive), "%")


if __name__ == "__main__":
    jets = jetclass_store()
    adapters(fifth := jets.sample(0.2).save(fresh()))
    unshuffled_keras(fifth, jets)
    serving(jets)
    if torch.cuda.is_available():
        print(torch.cuda.get_device_name())
        gpu(jets)
    else:
        print("There is no GPU, so the wait for data is not measured.")
