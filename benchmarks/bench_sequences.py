"""Batches by length: their padding and cost on `jetclass`, and epochs against RETURNN's HDFDataset."""

import sys
from pathlib import Path
from typing import Any

import numpy as np
from harness import CACHE, fresh, jetclass_store, race, rows_of, show

import dcdask

# Sequences, mean length, floats in a frame (0: token numbers), padded frames in a batch.
CORPORA = {
    "text": (10_000, 30, 0, 5000),
    "short speech": (4000, 100, 40, 10_000),
    "long speech": (2000, 700, 40, 20_000),
}
MAX_SEQS = 200


def padding() -> None:
    dc = jetclass_store()
    ways: dict[str, dict[str, Any]] = {
        "plain": {},
        "trim": {"trim": True},
        "buckets=8": {"buckets": 8},
        "buckets=True": {"buckets": True},
        "buckets=True, max_padded=16000": {"buckets": True, "max_padded": 16_000},
    }
    loaders = {name: dc.batches(512, shuffle=True, **options) for name, options in ways.items()}
    for name, loader in loaders.items():
        real, padded = np.sum([(batch["points_mask"].sum(), batch["points_mask"].size) for batch in loader], axis=0)
        show(f"padding on jetclass, {name}", 100 * (1 - real / padded), "%", most=10 if "True" in name else None)
    times = race({name: lambda name=name: rows_of(loaders[name]) for name in ("plain", "buckets=True")}, 2, False)
    for name, timing in times.items():
        show(f"epoch of jetclass, {name}", timing.rate, "jets/CPU-s")


def corpus(name: str) -> Path:
    """Random values, which no codec can shrink, written by RETURNN itself."""
    from returnn.datasets.hdf import SimpleHDFWriter

    (count, mean, width, _), rng = CORPORA[name], np.random.default_rng(0)
    path = CACHE / f"{name.replace(' ', '-')}-{count}x{mean}x{width}.hdf"
    if not path.exists():
        draft, extra = fresh("draft.hdf"), {"classes": (1000, 1, "int32")}
        with SimpleHDFWriter(str(draft), dim=width or 1000, ndim=2 if width else 1, extra_type=extra) as writer:
            for number, length in enumerate(np.ceil(rng.gamma(4, mean / 4, count)).astype(int).tolist()):
                tokens, classes = rng.integers(1000, size=(2, 1, length), dtype="i4")
                data = rng.standard_normal((1, length, width), "f4") if width else tokens
                writer.insert_batch(data, [length], [f"corpus/{number:06d}"], {"classes": classes})
        draft.rename(path)
    return path


def returnn_epoch(path: Path, width: int, frames: int) -> Any:
    from returnn.datasets.hdf import HDFDataset
    from returnn.engine.batch import batch_to_raw_dict
    from returnn.tensor import Tensor, TensorDict

    dataset = HDFDataset(files=[str(path)], seq_ordering="laplace:.1000")
    dataset.initialize()
    tokens = {"dim": 1000, "sparse": True}
    extern = TensorDict(
        {"data": Tensor("data", **{"dim": width} if width else tokens), "classes": Tensor("classes", **tokens)}
    )

    def epoch() -> int:
        dataset.init_seq_order(epoch=(dataset.epoch or 0) + 1)
        batches, rows = dataset.generate_batches(recurrent_net=True, batch_size=frames, max_seqs=MAX_SEQS), 0
        while batches.has_more():
            (batch,) = batches.peek_next_n(1)
            arrays = batch_to_raw_dict(batch, dataset=dataset, extern_data=extern, data_keys=["data", "classes"])
            rows += len(arrays["data"])
            batches.advance(1)
        return rows

    return epoch


def against_returnn() -> None:
    from returnn.log import log

    log.initialize(verbosity=[0])
    for name, (count, _, width, frames) in CORPORA.items():
        path = corpus(name)
        data = {"columns": "data", "normalize": "none"} | ({} if width else {"dtype": "int32", "layout": "squeezed"})
        pipeline = dcdask.load_pipeline("returnn").to_dict() | {"inputs": {"data": data}}
        dc = dcdask.convert(pipeline, [path], fresh(), workers=0, progress=False)
        loader = dc.batches(MAX_SEQS, shuffle=True, order="laplace", max_padded=frames, metadata="seq_tag")
        times = race({"RETURNN": returnn_epoch(path, width, frames), "dcdask": lambda own=loader: rows_of(own)})
        assert [timing.result for timing in times.values()] == [count] * 2
        for who, timing in times.items():
            show(f"{name}, laplace order and padded batches: {who}", timing.rate, "rows/CPU-s")
        show(f"{name}: dcdask over RETURNN", times["RETURNN"].cpu / times["dcdask"].cpu, "times", least=5)


if __name__ == "__main__":
    for part in padding, against_returnn:
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
