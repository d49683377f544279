"""Predictions as one Parquet table. Tasks write pieces beside it, which a rerun reuses."""

import contextlib
import itertools
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import awkward as ak
import pyarrow as pa
import pyarrow.parquet as pq

from dcdask.arrays import to_awkward
from dcdask.columns import Column, Columns, concatenate
from dcdask.errors import UsageError
from dcdask.serving.files import replacing
from dcdask.serving.scores import Scorer, require_same_columns
from dcdask.view.slabs import Read

_KEY = b"dcdask_predictions"
_GROUP_ROWS = 500_000


@dataclass(frozen=True)
class TableWriter:
    scorer: Scorer
    path: Path

    @property
    def _pieces(self) -> Path:
        return self.path.with_name(f".{self.path.name}.pieces")

    def _scored(self, reads: Sequence[Read]) -> Any:
        return contextlib.closing(self.scorer.scored(reads, ["source_file", *self.scorer.row_key]))

    def _key(self, reads: Sequence[Read], first: Columns) -> str:
        return self.scorer.key(reads, first, list(dict.fromkeys(slab.path for slab, _, _ in reads)))

    def key(self, reads: Sequence[Read]) -> str:
        """The name that these blocks' piece would get."""
        with self._scored(reads) as batches:
            return self._key(reads, next(batches))

    def __call__(self, reads: Sequence[Read]) -> tuple[bool, Path]:
        """Write a piece unless it is there. Gives whether it did, and the piece."""
        with self._scored(reads) as batches:
            first = next(batches)
            piece = self._pieces / self._key(reads, first)
            if piece.exists():
                return False, piece
            table = pa.table({name: _arrow(column) for name, column in concatenate([first, *batches]).items()})
        with replacing(piece) as draft, pa.ipc.new_file(str(draft), table.schema) as file:
            file.write_table(table)
        return True, piece

    def found(self) -> list[str]:
        """The keys of the pieces that the present table was made of. Any other file there is refused."""
        if not self.path.exists():
            return []
        with contextlib.suppress(OSError, pa.ArrowException, KeyError):
            return (pq.read_metadata(self.path).metadata or {})[_KEY].decode().split()
        raise UsageError(
            f"{self.path} is not a table of dcdask's predictions, or is damaged, so it is not replaced. "
            "Choose another output, or delete it."
        )

    def join(self, pieces: Sequence[Path]) -> None:
        """Make the table of its pieces, and delete those."""
        with replacing(self.path) as draft:
            tables = (pa.ipc.open_file(pa.py_buffer(piece.read_bytes())).read_all() for piece in pieces)
            first = next(tables)
            texts = [field.name for field in first.schema if pa.types.is_large_string(field.type)]
            with pq.ParquetWriter(draft, first.schema, use_dictionary=texts, write_page_checksum=True) as writer:
                for group in _grouped(itertools.chain([first], tables)):
                    writer.write_table(group)
                writer.add_key_value_metadata({_KEY: " ".join(piece.name for piece in pieces)})
        shutil.rmtree(self._pieces, ignore_errors=True)

    def columns(self) -> list[str]:
        return list(pq.read_schema(self.path).names)


def _arrow(column: Column) -> Any:
    if column.is_scalar:
        return pa.array(column.values, pa.large_string() if column.is_text else None)
    return ak.to_arrow(to_awkward(column), extensionarray=False)


def _grouped(tables: Iterable[Any]) -> Iterable[Any]:
    held: list[Any] = []
    names: list[str] = []
    rows = 0
    for table in tables:
        require_same_columns(names := names or table.column_names, table.column_names)
        held.append(table.select(names))
        if (rows := rows + len(table)) >= _GROUP_ROWS:
            yield pa.concat_tables(held)
            held, rows = [], 0
    if held:
        yield pa.concat_tables(held)
