"""Text to tree. Python's parser does the reading; nothing is ever executed."""

import ast
import functools
import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

from dcdask import limits
from dcdask.errors import PipelineError

_OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
    ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^", ast.LShift: "<<", ast.RShift: ">>",
    ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
    ast.In: "in", ast.NotIn: "not in", ast.And: "and", ast.Or: "or", ast.Not: "not", ast.Invert: "~",
    ast.USub: "negative",
}  # fmt: skip
CONSTANTS = {"pi": math.pi, "nan": math.nan, "inf": math.inf, "true": True, "false": False}
_STRING_NAME_OR_COMMENT = re.compile(r"""("(?:\\.|[^"\\])*+"?|'(?:\\.|[^'\\])*+'?)|`([^`]+)`|#.*""")
_PLAIN = re.compile(r"[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*")
_STAND_IN = "_quoted_name_"


@dataclass(frozen=True)
class Node:
    """A constant, a column's name, or a call of the function or operator `value` on `args`."""

    kind: Literal["constant", "name", "call"]
    value: Any
    args: tuple["Node", ...] = ()
    text: str = field(default="", compare=False)

    def walk(self) -> Iterator["Node"]:
        stack = [self]
        while stack:
            yield (node := stack.pop())
            stack.extend(reversed(node.args))


def quoted(name: str) -> str:
    """The expression that stands for the column `name`."""
    return f"`{name}`"


def column_name(text: str) -> str | None:
    """The column that `text` names, if that is all it does."""
    node = parse(text)
    return node.value if node.kind == "name" else None


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> Node:
    if len(text) > limits.EXPRESSION_CHARACTERS:
        raise PipelineError(f"an expression is longer than {limits.EXPRESSION_CHARACTERS:,} characters. Use `define`.")
    return _Parser(text).parse()


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.names: list[str] = []
        self.code = " ".join(_STRING_NAME_OR_COMMENT.sub(self._hide, text).strip().splitlines())
        self.encoded = self.code.encode(errors="replace")  # Python's parser counts in bytes
        self.nodes = 0

    def _hide(self, match: re.Match[str]) -> str:
        if not match[2]:
            return match[1] or ""
        self.names.append(match[2])
        return f"{_STAND_IN}{len(self.names) - 1}_"

    def _shown(self, node: ast.expr) -> str:
        code = self.encoded[node.col_offset : node.end_col_offset].decode()
        return re.sub(rf"{_STAND_IN}(\d+)_", self._reveal, code)

    def _reveal(self, match: re.Match[str]) -> str:
        name = self.names[int(match[1])]
        return name if _PLAIN.fullmatch(name) else quoted(name)

    def _error(self, cause: str) -> PipelineError:
        shown = self.text if len(self.text) < 200 else self.text[:200] + "…"
        return PipelineError(f'cannot read the expression "{shown}": {cause}')

    def parse(self) -> Node:
        if _STAND_IN in self.text:
            raise self._error(f"names must not contain {_STAND_IN}.")
        try:
            tree = ast.parse(self.code, mode="eval").body
        except (SyntaxError, ValueError) as error:
            cause = getattr(error, "msg", error)
            raise self._error(
                f"{cause}. Use Python's syntax (and, or, not, ==), with odd names in `backticks`."
            ) from None
        except (RecursionError, MemoryError):
            raise self._too_deep() from None
        return self._node(tree, 0)

    def _too_deep(self) -> PipelineError:
        return self._error(f"it nests deeper than {limits.EXPRESSION_DEPTH} levels. Group its terms in parentheses.")

    def _node(self, node: ast.expr, depth: int) -> Node:
        if depth > limits.EXPRESSION_DEPTH:
            raise self._too_deep()
        self.nodes += 1
        if self.nodes > limits.EXPRESSION_CHARACTERS:  # the middle of `a < b < c` is read twice, at each level
            raise self._error("it holds too many chained comparisons within each other. Use `define`.")
        text = self._shown(node)

        def call(function: str, *args: ast.expr) -> Node:
            return Node("call", function, tuple(map(self._node, args, itertools.repeat(depth + 1))), text)

        match node:
            case ast.Constant(value=bool() | int() | float() | str() as value):
                if isinstance(value, int) and value >= 2**64:
                    raise self._error("a number does not fit in 64 bits. Write it as a float.")
                return Node("constant", value, text=text)
            case ast.Name(id=name) if name in CONSTANTS:
                return Node("constant", CONSTANTS[name], text=text)
            case ast.Name() | ast.Attribute():
                return Node("name", self._name(node), text=text)
            case ast.UnaryOp(op=ast.UAdd(), operand=operand):
                return self._node(operand, depth + 1)
            case ast.UnaryOp(op=op, operand=operand):
                return call(_OPERATORS[type(op)], operand)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return call(_OPERATORS[type(op)], left, right)
            case ast.BoolOp(op=op, values=values):
                return call(_OPERATORS[type(op)], *values)
            case ast.IfExp(test=test, body=body, orelse=orelse):
                return call("where", test, body, orelse)
            case ast.Subscript(value=value, slice=ast.Slice(lower=lower, upper=upper, step=None) as whole):
                first, last = (ast.copy_location(ast.Constant(end), whole) for end in (0, 2**62))
                return call("[:]", value, lower or first, upper or last)
            case ast.Subscript(value=value, slice=index):
                return call("[]", value, index)
            case ast.Call(func=ast.Name() | ast.Attribute() as function, args=args, keywords=[]):
                return call(self._name(function), *args)
            case ast.Compare(left=left, ops=ops, comparators=rights) if all(type(op) in _OPERATORS for op in ops):
                self._check_precedence(node)
                tests = []
                for a, sign, b in zip([left, *rights], (_OPERATORS[type(each)] for each in ops), rights, strict=False):
                    if isinstance(b, ast.List | ast.Tuple | ast.Set) and sign in ("in", "not in"):
                        tests.append(call(f"{sign} []", a, *b.elts))
                    else:
                        tests.append(call(sign, a, b))
                return tests[0] if len(tests) == 1 else Node("call", "and", tuple(tests), text)
        raise self._error(f'"{text}" is not supported. Register a Python function for it (docs/expressions.md).')

    def _name(self, node: ast.expr) -> str:
        members = []
        while isinstance(node, ast.Attribute):
            members.append(node.attr)
            node = node.value
        if not isinstance(node, ast.Name):
            raise self._error("only a name can stand before a dot. Write Jet.PT[0], not Jet[0].PT.")
        name = ".".join([node.id, *reversed(members)])
        return re.sub(rf"{_STAND_IN}(\d+)_", lambda match: self.names[int(match[1])], name)

    def _check_precedence(self, node: ast.Compare) -> None:
        """`a > 1 & b < 2` means `a > (1 & b) < 2` to Python, and never to its author."""
        operands = [node.left, *node.comparators]
        for place, operand in enumerate(operands):
            if not (isinstance(operand, ast.BinOp) and isinstance(operand.op, ast.BitAnd | ast.BitOr)):
                continue
            enclosed = operand.col_offset > node.col_offset if place == 0 else self._follows_parenthesis(operand)
            bit_test = place == 0 and len(operands) == 2 and isinstance(operand.right, ast.Constant)
            if not (enclosed or bit_test):
                raise self._error("& and | bind tighter than a comparison. Write `and` and `or`, or add parentheses.")

    def _follows_parenthesis(self, node: ast.expr) -> bool:
        return self.encoded[: node.col_offset].rstrip().endswith(b"(")
