"""What a file holds, in the names and types that a pipeline sees."""

import contextlib
import fnmatch
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from dcdask import markup
from dcdask.columns import Field
from dcdask.errors import DataError
from dcdask.expressions import Program
from dcdask.pipeline import Pipeline
from dcdask.pipeline.source import Source
from dcdask.sizes import format_bytes
from dcdask.sources import access
from dcdask.sources.listed import Listed
from dcdask.sources.paths import path_values
from dcdask.sources.rows import RowSource
from dcdask.sources.table import format_of, naming, open_table, reading

UNUSABLE = "unusable"


@dataclass(frozen=True)
class ColumnFacts:
    name: str
    type: str
    nbytes: int  # in memory
    problem: str | None = None


@dataclass(frozen=True)
class TableFacts:
    tree: str | None
    entries: int
    columns: list[ColumnFacts]
    problem: str | None = None

    def heading(self) -> str:
        counts = f"{markup.counted(self.entries, 'entry', 'entries')}, {markup.counted(len(self.columns), 'column')}"
        return (f"{self.tree}: " if self.tree else "") + (self.problem or counts)

    def lines(self) -> list[list[str]]:
        return [[each.name, each.type, each.problem or format_bytes(each.nbytes)] for each in self.columns]


@dataclass(frozen=True)
class Inspection:
    """A file's tables: one for each tree of a ROOT file, else one."""

    file: str
    format: str
    tables: list[TableFacts]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        sections = [f"{self.file} ({self.format})"]
        for table in self.tables:
            lines = table.lines()
            names, types = (max((len(line[at]) for line in lines), default=0) for at in (0, 1))
            sections.append("\n".join([table.heading(), *(f"  {a:{names}}  {b:{types}}  {c}" for a, b, c in lines)]))
        return "\n\n".join(sections)

    def _repr_html_(self) -> str:
        header = ["column", "type", "in memory"]
        tables = (markup.folded(each.heading(), markup.table(header, each.lines(), 5000)) for each in self.tables)
        return markup.card(self.file, self.format, *tables)


def inspect_file(path: Listed, source: Source, patterns: Sequence[str] = ()) -> Inspection:
    """With `patterns`, only the columns whose names match one."""
    with naming(path.name):
        kind = "memory" if path.in_memory else format_of(path, source)
        trees: Sequence[str | None] = trees_to_choose_from(path, source) or [source.tree]
        tables = []
        for tree in trees:
            try:
                tables.append(_table(path, source.model_copy(update={"tree": tree}), patterns))
            except DataError as error:
                if len(trees) == 1:
                    raise
                tables.append(TableFacts(tree, 0, [], str(error)))
    return Inspection(path.name, kind, tables)


@contextlib.contextmanager
def origin_of(path: Listed, source: Source) -> Iterator[RowSource]:
    constants = path_values(Pipeline(source=source, inputs={"entry": "source_entry"}), path)
    with open_table(path, source) as table:
        yield RowSource(table, source, constants)


def names_in(origin: RowSource) -> list[str]:
    """The file's own columns, and those that its path or its list gives."""
    return list(dict.fromkeys([*origin.table.names, *(name for name in origin.constants if name != "source_file")]))


def trees_to_choose_from(path: Listed, source: Source) -> list[str]:
    """Those of a ROOT file for which none is named. A bad file has none: opening it as a table says why."""
    with contextlib.suppress(DataError), reading():
        if source.tree is None and not path.in_memory and format_of(path, source) == "root":
            from dcdask.sources.root import trees_in

            with access.open_file(path) as file:
                return trees_in(file)
    return []


def _table(path: Listed, source: Source, patterns: Sequence[str]) -> TableFacts:
    with origin_of(path, source) as origin:
        scope, table, columns = origin.entries(Program([]), 0, 0), origin.table, []
        for name in names_in(origin):
            if patterns and not any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns):
                continue
            try:
                kind = Field.of(scope[name]).describe()
                with reading(name):
                    columns.append(ColumnFacts(name, kind, table.nbytes(name) if name in table.names else 0))
            except DataError as error:
                columns.append(ColumnFacts(name, UNUSABLE, 0, str(error)))
        return TableFacts(source.tree, table.entries, columns)
