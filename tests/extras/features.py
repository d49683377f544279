"""What each extra is for. `python features.py EXTRA` runs it in an environment that has no test library.

It runs in the folder that test_alone.py fills, and prints dcdask's message if there is one.
"""

import os
import socket
import sys
from pathlib import Path

import dcdask

PIPELINE = {"inputs": {"x": {"columns": "x", "normalize": "none"}}, "targets": {"y": "x"}}


def convert(files, pipeline=PIPELINE, **options):
    return dcdask.convert(pipeline, files, f"{os.getpid()}.zarr", **options or {"workers": 0})


def assert_converts(files, **options):
    assert convert(files, **options).to_numpy()["x"].tolist() == [[0], [1], [2], [3]]


def assert_fails(cause, files, **options):
    try:
        convert(files, **options)
    except dcdask.DcdaskError as error:
        if cause in str(error):
            return
        raise
    raise AssertionError("it did not fail")


def hdf5():
    assert_converts("a.h5")


def images():
    assert convert("pictures", "images").classes == ["cat", "dog"]


def plot():
    from dcdask.cli import status_of

    dc = convert("a.root")
    assert dc.plot("x").get_xlabel() == "x"
    assert status_of(["report", dc.store, "-o", "report.html"]) == 0
    assert "<svg" in Path("report.html").read_text()
    import distributed.dashboard.scheduler  # noqa: F401  a notebook's cluster shows it


def jobqueue():
    assert_converts("a.root", cluster={"kind": "slurm", "workers": 1, "interface": "lo", "folder": "jobs"})


def kubernetes():
    assert_fails("no Jobs for you", "a.root", cluster={"kind": "kubernetes", "workers": 1, "image": "none"})


def s3():
    assert_converts("s3://bucket/a.root")


def http():
    assert_converts(f"{os.environ['AWS_ENDPOINT_URL']}/bucket/a.root")


def xrootd():
    with socket.socket() as closed:  # the client has no server with it
        closed.bind(("127.0.0.1", 0))
        assert_fails("Connection", f"root://127.0.0.1:{closed.getsockname()[1]}//a.root")


def onnx():
    import pandas as pd

    dcdask.predict(convert("a.root"), "negate.onnx", output := f"{os.getpid()}.parquet")
    assert pd.read_parquet(output).iloc[:, -1].tolist() == [0, -1, -2, -3]


def torch():
    (batch,) = convert("a.root").batches(4, shuffle=True).torch()
    assert batch["x"].sum().item() == 6


def keras():
    data = convert("a.root").batches(2, shuffle=True).keras(x="x")
    import keras

    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(data, verbose=0)
    assert int(model.optimizer.iterations.numpy()) == 2


if __name__ == "__main__":
    try:
        globals()[sys.argv[1]]()
    except dcdask.DcdaskError as error:
        sys.exit(f"error: {error}")
