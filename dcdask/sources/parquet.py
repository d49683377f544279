"""Parquet files, through pyarrow. Members of structs are named as `Jet.pt`."""

import bisect
import functools
import itertools
import re
from collections.abc import Collection, Iterator
from typing import Any, BinaryIO

import awkward as ak
import pyarrow as pa
import pyarrow.parquet as pq

from dcdask.arrays import from_awkward
from dcdask.columns import Column, concatenate, take
from dcdask.errors import DataError
from dcdask.pipeline.source import Source
from dcdask.sources.table import Table

_BATCH_BYTES = 500_000


class ParquetTable(Table):
    def __init__(self, file: BinaryIO, path: str, source: Source) -> None:
        super().__init__(file, path, source)
        if file.read(4) != b"PAR1":
            raise DataError("it is not a Parquet file. Check the list of files, or set `source.format`.")
        self._parquet = pq.ParquetFile(file, buffer_size=2**18, pre_buffer=False, page_checksum_verification=True)
        about = self._parquet.metadata
        self._groups = [about.row_group(number) for number in range(about.num_row_groups)]
        self._edges = [0, *itertools.accumulate(group.num_rows for group in self._groups)]
        leaves = [about.schema.column(number).path for number in range(about.num_columns)]
        self._leaves = {re.sub(r"\.list\.(item|element)\b", "", leaf): (n, leaf) for n, leaf in enumerate(leaves)}
        self._cursors: dict[str, tuple[int, Column, Iterator[Column]]] = {}
        self.entries, self.names = about.num_rows, self._leaves

    def nbytes(self, name: str) -> int:
        chunks = [group.column(self._leaves[name][0]) for group in self._groups]
        return sum(max(chunk.total_uncompressed_size, 4 * chunk.num_values) for chunk in chunks)

    def boundaries(self, names: Collection[str]) -> list[int]:
        return self._edges

    def can_seek(self, entry: int) -> bool:
        return entry in self._edges

    def read(self, name: str, start: int, stop: int) -> Column:
        """A row group can only be read from its start, so each column keeps its place between calls."""
        if start == stop:
            return _column(self._parquet.read_row_groups([], [self._leaves[name][1]]), name)
        group = bisect.bisect_right(self._edges, start) - 1
        if name not in self._cursors or not self._edges[group] <= self._cursors[name][0] <= start:
            batches = self._batches(name, group)
            self._cursors[name] = (self._edges[group], next(batches), batches)
        first, batch, batches = self._cursors[name]
        pieces = []
        while True:
            if first + len(batch) > start:
                pieces.append(take({name: batch}, slice(max(start - first, 0), min(stop - first, len(batch)))))
            if first + len(batch) >= stop:
                break
            first, batch = first + len(batch), next(batches)
        self._cursors[name] = (first, batch, batches)
        return concatenate(pieces)[name]

    def _batches(self, name: str, group: int) -> Iterator[Column]:
        """It does not refer to the table, which would then outlive its task in a cycle."""
        rows = max(1, _BATCH_BYTES * self.entries // max(self.nbytes(name), 1))
        read = functools.partial(self._parquet.iter_batches, rows, columns=[self._leaves[name][1]], use_threads=False)
        return (_column(batch, name) for number in range(group, len(self._groups)) for batch in read([number]))


def _column(batch: Any, name: str) -> Column:
    values = batch.column(0)
    if isinstance(values, pa.ChunkedArray):
        values = pa.array([], getattr(values.type, "storage_type", values.type))
    array = ak.from_arrow(values)
    while len(array.fields) == 1:
        array = array[array.fields[0]]
    return from_awkward(array, name)
