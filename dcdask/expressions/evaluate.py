"""Evaluation: a `Program` knows definitions and functions, and a `Scope` applies it to rows."""

import graphlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from dcdask import limits
from dcdask.columns import Array, Column, Rows, broadcast, constant
from dcdask.errors import DataError, DcdaskError, PipelineError, suggest
from dcdask.expressions import lists
from dcdask.expressions.elementwise import ELEMENTWISE, truth
from dcdask.expressions.parse import CONSTANTS, Node, parse
from dcdask.expressions.registry import BUILT_IN, REGISTERED, Snapshot
from dcdask.hashing import fingerprint


def check_calls(text: str) -> None:
    """Refuse unknown functions, and built-in ones with the wrong number of arguments."""
    for node in parse(text).walk():
        if node.kind != "call" or node.value in REGISTERED:
            continue
        if node.value not in BUILT_IN:
            known = [name for name in [*sorted(BUILT_IN), *REGISTERED] if name.isidentifier()]
            raise PipelineError(
                f"unknown function '{node.value}' in \"{text}\". {suggest(node.value.split('.')[-1], known)} "
                "Your own functions need dcdask.register (on the command line, --functions FILE.py)."
            )
        wanted = (ELEMENTWISE.get(node.value) or lists.OF_LISTS.get(node.value) or (1,))[0]
        several = wanted is None or node.value in ("min", "max")
        if not node.args or (not several and len(node.args) != wanted):
            raise PipelineError(f'{node.value}() takes {wanted or "several"} argument(s), in "{text}".')


def check_definitions(definitions: Mapping[str, str]) -> None:
    """Refuse definitions that go round in a circle, or nest too deeply."""
    if taken := CONSTANTS.keys() & definitions:
        raise PipelineError(f"'{min(taken)}' is a built-in constant. Choose another name.")
    uses = {name: _names(parse(text)) & definitions.keys() for name, text in definitions.items()}
    try:
        order = list(graphlib.TopologicalSorter(uses).static_order())
    except graphlib.CycleError as error:
        circle = " -> ".join(reversed(error.args[1]))
        raise PipelineError(f"the definitions form a cycle: {circle}. Give the new value a new name.") from None
    depths: dict[str, int] = {}

    def depth(node: Node) -> int:
        return 1 + (depths.get(node.value, 0) if node.kind == "name" else max(map(depth, node.args), default=0))

    for name in order:
        depths[name] = depth(parse(definitions[name]))
        if depths[name] > limits.EXPRESSION_DEPTH:
            raise PipelineError(f"'{name}' nests deeper than {limits.EXPRESSION_DEPTH} levels. Simplify it.")


def _names(node: Node) -> set[str]:
    return {each.value for each in node.walk() if each.kind == "name"}


class Program:
    """Expressions with the definitions and registered functions that they reach."""

    def __init__(self, expressions: Iterable[str], definitions: Mapping[str, str] | None = None) -> None:
        self.definitions: dict[str, str] = {}
        self.functions: dict[str, Snapshot] = {}
        self.names: set[str] = set()  # the columns that must come from outside
        self._digests: dict[str, str] = {}
        todo = list(expressions)
        while todo:
            check_calls(text := todo.pop())
            for node in parse(text).walk():
                if node.kind == "call" and node.value not in BUILT_IN and node.value not in self.functions:
                    self.functions[node.value] = Snapshot.of(node.value)
                elif node.kind == "name" and node.value not in (definitions or {}):
                    self.names.add(node.value)
                elif node.kind == "name" and definitions and node.value not in self.definitions:
                    self.definitions[node.value] = definitions[node.value]
                    todo.append(definitions[node.value])

    def digest(self, text: str | None) -> str | None:
        """Names what an expression computes, whatever its spacing and its intermediate names."""
        return None if text is None else self._digest(parse(text))

    def _digest(self, node: Node) -> str:
        if node.kind == "name" and node.value in self.definitions:
            if node.value not in self._digests:
                self._digests[node.value] = self._digest(parse(self.definitions[node.value]))
            return self._digests[node.value]
        code = self.functions[node.value].digest if node.kind == "call" and node.value in self.functions else None
        return fingerprint(node.kind, repr(node.value), code, list(map(self._digest, node.args)))


class Scope:
    """The columns of some rows. Each is fetched or computed when first used, and only once."""

    def __init__(self, program: Program, rows: int, fetch: Callable[[str], Column]) -> None:
        self.program = program
        self.rows = rows
        self._fetch = fetch
        self._known: dict[str, Column] = {}
        self._inherited: set[str] = set()

    def __getitem__(self, name: str) -> Column:
        if name not in self._known:
            defined = name in self.program.definitions and name not in self._inherited
            self._known[name] = self.evaluate(self.program.definitions[name]) if defined else self._fetch(name)
        return self._known[name]

    def only(self, keep: Array) -> "Scope":
        """The scope of the rows for which `keep` is true."""
        if keep.all():
            return self
        rows = Rows(index := np.flatnonzero(keep))
        scope = Scope(self.program, len(index), lambda name: rows.of(self[name]))
        scope._inherited = self._inherited | set(self._known)
        return scope

    def without_definitions(self) -> "Scope":
        """The same rows, where every name means the fetched column."""
        return Scope(Program([]), self.rows, self._fetch)

    def evaluate(self, text: str) -> Column:
        with np.errstate(all="ignore"):
            value = self._value(parse(text))
        return value if isinstance(value, Column) else constant(value, self.rows)

    def scalar(self, text: str) -> Array:
        """The values of an expression that must give one for each row."""
        column = self.evaluate(text)
        if not column.is_scalar:
            raise PipelineError(
                f'"{text}" gives a list for each row, where one value is needed. Reduce it (any, all, sum, max), '
                "take one element, or make each element a row with `source.rows`."
            )
        return column.values

    def test(self, text: str) -> Array:
        """Whether each row passes."""
        return truth(self.scalar(text))

    def _value(self, node: Node) -> Any:
        if node.kind == "constant":
            return node.value
        if node.kind == "name":
            return self[node.value]
        args = list(map(self._value, node.args))
        try:
            return self._call(node, args)
        except DcdaskError as error:
            kind = type(error) if any(isinstance(x, Column) for x in args) else PipelineError  # no file is to blame
            raise kind(f'in "{node.text}": {error}') from error.__cause__

    def _call(self, node: Node, args: list[Any]) -> Any:
        name = node.value
        if name in self.program.functions:
            return self._call_registered(name, args)
        if name == "^" and type(args[1]) in (int, float):
            raise PipelineError("^ is not a power here, as it is in ROOT. Write ** for one, or xor(a, b) for the bits.")
        if name in ("as_list", "concatenate"):
            args = [x if isinstance(x, Column) else constant(x, self.rows) for x in args]
        if name in lists.OF_LISTS:
            return lists.OF_LISTS[name][1](*args)
        if name in lists.REDUCTIONS and len(args) == 1:
            return lists.REDUCTIONS[name](*lists.as_list(args[0]))
        if name in ("in", "not in") and isinstance(args[1], Column) and not args[1].is_scalar:
            test, reduction = ("==", "any") if name == "in" else ("!=", "all")
            return lists.REDUCTIONS[reduction](*lists.as_list(_elementwise(test, node, args)))
        return _elementwise({"min": "minimum", "max": "maximum"}.get(name, name), node, args)

    def _call_registered(self, name: str, args: list[Any]) -> Column:
        from dcdask.arrays import from_awkward, to_awkward

        def own_copy(column: Column) -> Any:  # the function may write to what it gets
            return to_awkward(column.with_values(column.values.copy()))

        try:
            function = self.program.functions[name].load()
            column = from_awkward(function(*[own_copy(a) if isinstance(a, Column) else a for a in args]), name)
        except Exception as error:
            raise PipelineError(f"the function '{name}' failed: {type(error).__name__}: {error}") from error
        if len(column) != self.rows:
            raise PipelineError(f"'{name}' returned {len(column)} values for {self.rows} rows. Return one for each.")
        return column


def _elementwise(name: str, node: Node, args: list[Any]) -> Any:
    function = ELEMENTWISE[name][1]
    columns = broadcast([(arg.text, x) for arg, x in zip(node.args, args, strict=True) if isinstance(x, Column)])
    if not columns:
        return np.asarray(function(*args)).item()
    shapes = {column.values.shape[1:] for column in columns} - {()}
    if len(shapes) > 1:
        raise DataError(f"arrays of the shapes {sorted(shapes)} cannot be combined. Index one of them.")
    widest = max(columns, key=lambda column: column.values.ndim)
    arrays = (c.values.reshape(c.values.shape + (1,) * (widest.values.ndim - c.values.ndim)) for c in columns)
    result = np.asarray(function(*[next(arrays) if isinstance(x, Column) else x for x in args]))
    if result.shape != widest.values.shape:
        result = np.broadcast_to(result, widest.values.shape).copy()
    return widest.with_values(result)
