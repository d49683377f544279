"""HDF5 files of plain and structured data sets, through h5py. `group/name` is the column `group.name`."""

import os
from collections.abc import Collection
from typing import Any, BinaryIO

from dcdask.columns import Column
from dcdask.errors import DataError, suggest
from dcdask.extras import require
from dcdask.pipeline.source import Source
from dcdask.sources.arrays import ArraysTable

SWELLING = 10_000  # what a large data set may declare, over the size of its file. Deflate reaches 1,032
_BOUNDARIES = 10_000


class Hdf5Table(ArraysTable):
    keys = ("group",)
    length_advice = "Name the group whose data sets you need in `source.group`."

    def __init__(self, file: BinaryIO, path: str, source: Source) -> None:
        super().__init__(file, path, source)
        self._most_bytes = max(SWELLING * file.seek(0, os.SEEK_END), 10**9)
        self._top = opened(file)
        found, prefix = data_sets(self._top), "".join(f"{word}/" for word in (source.group or "").split("/") if word)
        self._sets = {
            name.removeprefix(prefix).strip("/").replace("/", ".") or "data": member
            for name, member in ((f"{name}/", member) for name, member in found.items())
            if name.startswith(prefix)
        }
        if prefix and not self._sets:
            groups = {name.rpartition("/")[0] or name for name in found}
            raise DataError(f"it has no group '{source.group}'. {suggest(str(source.group), groups)}")
        self.hold(self._sets)

    def read(self, name: str, start: int, stop: int) -> Column:
        if (declared := self._sets[self._members[name][0]].nbytes) > self._most_bytes:
            raise DataError(f"'{name}' declares {declared:,} bytes, nearly all unwritten. Resize it to its rows.")
        return super().read(name, start, stop)

    @classmethod
    def dialect(cls, file: BinaryIO) -> str | None:
        with opened(file) as top:
            return "returnn_hdf" if {"seqLengths", "seqTags"} <= top.keys() else None

    def boundaries(self, names: Collection[str]) -> list[int]:
        """Those of the largest data set's chunks, which are decompressed whole."""
        rows = (self._sets[self._largest].chunks or [1])[0]
        return [*range(0, self.entries, rows * max(self.entries // rows // _BOUNDARIES, 1)), self.entries]


def data_sets(top: Any) -> dict[str, Any]:
    """Every data set by its path. None leads to another file, whose changes dcdask would not see."""
    members: dict[str, Any] = {}
    top.visititems(members.__setitem__)  # it follows no links
    found = {name: member for name, member in members.items() if isinstance(member, require("h5py", "hdf5").Dataset)}
    if elsewhere := [name for name, member in found.items() if member.external or member.is_virtual]:
        raise DataError(f"the values of '{elsewhere[0]}' lie in other files. Convert those, or use h5repack.")
    return found


def opened(file: BinaryIO) -> Any:
    try:
        return require("h5py", "hdf5").File(file, "r")
    except OSError as error:
        if "signature" not in str(error):
            raise
        raise DataError("it is not an HDF5 file. Check the list of files, or set `source.format`.") from None
