"""Seeded changes to each kind of list and data file that dcdask parses itself. Each gives rows or a message."""

import gzip
import io
import json
import pickle
import random
import shutil
import struct

import numpy as np
import pytest
from faults.forging import failure_of
from faults.scenes import SEED, sliced
from formats.samples import image_pipeline, noise, save_image, write
from helpers import convert

import dcdask

CASES = 100
# Without slashes and tildes, so that no list comes to name a folder outside the test's own.
SCRAPS = [*"\"',;\t|\n\r\0 .-e#*[]{}<>&%", "", "**", "[[]]", "1e999", "-1", "nan", "9" * 5000, "²", "\ufeff", "x" * 300]
SEGMENTS = "a-1,0,1.5,2,3\na-2,1,4,5,6\n"
BOX = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>3</xmax><ymax>4</ymax></bndbox>"
SIZE = "<size><width>4</width><height>4</height></size>"
FRAME = {"frame": "a.png", "mask": "b.png", "objects": [{"object_class": 1, "bb": [0, 0, 2, 2]}]}


def saved(save, *arrays, **named):
    save(buffer := io.BytesIO(), *arrays, **named)
    return buffer.getvalue()


def idx(*shape):
    return struct.pack(f">I{len(shape)}I", 0x800 + len(shape), *shape) + bytes(np.prod(shape))


def of(column, **source):
    return {"source": source, "inputs": {"x": column}}


LABELLED = {"labels": {"column": "class_name"}}
# kind: the pipeline, what is given as FILES, and the files. The first of them is mangled.
KINDS = {
    "list of files": (of("x"), "l.txt", {"l.txt": '# two\n"t.csv"\nu*.csv\n', "t.csv": "x\n1\n", "u.csv": "x\n2\n"}),
    "table": (of(["x", "y"]), "t.csv", {"t.csv": 'Title\nx;y;z\n1,5;2;"a;b"\n-3;4;c\n'}),
    "packed table": (of("x"), "t.csv.gz", {"t.csv.gz": gzip.compress(b"x,y\n1,2\n3,4\n", mtime=0)}),
    "segments": (of("signal", format="segments"), "s.csv", {"s.csv": SEGMENTS}),
    "recording": (of("a", format="recording", steps=2), "r.csv", {"r.csv": "a,b\n1,2\n3,4\n5,6\n"}),
    "list of recordings": (
        of("signal", format="segments") | {"labels": {"column": "list_label"}},
        "l.csv",
        {"l.csv": "path,label,rows,animal\ns.csv,1,2,rat\n", "s.csv": SEGMENTS},
    ),
    "npy": (of("data"), "a.npy", {"a.npy": saved(np.save, np.ones((2, 2), "f4"))}),
    "npz": (of("x"), "a.npz", {"a.npz": saved(np.savez_compressed, x=np.ones((2, 2), "f4"))}),
    "sidecar": (of("attributes"), "a.npy", {"a.csv": "id,m\n1,2\n3,4\n", "a.npy": saved(np.save, np.ones((2, 2)))}),
    "list of images": (image_pipeline(labels=True), "l.txt", {"l.txt": "a.png [0, 1]\nb.png 0\n"}),
    "list of boxes": (image_pipeline("boxes"), "l.txt", {"l.txt": "a.png [0, 0, 2, 2]\nb.png [[1,1,2,2],[0,1,3,3]]"}),
    "JSON of images": (image_pipeline("boxes", "box_class"), "l.json", {"l.json": json.dumps({"meta": [FRAME]})}),
    "Pascal VOC": (
        image_pipeline("boxes"),
        ".",
        dict.fromkeys(["a.xml", "b.xml"], f"<annotation>{SIZE}<object><name>c</name>{BOX}</object></annotation>"),
    ),
    "mnist": (
        of("image", format="mnist") | LABELLED,
        ".",
        {"train-images-idx3-ubyte": idx(2, 2, 2), "train-labels-idx1-ubyte": idx(2)},
    ),
    "cifar": (
        of("image", format="cifar") | LABELLED,
        ".",
        {
            "batches.meta": pickle.dumps({"label_names": ["a", "b"]}, 2),
            "data_batch_1": pickle.dumps({"labels": [1], "data": np.zeros((1, 3072), "u1")}, 2),
        },
    ),
    "collection": (None, "c.dc", {"c.dc": pickle.dumps(["a.meta"], 0) + pickle.dumps(["a.root", "/b.root"], 0)}),
}


def mangled(content, rng):
    data = content.encode() if isinstance(content, str) else content
    for _ in range(rng.choice([1, 1, 2, 3])):
        at = rng.randrange(len(data))
        if isinstance(content, str):
            data = data[:at] + rng.choice(SCRAPS).encode() + data[at + rng.choice([0, 1, 1, 5]) :] or b" "
        else:
            data = data[:at] + bytes([rng.choice([0, 255, ord("9"), rng.randrange(256)])]) + data[at + 1 :]
    return data


@pytest.mark.usefixtures("capped_memory")
@pytest.mark.filterwarnings("ignore::dcdask.DcdaskWarning")
@sliced("kind", KINDS, "list of recordings")
def test_a_mangled_file_gives_rows_or_a_message(tmp_path, kind, whole, tally):
    (pipeline, given, files), folder, failures = KINDS[kind], tmp_path / "above" / "in", []
    for name, content in files.items():
        write(folder / name, content)
    if pipeline and pipeline["source"].get("format") == "images":
        save_image(folder / "a.png", noise(0, (4, 4, 3))), save_image(folder / "b.png", noise(1, (4, 4)))

    def use():
        shutil.rmtree(tmp_path / "s", ignore_errors=True)
        if pipeline:
            return convert(pipeline, folder / given, tmp_path / "s").to_numpy()
        return dcdask.import_config(folder / given)

    use()
    name, content = next(iter(files.items()))
    for number in range(CASES if whole else 5):
        data = mangled(content, random.Random(f"{SEED} {kind} {number}"))
        write(folder / name, data)
        try:
            use()
            tally["rows"] += 1
        except dcdask.DcdaskError:
            tally["clear error"] += 1
        except Exception as error:
            failures.append(f"{number} {data!r:.150}: {failure_of(error)}")
    assert not failures, "\n".join(failures)
