"""From a table's entries to rows: defaults, `source.rows` and `source.lists`."""

import contextlib
import functools
import re
import weakref
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from dcdask.columns import Array, Column, Rows, broadcast, constant, offsets_of, owners, positions
from dcdask.errors import DataError, listing, suggest
from dcdask.expressions import Program, Scope, lists
from dcdask.pipeline.source import Constant, Default, IndexTable, Source
from dcdask.sources.paths import PathValues, column_of
from dcdask.sources.table import Table, plain_name, reading


class AbsentColumnError(DataError):
    """The file lacks a column that the pipeline uses."""


class RowSource:
    """A table as a pipeline sees it. It notes which columns and defaults were used."""

    def __init__(self, table: Table, source: Source, constants: PathValues) -> None:
        self.table, self.source, self.constants = table, source, constants
        self.used: set[str] = set()
        self.defaulted: set[str] = set()
        self._is_list: dict[str, bool] = {}

    def is_list(self, name: str) -> bool:
        if name not in self._is_list:
            self._is_list[name] = False
            with contextlib.suppress(DataError), reading(name):
                self._is_list[name] = self.table.read(name, 0, 0).offsets is not None
        return self._is_list[name]

    def provenance(self, row_key: Sequence[str]) -> list[str]:
        """What a part must store of where its rows came from. The file is known unless the part mixes files."""
        return [*row_key, "source_file"] if self.table.path.members else [n for n in row_key if n != "source_id"]

    def members(self, collection: str) -> list[str]:
        return [name for name in self.table.names if _is_member(name, collection)]

    def first_list(self, collection: str, preferred: set[str]) -> str:
        """A column that gives the collection's lengths; if possible one that is read anyway."""
        for name in sorted(self.members(collection), key=lambda name: name not in preferred):
            if self.is_list(name):
                return name
        prefixes = {re.split(r"[_.]", name)[0] for name in self.table.names}
        raise AbsentColumnError(f"it has no collection of lists named '{collection}'. {suggest(collection, prefixes)}")

    def entries(self, program: Program, start: int, stop: int) -> Scope:
        """A scope with one row for each entry."""

        known_offsets: dict[int, Array] = {}

        def shared(column: Column) -> Column:
            """Lists of equal lengths get the same offsets, so that work on those is done once."""
            if column.offsets is None:
                return column
            known = known_offsets.setdefault(len(column.values), column.offsets)
            return Column(column.values, known) if np.array_equal(known, column.offsets) else column

        def fetch(name: str) -> Column:
            if name in self.table.provenance:
                with reading():
                    return self.table.read(name, start, stop)
            if isinstance(value := self.constants.get(name), list):
                return Column(column_of(value).values[start:stop])
            if value is not None:
                return constant(value, stop - start)
            if name == "source_entry":
                return Column(np.arange(start, stop))
            if (own := self._spelt(name, program)) is not None:
                self.used.add(own)
                with reading(own):
                    column = self.table.read(own, start, stop)
                if 0 in (shape := column.values.shape[1:]):
                    raise DataError(f"its column '{own}' has the shape {shape}, and so no values. Leave it out.")
                return shared(column)
            if name in self.source.defaults:
                self.defaulted.add(name)
                return self._default(name, self.source.defaults[name], fetched)
            known = [*self.table.names, *program.definitions, *self.constants]
            raise AbsentColumnError(
                f"it has no column '{name}'. {suggest(name, known)} "
                "If only some files lack it, give it a value in `source.defaults`."
            )

        raw = Scope(Program([]), stop - start, fetch)
        fetched = weakref.proxy(raw)  # a cycle would keep its arrays until the garbage collector comes by
        return Scope(program, stop - start, raw.__getitem__)

    def _spelt(self, name: str, program: Program) -> str | None:
        """The table's name for a column. One in another letter case may be another column, and so is not taken."""
        if name in self.table.names:
            return name
        alike = [own for own in self._by_folded_name.get(plain_name(name).casefold(), ()) if own not in program.names]
        if len(same := [own for own in alike if plain_name(own) == plain_name(name)]) == 1:
            return same[0]
        if alike:
            raise AbsentColumnError(
                f"it has no column '{name}', but has {listing(map(repr, alike))}. Names differ by letter case: "
                "write it as the file does; where CSV files disagree, use `source.rename`."
            )
        return None

    @functools.cached_property
    def _by_folded_name(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in self.table.names:
            found[plain_name(name).casefold()].append(name)
        return found

    def _default(self, name: str, default: Default, raw: Scope) -> Column:
        """One value for each entry; or for each element, where all columns with the name's prefix are lists."""
        like = default.like
        siblings = self.members(re.split(r"[_.]", name)[0])
        if like is None and siblings and all(map(self.is_list, siblings)):
            like = siblings[0]
        shape = raw[like] if like else Column(np.empty(raw.rows))
        return shape.with_values(constant(default.value, len(shape.values), _narrow(default.value)).values)

    def rows(self, entries: Scope) -> Scope:
        """The scope of the rows that these entries give."""
        if self.source.rows is None:
            return entries
        elements = _Elements(self, entries, self.source.rows)
        return Scope(entries.program, len(elements.owner), elements.fetch)


def _is_member(name: str, collection: str) -> bool:
    return name == collection or name.startswith((f"{collection}_", f"{collection}."))


def _narrow(value: Constant) -> str | None:
    """The least type for a default, so that it does not widen the column of the files that have it."""
    if isinstance(value, float):
        return "float32" if value != value or (abs(value) < 1e38 and float(np.float32(value)) == value) else None
    return np.min_scalar_type(value).name if type(value) is int else None


class _Elements:
    """The elements of one collection as rows."""

    def __init__(self, origin: RowSource, entries: Scope, collection: str) -> None:
        self.origin, self.collection = origin, collection
        self.raw = entries.without_definitions()
        self.lead = origin.first_list(collection, entries.program.names)
        _, self.offsets = lists.as_list(self.raw[self.lead])
        self.owner = owners(self.offsets)
        self.repeat = Rows(self.owner)
        self._grouped: dict[str, tuple[Array, Array]] = {}

    def fetch(self, name: str) -> Column:
        if name == "source_element":
            return Column(positions(self.offsets))
        for prefix, table in self.origin.source.lists.items():
            if _is_member(name, prefix) and name != prefix:
                return self._through(prefix, table, name[len(prefix) + 1 :])
        column = self.raw[name]
        if column.offsets is None or not _is_member(name, self.collection):
            return self.repeat.of(column)
        broadcast([(self.lead, self.raw[self.lead]), (name, column)])
        return Column(column.values)

    def _find(self, collection: str, member: str) -> str | None:
        known = self.origin.table.names, self.origin.source.defaults
        return next(
            (n for n in (f"{collection}_{member}", f"{collection}.{member}") if any(n in k for k in known)), None
        )

    def _index(self, table: IndexTable, member: str) -> tuple[str, Column]:
        name = self._find(table.table, member) or (
            member if _is_member(member, table.table) else f"{table.table}_{member}"
        )
        column = self.raw[name]
        if column.offsets is None or column.values.dtype.kind not in "iu":
            raise DataError(f"'{name}' is not a list of indices, which `source.lists` needs. Name another column.")
        return name, column

    def _through(self, prefix: str, table: IndexTable, member: str) -> Column:
        """A member of the collections that the table points at, or else of the table itself."""
        owner = self._index(table, table.owner)
        found = [(name, index) for taken, index in table.take.items() if (name := self._find(taken, member))]
        if len(found) > 1:
            raise DataError(
                f"'{prefix}_{member}' could be {found[0][0]} or {found[1][0]}. Take them in separate lists."
            )
        if found:
            name, column = found[0][0], lists.index(self.raw[found[0][0]], self._index(table, found[0][1])[1])
        else:
            name = self._find(table.table, member) or f"{next(iter(table.take), table.table)}_{member}"
            column = self.raw[name]
        column = broadcast([owner, (name, column)])[1]
        if prefix not in self._grouped:
            self._grouped[prefix] = self._group(owner[1])
        lines, offsets = self._grouped[prefix]
        return Column(column.values[lines], offsets)

    def _group(self, owner: Column) -> tuple[Array, Array]:
        """The table's lines in the order of their rows, and each row's offsets among them."""
        index, offsets = lists.as_list(owner)
        index, entry = index.astype(np.int64), owners(offsets)
        lines = np.flatnonzero((index >= 0) & (index < np.diff(self.offsets)[entry]))
        rows = self.offsets[entry[lines]] + index[lines]
        return lines[np.argsort(rows, kind="stable")], offsets_of(np.bincount(rows, minlength=len(self.owner)))
