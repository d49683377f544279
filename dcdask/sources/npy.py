"""NumPy's .npy and .npz files, with a CSV of the same name beside them. Nothing is ever unpickled."""

import contextlib
import functools
import math
import os
import re
import zipfile
from collections.abc import Collection, Iterator
from typing import IO, BinaryIO

import numpy as np
from numpy.lib import format as npy

from dcdask.columns import Array, Column
from dcdask.errors import DataError
from dcdask.hashing import fingerprint
from dcdask.pipeline.source import Source
from dcdask.sources import access
from dcdask.sources.arrays import ArraysTable
from dcdask.sources.delimited import CsvTable
from dcdask.sources.listed import Listed
from dcdask.sources.table import FORMATS, has_ending, reading


def with_sidecar(path: str, source: Source) -> list[Listed] | None:
    if not has_ending(path, FORMATS["npy"].endings):
        return None
    for ending in ("csv", "CSV", "tsv"):
        sidecar = re.sub(r"(?i)\.np[yz](?=(\.\d+)?($|\?))", f".{ending}", path)
        with contextlib.suppress(FileNotFoundError, PermissionError):
            access.stamp(sidecar)
            return [Listed(path, companions={"sidecar": sidecar})]
    return [Listed(path)]


class NpyTable(ArraysTable):
    keys = CsvTable.keys

    def __init__(self, file: BinaryIO, path: str, source: Source) -> None:
        super().__init__(file, path, source)
        magic = file.read(6)
        if magic == npy.MAGIC_PREFIX:
            self._is_mapped = not access.is_url(path)
            self.hold({"data": _Stored(file, file.seek(0, os.SEEK_END), self._is_mapped)})
        elif magic.startswith(b"PK"):
            archive, self._is_mapped = zipfile.ZipFile(file), False
            members = (member for member in archive.infolist() if member.filename.endswith(".npy"))
            self.hold({each.filename[:-4]: _Stored(archive.open(each), each.file_size, False) for each in members})
        else:
            raise DataError("it is not a .npy or .npz file. Check the list of files, or set `source.format`.")
        self._arrays_own = set(self.names)
        if sidecar := self.path.companions.get("sidecar"):
            with self._in_sidecar():
                self._sidecar = CsvTable(file, sidecar, source)
            if self._sidecar.entries != self.entries:
                raise DataError(
                    f"it has {self.entries:,} rows, and {access.redacted(sidecar)} has {self._sidecar.entries:,}. "
                    "The sidecar needs a header, and then a line for each row."
                )
            self.names = list(dict.fromkeys([*self.names, *self._sidecar.names, "attributes"]))

    @contextlib.contextmanager
    def _in_sidecar(self) -> Iterator[None]:
        try:
            with reading():
                yield
        except DataError as error:
            sidecar = access.redacted(str(self.path.companions["sidecar"]))
            raise DataError(f"in its sidecar {sidecar}, {error}") from error.__cause__

    @functools.cached_property
    def _attributes(self) -> list[str]:
        """Sorted, so that sidecars may differ in the order of their columns."""
        names = (name for name in self._sidecar.names if not re.fullmatch(r"(?i)(.*_)?id|index|Unnamed: \d+", name))
        return sorted(name for name in names if self._sidecar.type_of(name) != "object")

    def read(self, name: str, start: int, stop: int) -> Column:
        if name in self._arrays_own:
            return super().read(name, start, stop)
        with self._in_sidecar():
            if name in self._sidecar.names:
                return self._sidecar.read(name, start, stop)
            values = [self._sidecar.read(each, start, stop).values for each in self._attributes]
            return Column(np.array(values, np.float32).reshape(len(values), stop - start).T.copy())

    def codings(self, names: Collection[str]) -> dict[str, str]:
        """A place in `attributes` must mean the same in every cluster."""
        if "attributes" not in names or "attributes" in self._arrays_own or "attributes" in self._sidecar.names:
            return {}
        return {"attributes": fingerprint(self._attributes)}

    def nbytes(self, name: str) -> int:
        return super().nbytes(name) if name in self._arrays_own else 8 * self.entries

    def can_seek(self, entry: int) -> bool:
        return self._is_mapped


class _Stored:
    """An array in a file. Slicing it reads those rows, through a memory map where the file allows one."""

    def __init__(self, file: IO[bytes], size: int, is_mapped: bool) -> None:
        file.seek(0)
        read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
        self.shape, self._by_column, self.dtype = read_header(file)
        self._file, self._start, self._is_mapped = file, file.tell(), is_mapped
        needed = self._start + math.prod(self.shape) * self.dtype.itemsize
        if size < needed and not self.dtype.hasobject:
            raise DataError(f"it is truncated: {size:,} of {needed:,} bytes. Copy it again.")

    def __getitem__(self, rows: slice) -> Array:
        if self.dtype.hasobject:
            raise DataError("it holds pickled Python objects, which dcdask never loads. Save an array of numbers.")
        shape = (rows.stop - rows.start, *self.shape[1:])
        if not math.prod(shape):
            return np.empty(shape, self.dtype)
        if self._is_mapped:  # a new map for each read, so that the pages of earlier ones are let go
            order = "F" if self._by_column else "C"
            return np.asarray(np.memmap(self._file, self.dtype, "r", self._start, self.shape, order)[rows]).copy()  # type: ignore[call-overload]
        return self._whole[rows] if self._by_column else self._read(rows.start * math.prod(shape[1:]), shape)

    @functools.cached_property
    def _whole(self) -> Array:
        return self._read(0, self.shape[::-1]).T

    def _read(self, first: int, shape: tuple[int, ...]) -> Array:
        self._file.seek(self._start + first * self.dtype.itemsize)
        return np.frombuffer(self._file.read(math.prod(shape) * self.dtype.itemsize), self.dtype).reshape(shape)
