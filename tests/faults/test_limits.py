"""Small inputs that ask for a great deal are refused, within 2 GB and before the time-out."""

import gzip
import io
import struct
import zlib

import h5py
import pytest
from faults.forging import npy_header, npz_of
from formats.samples import write
from helpers import command

pytestmark = [pytest.mark.usefixtures("capped_memory"), pytest.mark.timeout(60)]

ALIASES = "define:\n  a0: &a0 [x, x]\n" + "".join(f"  a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60))
CHAIN = "define:\n  d0: x\n" + "".join(f"  d{n + 1}: d{n} + d{n}\n" for n in range(300))
PIPELINES = {
    "aliases": (ALIASES, "aliases"),
    "nested YAML": ("metadata: " + "[" * 10**5 + "]" * 10**5, "levels"),
    "brackets": (f"select: {'(' * 5000}x{')' * 5000}", "nested"),
    "signs": (f"select: 0 < {'-' * 9000}x", "levels"),
    "terms": ("select: " + "x+" * 10**5 + "x", "characters"),
    "definitions": (CHAIN + "select: d300 > 0", "levels"),
    "tower": ("select: x > 9**9**9", "64-bit"),
    "shift": ("select: x > 1 << 10**12", "<<"),
    "repeated text": ("select: x > 'a' * 10**12", "strings"),
    "bins": (f"weights: {{method: flat, bins: { {name: list(range(1000)) for name in 'xyz'} }}}", "bins"),
    "length": ("inputs: {l: {columns: x, length: 10000000000}}", "length"),
}


def hdf5_of(*shape):
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        file.create_dataset("data", shape, "f4", chunks=(1,) * len(shape))
    return buffer.getvalue()


def png_of(side):
    chunks = b"IHDR" + struct.pack(">II5B", side, side, 8, 0, 0, 0, 0), b"IDAT"
    return b"\x89PNG\r\n\x1a\n" + b"".join(struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)


FILES = {
    "rows.npy": (lambda: npy_header("<f8", (10**15,)), "truncated"),
    "rows.npz": (lambda: npz_of(npy_header("<f8", (10**15,))), "truncated"),
    "rows.h5": (lambda: hdf5_of(10**15), "unwritten"),
    "row.h5": (lambda: hdf5_of(2, 10**6, 10**6), "unwritten"),
    "line.csv.gz": (lambda: gzip.compress(b"1" * 10**7) * 1000, "a line of over"),
    "cells.csv": (lambda: b"data" + b"," * 300_000, "limit"),
    "large.png": (lambda: png_of(10**6), "limit"),
    "images-idx3-ubyte": (lambda: struct.pack(">4I", 0x803, 1, 10**6, 10**6), "pixels"),
}


def refusal(folder, pipeline, file):
    done = command("convert", write(folder / "p.yaml", pipeline), file, "-o", folder / "s", "--workers", 0)
    assert done.status in (1, 2), done.err
    return done.err


@pytest.mark.parametrize("name", PIPELINES)
def test_a_pipeline_past_a_limit_is_refused(tmp_path, name):
    text, cause = PIPELINES[name]
    inputs = "" if "inputs" in text else "inputs: {x: x}\n"
    assert cause in refusal(tmp_path, inputs + text, write(tmp_path / "t.csv", "x,y,z\n1,2,3\n"))


@pytest.mark.parametrize("name", FILES)
def test_a_file_that_declares_too_much_is_refused(tmp_path, name):
    content, cause = FILES[name]
    kind = "images" if name.endswith(".png") else "mnist" if name.endswith("ubyte") else None
    pipeline = f"source: {{format: {kind}}}\ninputs: {{x: image}}" if kind else "inputs: {x: data}"
    message = refusal(tmp_path, pipeline, write(tmp_path / name, content()))
    assert name in message
    assert cause in message
