import functools
import gzip
import http.server
import pickle
import pickletools
import struct
import tarfile
import threading

import numpy as np
import pytest
from formats.samples import noise, write
from helpers import convert

from dcdask import DataError

RAW = ["inputs.image.dtype=uint8"]
DIGITS = {"train": (noise(0, (12, 28, 28)), np.arange(12) % 10), "t10k": (noise(1, (3, 28, 28)), np.array([9, 0, 4]))}
PHOTOS = {"train": (noise(2, (6, 32, 32, 3)), [2, 0, 1, 1, 0, 2]), "test": (noise(3, (2, 32, 32, 3)), [1, 2])}
NAMES = ["airplane", "bird", "cat"]


def idx(values):
    return struct.pack(f">I{values.ndim}I", 0x800 + values.ndim, *values.shape) + values.astype("u1").tobytes()


def mnist(folder, *endings):
    for name, (images, labels) in DIGITS.items():
        for ending in endings:
            pack = gzip.compress if ending else bytes
            write(folder / f"{name}-images-idx3-ubyte{ending}", pack(idx(images)))
            write(folder / f"{name}-labels-idx1-ubyte{ending}", pack(idx(labels)))
    return folder


def as_python_2(value):
    """A pickle as the publisher's: every string is bytes, and NumPy has its old module names."""
    data = bytearray(pickle.dumps(value, 3))
    for opcode, _, at in pickletools.genops(bytes(data)):
        data[at] = ord({"C": "U", "B": "T", "X": "T"}.get(opcode.code, opcode.code))
    return b"\x80\x02" + bytes(data[2:]).replace(b"numpy._core", b"numpy.core")


def cifar(folder, kind, binary):
    pieces = {"data_batch_1": ("train", 0, 3), "data_batch_2": ("train", 3, 6), "test_batch": ("test", 0, 2)}
    for name, (split, start, stop) in (
        pieces if kind == 10 else {"train": ("train", 0, 6), "test": ("test", 0, 2)}
    ).items():
        images, labels = (each[start:stop] for each in PHOTOS[split])
        planes = images.transpose(0, 3, 1, 2).reshape(-1, 3072)
        keys = {b"labels": labels} if kind == 10 else {b"coarse_labels": [0] * len(labels), b"fine_labels": labels}
        if binary:
            write(folder / f"{name}.bin", np.column_stack([*keys.values(), planes]).astype("u1").tobytes())
        else:
            write(folder / name, as_python_2(keys | {b"data": planes}))
    if binary:
        write(folder / ("batches.meta.txt" if kind == 10 else "fine_label_names.txt"), "\n".join(NAMES) + "\n\n")
    else:
        key = b"label_names" if kind == 10 else b"fine_label_names"
        write(folder / ("batches.meta" if kind == 10 else "meta"), as_python_2({key: NAMES}))
    return folder


def archive(folder):
    with tarfile.open(path := folder.with_suffix(".tar.gz"), "w:gz") as tar:
        for file in sorted(folder.iterdir(), reverse=True):
            tar.add(file, f"batches/{file.name}")
    return path


def assert_official(dc, expected, classes):
    assert list(dc.classes) == classes
    for split, (images, labels) in zip(("train", "test"), expected.values(), strict=True):
        batch = dc[split].to_numpy()
        np.testing.assert_array_equal(batch["image"], images.reshape(*images.shape[:3], -1))
        np.testing.assert_array_equal(batch["label"], labels)


@pytest.mark.parametrize("endings", [[""], [".gz"], ["", ".gz"]])
def test_mnist_keeps_its_official_splits(tmp_path, endings):
    dc = convert("mnist", mnist(tmp_path / "in" / "raw", *endings).parent, tmp_path / "s", set=RAW)
    assert_official(dc, DIGITS, list("0123456789"))


def test_mnist_is_resized_and_coloured_on_request(tmp_path):
    dc = convert(
        "mnist", mnist(tmp_path / "in", "") / "*", tmp_path / "s", set=["source.resize=[32, 16]", "source.channels=3"]
    )
    assert dc.to_numpy()["image"].shape == (15, 32, 16, 3)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("labels-idx1", idx(np.arange(2)), "labels-idx1-ubyte: they are 2, for 3 images"),
        ("images-idx3", idx(DIGITS["t10k"][0])[:-1], "2,367 bytes, where its header needs 2,368"),
        ("images-idx3", b"<html>", "not an IDX file of images"),
    ],
    ids=["labels", "truncated", "other"],
)
def test_bad_mnist_files_are_named(tmp_path, name, content, message):
    write(mnist(tmp_path / "in", "") / f"t10k-{name}-ubyte", content)
    with pytest.raises(DataError, match=f"t10k-images-idx3-ubyte: .*{message}"):
        convert("mnist", tmp_path / "in", tmp_path / "s")


@pytest.mark.parametrize("kind", [10, 100])
@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize("packed", [True, False])
def test_cifar_keeps_its_official_splits(tmp_path, kind, binary, packed):
    folder = cifar(tmp_path / "in", kind, binary)
    assert_official(convert("cifar", archive(folder) if packed else folder, tmp_path / "s", set=RAW), PHOTOS, NAMES)


def test_a_cifar_pickle_runs_no_code(tmp_path):
    folder = cifar(tmp_path / "in", 10, False)
    write(folder / "test_batch", f"cbuiltins\nopen\n(V{tmp_path}/ran\nVw\ntR.")
    with pytest.raises(DataError, match="test_batch holds no CIFAR data"):
        convert("cifar", archive(folder), tmp_path / "s")
    assert not (tmp_path / "ran").exists()


def test_a_cut_or_oversized_cifar_file_is_refused(tmp_path, monkeypatch):
    folder = cifar(tmp_path / "in", 10, True)
    write(folder / "test_batch.bin", bytes(4000))
    with pytest.raises(DataError, match="test_batch.bin does not end with a whole image"):
        convert("cifar", folder, tmp_path / "s")
    monkeypatch.setattr("dcdask.sources.cifar.UNPACKED_BYTES", 1000)
    with pytest.raises(DataError, match="holds over 1,000 bytes"):
        convert("cifar", archive(folder), tmp_path / "t")


class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


def test_both_convert_straight_from_a_url(tmp_path):
    mnist(tmp_path / "site" / "mnist", ".gz")
    archive(cifar(tmp_path / "site" / "cifar-10-python", 10, False))
    with http.server.ThreadingHTTPServer(
        ("127.0.0.1", 0), functools.partial(Quiet, directory=tmp_path / "site")
    ) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            assert_official(convert("mnist", f"{url}/mnist/", tmp_path / "m", set=RAW), DIGITS, list("0123456789"))
            assert_official(convert("cifar", f"{url}/cifar-10-python.tar.gz", tmp_path / "c", set=RAW), PHOTOS, NAMES)
            assert not convert("mnist", f"{url}/mnist", tmp_path / "m", set=RAW).run.published
        finally:
            server.shutdown()
