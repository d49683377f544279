"""From Python code on NumPy and Awkward arrays to dcdask's expressions, tree to tree. Nothing is executed."""

import ast
import re
from collections.abc import Mapping
from typing import Any

from dcdask import limits
from dcdask.errors import PipelineError
from dcdask.expressions import quoted
from dcdask.expressions.parse import CONSTANTS
from dcdask.expressions.registry import REGISTERED
from dcdask.migration import array_calls as known

_MODULES = ("np", "numpy", "ak", "awkward", "math")
_CASTS = {r"u?int\d*": "int(x)", r"float\d*|double": "float(x)", r"bool_?": "x != 0"}
_BITS = ast.BitAnd | ast.BitOr


class Translator:
    """Translates the expressions of one config, in the order in which they are defined."""

    def __init__(self) -> None:
        self.names: set[str] = set()  # all that were read
        self.indexes = False  # whether a list was indexed by another
        self._vectors: dict[str, ast.Tuple] = {}

    def text(self, code: str | ast.expr) -> str:
        return ast.unparse(self._number(tree_of(code) if isinstance(code, str) else code))

    def definition(self, name: str, code: str) -> str | None:
        """None for a four-vector, which is written out wherever it is used."""
        value = self._value(tree_of(code))
        if isinstance(value, ast.Tuple):
            self._vectors[name] = value
            return None
        return ast.unparse(value)

    def cuts(self, code: str) -> list[str]:
        """A selection as one cut for each test that `&` joins, so that the ledger counts them apart."""
        whole = self._number(tree_of(code))
        joined = isinstance(whole, ast.BoolOp) and isinstance(whole.op, ast.And)
        return list(dict.fromkeys(map(ast.unparse, whole.values if joined else [whole])))  # type: ignore[attr-defined]

    def _number(self, node: ast.expr) -> ast.expr:
        value = self._value(node)
        if isinstance(value, ast.Tuple):
            raise _refusal(node, "is a four-vector; take a member such as .pt")
        return value

    def _value(self, node: ast.expr) -> ast.expr:
        """A tuple stands for a four-vector."""
        match node:
            case ast.Constant(value=bool() | int() | float() | str()):
                return node
            case ast.Name(id="aux_training_"):
                raise _refusal(node, "differs between training and validation; use a `transform` of the loader")
            case ast.Name(id=name):
                self.names.add(name)
                return self._vectors.get(name) or ast.Name(quoted(name) if name in CONSTANTS else name)
            case ast.Attribute(value=ast.Name(id=module), attr=name) if module in _MODULES and name in known.CONSTANTS:
                return _filled(known.CONSTANTS[name])
            case ast.Attribute(value=value, attr=name) if name in known.VECTOR_MEMBERS:
                return self._member(value, name)
            case ast.UnaryOp(op=op, operand=operand):
                inner = self._number(operand)
                return ast.UnaryOp(ast.Not() if isinstance(op, ast.Invert) and _is_test(inner) else op, inner)
            case ast.BinOp(op=op) if not isinstance(op, ast.MatMult):
                return self._binary(node)
            case ast.Compare(left=left, ops=[op], comparators=[right]) if not isinstance(op, ast.Is | ast.IsNot):
                return _enclosing(ast.Compare(self._number(left), [op], [self._number(right)]))
            case ast.Compare():
                raise _refusal(node, "is not a single comparison; put each comparison in parentheses")
            case ast.Subscript():
                return self._subscript(node)
            case ast.Call():
                return self._call(node)
        raise _refusal(node)

    def _binary(self, node: ast.BinOp) -> ast.expr:
        left, right = self._value(node.left), self._value(node.right)
        if isinstance(left, ast.Tuple) and isinstance(right, ast.Tuple) and isinstance(node.op, ast.Add | ast.Sub):
            return _bounded(ast.Tuple([ast.BinOp(a, node.op, b) for a, b in zip(left.elts, right.elts, strict=True)]))
        if isinstance(left, ast.Tuple) or isinstance(right, ast.Tuple):
            raise _refusal(node)
        if isinstance(node.op, ast.BitAnd | ast.BitOr) and _is_test(left) and _is_test(right):
            op = ast.And() if isinstance(node.op, ast.BitAnd) else ast.Or()
            same = isinstance(left, ast.BoolOp) and isinstance(left.op, type(op))
            return ast.BoolOp(op, [*(left.values if same else [left]), right])  # type: ignore[attr-defined]
        if isinstance(node.op, ast.BitXor):
            return ast.Call(ast.Name("xor"), [left, right], [])
        return ast.BinOp(left, node.op, right)

    def _member(self, node: ast.expr, name: str) -> ast.expr:
        vector = self._value(node)
        if not isinstance(vector, ast.Tuple):
            raise _refusal(ast.Attribute(node, name))
        return _filled(known.VECTOR_MEMBERS[name], **dict(zip(known.COMPONENTS, vector.elts, strict=True)))

    def _subscript(self, node: ast.Subscript) -> ast.expr:
        value, index = node.value, node.slice
        match index:
            case ast.Tuple(elts=[ast.Slice(lower=None, upper=None, step=None) | ast.Constant(), inner]) if ast.unparse(
                index.elts[0]
            ) in (":", "..."):
                return self._within_rows(value, inner)
            case ast.Constant(value=0 | 1) if isinstance(value, ast.Call) and _called(value) == "broadcast_arrays":
                if len(value.args) == 2:
                    wanted, other = map(self._number, value.args[:: -1 if index.value else 1])
                    return _filled("x + zeros_like(other)", x=wanted, other=other)
            case ast.Name() | ast.Compare() | ast.BinOp() | ast.Call() | ast.Subscript() | ast.UnaryOp(op=ast.Invert()):
                self.indexes |= not _is_test(at := self._number(index))
                return ast.Subscript(self._number(value), at)
        raise _refusal(node, "picks among rows, not within each")

    def _within_rows(self, value: ast.expr, index: ast.expr) -> ast.expr:
        """`value[:, index]`."""
        if ast.unparse(index) in ("None", "np.newaxis"):  # one value for each row broadcasts as it is
            return self._number(value)
        if isinstance(index, ast.Slice) and index.step is None:
            ends = (end and self._number(end) for end in (index.lower, index.upper))
            return ast.Subscript(self._number(value), ast.Slice(*ends))
        if not re.fullmatch(r"-?\d+", ast.unparse(index)):
            raise _refusal(index, "is not a whole number or a slice without a step")
        if isinstance(value, ast.Call) and _called(value) == "pad_none" and isinstance(index, ast.Constant):
            value = arguments_of(value, "x, target, axis=1, clip=False")["x"]  # past the end is missing anyway
        return ast.Subscript(self._number(value), index)

    def _call(self, node: ast.Call) -> ast.expr:
        name = _called(node)
        match node.func, node.args:
            case ast.Name(), arguments if name in REGISTERED and not node.keywords:
                return ast.Call(node.func, list(map(self._number, arguments)), [])
            case ast.Attribute(value=value, attr="astype"), [dtype]:
                return self._cast(value, dtype)
            case ast.Attribute(value=value, attr=method), [other] if method in known.VECTOR_METHODS:
                sides = {"": value, "other_": other}
                ends = {side + key: self._member(each, key) for side, each in sides.items() for key in ("eta", "phi")}
                return _filled(known.VECTOR_METHODS[method], **ends)
            case _, [value] if any(re.fullmatch(pattern, name) for pattern in _CASTS):
                return self._cast(value, node.func)
            case _, [ast.Call(func=ast.Name(id="len")), *_] if name in ("ones", "zeros"):
                return ast.Constant(float(name == "ones"))
            case _, [value, ast.List(elts=edges)] if name == "digitize" and not node.keywords and _rises(edges):
                terms = [_filled("x >= edge", x=self._number(value), edge=edge) for edge in edges]
                return _filled("count(concatenate(*terms))", terms=ast.List(terms))
        if name == "values_astype":
            return self._cast(*arguments_of(node, "x, to").values())
        if call := known.CALLS.get(name) or known.VECTORS.get(name):
            return self._known_call(node, call)
        raise _refusal(node.func, "has no counterpart; register a function of that name, and pass it with --functions")

    def _known_call(self, node: ast.Call, call: known.Call) -> ast.expr:
        given = arguments_of(node, call.parameters)
        if "axis" in given and ast.unparse(given["axis"]) not in ("1", "-1"):
            raise _refusal(node, "works across rows; only axis=1 works within each")
        values: dict[str, ast.expr] = {}
        for name in given.keys() & set(re.findall(r"\w+", call.template)):
            if isinstance(value := given[name], ast.List | ast.Tuple) != (name in ("arrays", "test_elements")):
                raise _refusal(node)
            several = isinstance(value, ast.List | ast.Tuple)
            values[name] = ast.List(list(map(self._number, value.elts))) if several else self._number(value)  # type: ignore[attr-defined]
        self.indexes |= "indices" in values
        keeps = _called(node).startswith("arg") and ast.unparse(given.get("keepdims", ast.Constant(0))) in ("True", "1")
        return _filled(f"as_list({call.template})" if keeps else call.template, **values)

    def _cast(self, value: ast.expr, dtype: ast.expr) -> ast.expr:
        name = ast.unparse(dtype).strip("'").rpartition(".")[2]
        for pattern, template in _CASTS.items():
            if re.fullmatch(pattern, name):
                return _filled(template, x=self._number(value))
        raise _refusal(dtype, "is not a known type")


def tree_of(code: str) -> ast.expr:
    if len(code) > limits.EXPRESSION_CHARACTERS:
        raise PipelineError(f"it is longer than {limits.EXPRESSION_CHARACTERS:,} characters")
    try:
        return ast.parse(code.strip(), mode="eval").body
    except (SyntaxError, ValueError, MemoryError) as error:
        raise PipelineError(f"it is not a Python expression ({getattr(error, 'msg', error)})") from None


def arguments_of(node: ast.Call, parameters: str) -> dict[str, ast.expr]:
    """The call's arguments by name, with the defaults of this signature. `None` also means the default."""
    pairs = [parameter.partition("=") for parameter in parameters.replace("inf", "np.inf").split(", ")]
    names = [name for name, _, _ in pairs]
    given = dict(zip(names, node.args, strict=False)) | {str(each.arg): each.value for each in node.keywords}
    given = {name: value for name, value in given.items() if name == "axis" or ast.unparse(value) != "None"}
    bound = {name: tree_of(default) for name, _, default in pairs if default} | given
    if len(node.args) > len(names) or bound.keys() != set(names):
        raise _refusal(node, f"has other arguments than ({parameters})")
    return {name: bound[name] for name in names}


def _called(node: ast.Call) -> str:
    match node.func:
        case (
            ast.Name(id=name) | ast.Attribute(value=ast.Name(id="np" | "numpy" | "ak" | "awkward" | "math"), attr=name)
        ):
            return name
    return ""


def _is_test(node: ast.expr) -> bool:
    return isinstance(node, ast.Compare | ast.BoolOp) or isinstance(getattr(node, "op", None), ast.Not)


def _rises(edges: list[ast.expr]) -> bool:
    try:
        numbers = [float(ast.unparse(edge)) for edge in edges]
    except ValueError:
        return False
    return bool(numbers) and numbers == sorted(numbers)


def _enclosing(test: ast.Compare) -> ast.Compare:
    """dcdask wants parentheses around `a & b` in a comparison, which Python does not need."""
    left, right = (
        ast.Name(f"({ast.unparse(side)})") if isinstance(getattr(side, "op", None), _BITS) else side
        for side in (test.left, *test.comparators)
    )
    return ast.Compare(left, test.ops, [right])


class _Filler(ast.NodeTransformer):
    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values

    def visit_Name(self, node: ast.Name) -> Any:
        return self.values.get(node.id, node)

    def visit_Starred(self, node: ast.Starred) -> Any:
        return self.visit(node.value).elts

    def visit_IfExp(self, node: ast.IfExp) -> Any:
        if not isinstance(choice := self.visit(node.test), ast.Constant):
            raise _refusal(choice, "is neither True nor False")
        return self.visit(node.body if choice.value else node.orelse)

    def visit_Compare(self, node: ast.Compare) -> Any:
        self.generic_visit(node)
        return _enclosing(node)


def _filled(template: str, /, **values: ast.expr) -> ast.expr:
    return _bounded(_Filler(values).visit(tree_of(template)))


def _bounded(node: ast.expr) -> ast.expr:
    """Templates repeat their arguments, so calls within calls could grow without end."""
    if len(ast.unparse(node)) > limits.EXPRESSION_CHARACTERS:
        raise PipelineError("it grows too long; give its parts names of their own")
    return node


def _refusal(node: ast.expr, cause: str = "has no counterpart") -> PipelineError:
    return PipelineError(f"`{ast.unparse(node)[:200]}` {cause}")
