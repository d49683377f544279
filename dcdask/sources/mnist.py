"""MNIST and its kin: IDX files of images and of labels, gzipped or not."""

import contextlib
import gzip
import math
import os
import re
from typing import IO, BinaryIO

import numpy as np

from dcdask.columns import Array
from dcdask.errors import DataError
from dcdask.pipeline.source import IMAGE_PIXELS, Source
from dcdask.sources import access
from dcdask.sources.arrays import SmallImagesTable
from dcdask.sources.folders import files_under, split_in_name
from dcdask.sources.listed import Listed
from dcdask.sources.table import naming, reading

_IMAGES = re.compile(r"images(.idx)3(.ubyte)(\.gz)?(?=$|\?)")
_LABELS = re.compile(r"labels.idx1.ubyte(\.gz)?(?=$|\?)")


def find(path: str, source: Source) -> list[Listed] | None:
    if _IMAGES.search(path):
        return [_with_labels(path)]
    if access.is_url(path) and not _LABELS.search(path):
        folder, mark, query = path.partition("?")
        names = (f"{folder.rstrip('/')}/{split}-images-idx3-ubyte{{}}{mark}{query}" for split in ("train", "t10k"))
        return [_with_labels(_present([name.replace("{}", end, 1) for end in (".gz", "")])) for name in names]
    if not os.path.isdir(path):
        return None
    files = {file.removesuffix(".gz"): file for file in reversed(files_under(path)) if _IMAGES.search(file)}
    if not files:
        raise DataError(f"The folder {path} holds no file such as train-images-idx3-ubyte.gz. Check the path.")
    return sorted(map(_with_labels, files.values()), key=lambda each: (each.values.get("file_split") != "train", each))


def _present(paths: list[str]) -> str:
    """The first that exists; else the first, so that reading it gives the cause."""
    for path in paths:
        with contextlib.suppress(OSError):
            access.stamp(path)
            return path
    return paths[0]


def _with_labels(path: str) -> Listed:
    labels = _present([_IMAGES.sub(rf"labels\g<1>1\2{end}", path) for end in (r"\3", "", ".gz")])
    return Listed(path, values=split_in_name(path), companions={"labels": labels})


class MnistTable(SmallImagesTable):
    def __init__(self, file: BinaryIO, path: str, source: Source) -> None:
        super().__init__(file, path, source)
        images, path = _Idx(file, "images", 3), str(self.path.companions.get("labels"))
        with naming(f"its labels {access.redacted(path)}"), reading(), access.open_file(path) as other:
            labels = _Idx(other, "labels", 1)
            if labels.shape[0] != images.shape[0]:
                raise DataError(f"they are {labels.shape[0]:,}, for {images.shape[0]:,} images. Copy both again.")
            classes = labels[: labels.shape[0]].ravel()
        self.hold({"image": images, "class_name": classes})


class _Idx:
    """An array of bytes, with an axis for one channel. Slicing it reads those rows."""

    dtype = np.dtype(np.uint8)

    def __init__(self, file: BinaryIO, what: str, axes: int) -> None:
        is_packed = file.read(2) == b"\x1f\x8b"
        file.seek(0)
        self._file: IO[bytes] | gzip.GzipFile = gzip.GzipFile(fileobj=file) if is_packed else file
        head = self._file.read(4 + 4 * axes)
        if head[:4] != bytes([0, 0, 8, axes]) or len(head) < 4 + 4 * axes:
            raise DataError(f"it is not an IDX file of {what}. Check the list of files.")
        self._start, self.shape = len(head), (*np.frombuffer(head[4:], ">u4").tolist(), 1)
        if not 0 < math.prod(self.shape[1:]) <= IMAGE_PIXELS:
            raise DataError(f"its images are {self.shape[2]:,} x {self.shape[1]:,} pixels. Check the file.")
        size, needed = self._file.seek(0, os.SEEK_END), self._start + math.prod(self.shape)
        if size != needed:
            raise DataError(f"it has {size:,} bytes, where its header needs {needed:,}. Copy it again.")

    def __getitem__(self, rows: slice) -> Array:
        size, first = math.prod(self.shape[1:]), rows.start or 0
        if rows.stop > first:
            self._file.seek(self._start + first * size)
        return np.frombuffer(self._file.read((rows.stop - first) * size), np.uint8).reshape(-1, *self.shape[1:])
