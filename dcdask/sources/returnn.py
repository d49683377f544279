"""RETURNN's HDF5 files: each key's sequences lie end to end, and `seqLengths` has a column for each key."""

import functools
import os
from collections.abc import Collection
from typing import Any, BinaryIO

import numpy as np

from dcdask.columns import Array, Column, offsets_of
from dcdask.errors import DataError, listing
from dcdask.hashing import fingerprint
from dcdask.pipeline.source import Source
from dcdask.sources.hdf5 import data_sets, opened
from dcdask.sources.table import Table, open_table, reading

_TARGETS, _LABELS = "targets/data/", "_labels"


class ReturnnTable(Table):
    """The columns are `seq_tag`, `data` and each target. A sparse key with a vocabulary also gives KEY_labels."""

    def __init__(self, file: BinaryIO, path: str, source: Source) -> None:
        super().__init__(file, path, source)
        self._top = opened(file)
        self._sets = sets = data_sets(self._top)
        if absent := [name for name in ("seqLengths", "seqTags") if name not in sets]:
            raise DataError(f"it has no {absent[0]}, as RETURNN's files do. For plain HDF5, set `source.format: hdf5`.")
        targets = {name.removeprefix(_TARGETS): each for name, each in sets.items() if name.startswith(_TARGETS)}
        if "inputs" in sets and "data" in targets:
            raise DataError("it has both `inputs` and a target named data. Rename the target.")
        self._keys = ({"data": sets["inputs"]} if "inputs" in sets else {}) | dict(sorted(targets.items()))
        self.entries = len(sets["seqTags"])
        self._offsets = self._read_offsets(bool(targets))
        sparse = [key for key, own in self._keys.items() if own.ndim == 1 and own.dtype.kind in "iu"]
        self._worded = {key + _LABELS: key for key in sparse if self._vocabulary_set(key) is not None}
        self.names = ["seq_tag", *self._keys, *self._worded]

    def _read_offsets(self, has_targets: bool) -> dict[str, Array]:
        lengths, count = self._sets["seqLengths"][...], len(self._keys)
        if lengths.ndim == 1:  # old files have one length for all keys
            lengths = np.repeat(lengths[:, None], count, axis=1)
        elif not has_targets:  # then comes a column that means nothing
            lengths = lengths[:, :count]
        if lengths.shape != (self.entries, count) or lengths.dtype.kind not in "iu" or lengths.min(initial=0) < 0:
            raise DataError(
                f"its seqLengths, {lengths.dtype} of the shape {lengths.shape}, are not lengths for its "
                f"{self.entries:,} tags and its keys ({listing(self._keys)}). Write the file again."
            )
        offsets = dict(zip(self._keys, map(offsets_of, lengths.T), strict=True))
        for key, own in self._keys.items():
            if offsets[key][-1] != len(own):
                raise DataError(
                    f"its seqLengths for '{key}' add up to {offsets[key][-1]:,}, but it holds {len(own):,} elements. "
                    "Write the file again."
                )
        return offsets

    def _vocabulary_set(self, key: str) -> Any:
        own = self._sets.get("labels" if key == "data" and "inputs" in self._sets else f"targets/labels/{key}")
        is_blank = own is None or not len(own) or (len(own) == 1 and _texts(own[...])[0] == "dummy-label")
        return None if is_blank else own

    @functools.cached_property
    def vocabularies(self) -> dict[str, Array]:
        return {key: _texts(own[...]) for key in self._keys if (own := self._vocabulary_set(key)) is not None}

    def codings(self, names: Collection[str]) -> dict[str, str]:
        return {key: fingerprint(self.vocabularies[key].tolist()) for key in self._worded.values() if key in names}

    def nbytes(self, name: str) -> int:
        own = self._sets["seqTags"] if name == "seq_tag" else self._keys[self._worded.get(name, name)]
        return int(own.size * (own.dtype.itemsize if name in self._keys and own.dtype.kind in "biuf" else 100))

    def read(self, name: str, start: int, stop: int) -> Column:
        if name == "seq_tag":
            return Column(_texts(self._sets["seqTags"][start:stop]))
        key = name if name in self._keys else self._worded[name]
        offsets = self._offsets[key][start : stop + 1]
        values = self._keys[key][offsets[0] : offsets[-1]]
        if key != name:
            values = self._words(key, values)
        elif values.dtype.kind in "OS" and values.ndim == 1:
            values = _texts(values)
        elif values.dtype.kind not in "biuf":
            raise DataError(f"'{name}' holds {values.dtype}, where numbers or text are expected. Leave it out.")
        return Column(values.astype(values.dtype.newbyteorder("="), copy=False), offsets - offsets[0])

    def _words(self, key: str, numbers: Array) -> Array:
        vocabulary = self.vocabularies[key]
        if len(stray := numbers[(numbers < 0) | (numbers >= len(vocabulary))]):
            raise DataError(f"'{key}' holds {stray[0]}, and its vocabulary {len(vocabulary):,} entries. Use '{key}'.")
        return vocabulary[numbers]


def _texts(values: Array) -> Array:
    """As RETURNN reads them: up to the first zero byte."""
    return np.array([text.partition(b"\0")[0].decode() for text in values.tolist()], object)


def read_vocabularies(path: str | os.PathLike[str]) -> dict[str, list[str]]:
    """For each key of a RETURNN HDF file that has a vocabulary: what its numbers 0, 1, 2… stand for."""
    try:
        with open_table(os.fspath(path), Source(format="returnn_hdf")) as table, reading():
            assert isinstance(table, ReturnnTable)
            return {key: words.tolist() for key, words in table.vocabularies.items()}
    except DataError as error:
        raise DataError(f"{path}: {error}") from None
