"""CIFAR-10 and CIFAR-100: the binary or the Python version, as an archive or unpacked. No pickle is run."""

import os
import re
import tarfile
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from dcdask.columns import Array
from dcdask.errors import DataError
from dcdask.pipeline.source import Source
from dcdask.sources import access
from dcdask.sources.arrays import SmallImagesTable
from dcdask.sources.folders import files_under
from dcdask.sources.listed import Listed
from dcdask.sources.table import has_ending
from dcdask.unpickle import unpickle

UNPACKED_BYTES = 400_000_000  # twice the largest of the official archives
_ARCHIVES = (".tar.gz", ".tgz", ".tar")
_BATCH = re.compile(r"(data_batch_\d+|test_batch|train|test)(\.bin)?")
_NAMES = ("batches.meta", "meta", "batches.meta.txt", "fine_label_names.txt", "coarse_label_names.txt")
_PIXELS = 3 * 32 * 32


def find(path: str, source: Source) -> list[Listed] | None:
    if access.is_url(path) or has_ending(path, (".txt",)):
        return None
    files = files_under(path) if os.path.isdir(path) else [path]
    batches = [file for file in files if _BATCH.fullmatch(os.path.basename(file))]
    found = [_with_names(file) for file in sorted(batches, key=_place)]
    found = found or [Listed(file) for file in files if has_ending(file, _ARCHIVES) or file == path]
    if not found:
        raise DataError(f"The folder {path} holds no CIFAR archive, and no file such as data_batch_1. Check the path.")
    if len(folders := sorted({os.path.dirname(file) for file in batches}) or found) > 1:
        raise DataError(f"{folders[0]} and {folders[1]} are two CIFAR data sets. Name one of them.")
    return found


def _place(name: str) -> tuple[bool, int, str]:
    return os.path.basename(name).startswith("test"), len(name), name


def _with_names(path: str) -> Listed:
    beside = {name: os.path.join(os.path.dirname(path), name) for name in _NAMES}
    return Listed(path, companions={name: file for name, file in beside.items() if os.path.isfile(file)})


class CifarTable(SmallImagesTable):
    def __init__(self, file: BinaryIO, path: str, source: Source) -> None:
        super().__init__(file, path, source)
        batches, names, left = {}, dict[str, list[str]](), UNPACKED_BYTES
        for name, member in self._files():
            if len(data := member.read(left + 1)) > left:
                raise DataError(f"it holds over {UNPACKED_BYTES:,} bytes, which is no CIFAR data. Check the file.")
            left -= len(data)
            if name in _NAMES:
                names |= _class_names(name, data)
            elif name in batches:
                raise DataError(f"it holds {name} twice. Unpack it, and name one of its folders.")
            else:
                batches[name] = _batch(name, data)
        if not batches:
            raise DataError("it is no CIFAR archive, and no batch such as data_batch_1. Check the list of files.")
        ordered = [batches[name] for name in sorted(batches, key=_place)]
        columns = {key: np.concatenate([batch.pop(key) for batch in ordered]) for key in list(ordered[0])}
        for key in names.keys() & columns.keys():
            if columns[key].max(initial=0) >= len(names[key]):
                raise DataError(
                    f"it has the class {columns[key].max()}, but only {len(names[key])} names. Copy it again."
                )
            columns[key] = np.array(names[key], "O")[columns[key]]
        self.hold(columns | {"image": columns["image"].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)})

    def _files(self) -> Iterator[tuple[str, Any]]:
        if _BATCH.fullmatch(own := os.path.basename(self.path.name)):
            yield own, self.file
            for name, path in self.path.companions.items():
                with access.open_file(str(path)) as file:
                    yield name, file
        elif has_ending(self.path, _ARCHIVES):
            with tarfile.open(fileobj=self.file, mode="r:*") as archive:
                for member in archive:
                    name = os.path.basename(member.name)
                    if member.isfile() and (name in _NAMES or _BATCH.fullmatch(name)):
                        yield name, archive.extractfile(member)


def _class_names(name: str, data: bytes) -> dict[str, list[str]]:
    if name.endswith(".txt"):
        return {"coarse_class_name" if name.startswith("coarse") else "class_name": data.decode().split()}
    meta = _unpickled(name, data)
    keys = {"label_names": "class_name", "fine_label_names": "class_name", "coarse_label_names": "coarse_class_name"}
    return {column: list(map(_text, meta[key])) for key, column in keys.items() if key in meta}


def _text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode()


def _unpickled(name: str, data: bytes) -> dict[str, Any]:
    if not isinstance(content := unpickle(data, name, text=False), dict):
        raise DataError(f"{name} holds no CIFAR data. Copy it again.")
    return {_text(key): value for key, value in content.items()}


def _batch(name: str, data: bytes) -> dict[str, Array]:
    if name.endswith(".bin"):
        keys = ["class_name"] if "batch" in name else ["coarse_class_name", "class_name"]
        if len(data) % (len(keys) + _PIXELS):
            raise DataError(f"{name} does not end with a whole image. Copy it again.")
        lines = np.frombuffer(data, np.uint8).reshape(-1, len(keys) + _PIXELS)
        images, labels = lines[:, len(keys) :], dict(zip(keys, lines.T, strict=False))
    else:
        content = _unpickled(name, data)
        columns = {"labels": "class_name", "fine_labels": "class_name", "coarse_labels": "coarse_class_name"}
        images = np.asarray(content.get("data"))
        labels = {column: np.asarray(content[key]) for key, column in columns.items() if key in content}
    fit = (each.shape == images.shape[:1] and each.dtype.kind in "iu" and (each >= 0).all() for each in labels.values())
    if images.dtype != np.uint8 or images.shape[1:] != (_PIXELS,) or "class_name" not in labels or not all(fit):
        raise DataError(f"{name} does not hold 32 x 32 images with a label for each. Copy it again.")
    split = np.full(len(images), "test" if name.startswith("test") else "train", object)
    return {"image": images, "file_split": split, **labels}
