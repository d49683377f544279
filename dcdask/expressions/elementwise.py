"""Operators and functions that work value by value, on arrays of one length or on constants."""

import functools
import operator
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from dcdask.errors import DataError, PipelineError

Function = Callable[..., Any]


def kind(x: Any) -> str:
    """NumPy's letter for the type of an array or constant; `O` for strings."""
    if isinstance(x, np.ndarray | np.generic):
        return x.dtype.kind
    return {bool: "b", int: "i", float: "f", str: "O"}[type(x)]


def truth(x: Any) -> Any:
    """Whether each value is true. Zero and NaN are not."""
    if kind(x) == "O":
        raise PipelineError("a string is neither true nor false. Compare it with something.")
    return x if kind(x) == "b" else np.logical_and(x != 0, x == x)


def _numbers(*args: Any) -> None:
    if any(kind(x) == "O" for x in args):
        raise PipelineError("this needs numbers, not strings. Convert with int() or float().")


def widened(*args: Any) -> list[Any]:
    """The arguments in types that do not wrap: float32 or wider, or 64-bit integers."""
    _numbers(*args)
    args = tuple(x.astype(np.float32) if getattr(x, "dtype", None) == np.float16 else x for x in args)
    if any(kind(x) == "f" for x in args):
        return [float(x) if isinstance(x, int) else x for x in args]
    args = tuple(map(np.asarray, args))
    if any(x.max(initial=0) >= 2**63 for x in args if x.dtype == np.uint64):
        if any(x.min(initial=0) < 0 for x in args):
            raise DataError("it mixes negative integers with ones beyond 2**63. Convert with float().")
        return [np.asarray(x, np.uint64) for x in args]
    return [np.asarray(x, np.int64) for x in args]


def _real(function: Function) -> Function:
    """A function whose result is a float: float32 where that is what it was given."""

    def call(*args: Any) -> Any:
        args = tuple(widened(*args))
        if not any(isinstance(x, np.ndarray) and kind(x) == "f" for x in args):
            args = tuple(np.asarray(x, np.float64) for x in args)
        return function(*args)

    return call


def _exact(function: Function) -> Function:
    return lambda *args: function(*widened(*args))


def _checked(function: Function, estimate: Function | None = None) -> Function:
    """Arithmetic that refuses to overflow 64-bit integers."""

    def call(*args: Any) -> Any:
        args = tuple(widened(*args))
        result = function(*args)
        if kind(result) != "f":
            rough = (estimate or function)(*[np.asarray(x, np.float64) for x in args])
            if not np.all(np.abs(rough - result) < 2.0**62):
                raise DataError("the result does not fit a 64-bit integer. Convert a term with float().")
        return result

    return call


def _power(base: Any, exponent: Any) -> Any:
    if kind(exponent) == "i" and np.any(np.less(exponent, 0)):
        return _real(np.power)(base, exponent)
    return _checked(operator.pow if isinstance(base, np.ndarray) else np.power)(base, exponent)


def _dividing(function: Function) -> Function:
    def call(a: Any, b: Any) -> Any:
        result = function(*widened(a, b))
        return np.where(b == 0, np.nan, result) if kind(result) != "f" and np.any(b == 0) else result

    return call


def _bits(function: Function) -> Function:
    def call(a: Any, b: Any) -> Any:
        if "f" in (kind(a), kind(b)):
            raise PipelineError("& | ^ need truth values or integers. Put comparisons in parentheses, or use and, or.")
        return function(a, b) if kind(a) == kind(b) == "b" else function(*widened(a, b))

    return call


def _invert(x: Any) -> Any:
    if kind(x) == "b":
        return np.logical_not(x)
    if isinstance(x, int):
        return _checked(np.subtract)(-1, x)
    raise PipelineError("~ on a number flips its bits, so ~1 would be true. Write `not x`, or -x - 1 for the bits.")


def _comparison(function: Function) -> Function:
    def call(a: Any, b: Any) -> Any:
        if (kind(a) == "O") != (kind(b) == "O"):
            raise PipelineError("it compares a string with a number. Quote the number, or use int() or float().")
        return function(*(x.view(np.uint8) if isinstance(x, np.ndarray) and kind(x) == "b" else x for x in (a, b)))

    return call


_equal = _comparison(operator.eq)
_unequal = _comparison(lambda a, b: (a != b) & (a == a) & (b == b))  # comparisons with NaN are false


def _contains(part: Any, text: Any) -> Any:
    if kind(part) != "O" or kind(text) != "O":
        raise PipelineError("`in` needs [a, b, …], a list column or a string on its right.")
    return np.vectorize(operator.contains, otypes=[bool])(text, part)


def _matches(text: Any, pattern: Any) -> Any:
    if kind(text) != "O" or not isinstance(pattern, str):
        raise PipelineError("it needs a column of strings, and a regular expression in quotes.")
    try:
        search = functools.cache(re.compile(pattern).search)
    except (re.error, RecursionError, OverflowError) as error:
        raise PipelineError(f"this is not a regular expression: {error}. Correct it.") from None
    return np.vectorize(lambda each: bool(search(each)), otypes=[bool])(text)


def _filled_with(value: int) -> Function:
    return lambda x: np.full_like(x, value, np.int64 if kind(x) == "O" else None)


def _where(condition: Any, a: Any, b: Any) -> Any:
    if kind(a) == kind(b) == "O":
        return np.where(truth(condition), np.asarray(a, object), np.asarray(b, object))
    return np.where(truth(condition), *((a, b) if kind(a) == kind(b) == "b" else widened(a, b)))


def _float(x: Any) -> Any:
    try:
        return np.asarray(x).astype(np.float64)
    except ValueError as error:
        raise DataError(f"{error}. Select the rows that hold numbers.") from None


def _int(x: Any) -> Any:
    if kind(x) == "O":
        try:
            return np.asarray(x).astype(np.int64)
        except (ValueError, OverflowError) as error:
            raise DataError(f"{error}. Use float(), or select the rows that hold integers.") from None
    if kind(x) != "f":
        return widened(x)[0]
    return np.asarray(x).astype(np.int64) if np.all(np.abs(x) < 2.0**63) else np.trunc(x)  # missing stays missing


def _hypot(a: Any, b: Any) -> Any:
    if np.result_type(a, b) != np.float32:
        return np.hypot(a, b)
    from dcdask.expressions import loops

    out = np.empty(np.broadcast_shapes(np.shape(a), np.shape(b)), np.float32)
    loops.hypot(*(np.broadcast_to(x, out.shape).ravel() for x in (a, b)), out.ravel())
    return out[()]


def delta_phi(a: Any, b: Any) -> Any:
    return (a - b + np.pi) % (2 * np.pi) - np.pi


def _folded(function: Function, prepare: Function) -> Function:
    return lambda *args: functools.reduce(function, prepare(*args))


_REAL = [
    "sqrt", "cbrt", "exp", "expm1", "log", "log2", "log10", "log1p", "sin", "cos", "tan", "sinh", "cosh", "tanh",
    "arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh",
]  # fmt: skip

# name: (number of arguments, or None for any; function)
ELEMENTWISE: dict[str, tuple[int | None, Function]] = {
    "+": (2, _checked(np.add)),
    "-": (2, _checked(np.subtract)),
    "*": (2, _checked(np.multiply)),
    "/": (2, _real(np.divide)),
    "//": (2, _dividing(np.floor_divide)),
    "%": (2, _dividing(np.remainder)),
    "**": (2, _power),
    "negative": (1, _checked(np.negative)),
    "&": (2, _bits(operator.and_)),
    "|": (2, _bits(operator.or_)),
    "^": (2, _bits(operator.xor)),
    "xor": (2, _bits(operator.xor)),
    "<<": (2, _bits(_checked(np.left_shift, lambda a, b: a * 2**b))),
    ">>": (2, _bits(np.right_shift)),
    "~": (1, _invert),
    "not": (1, lambda x: np.logical_not(truth(x))),
    "and": (None, _folded(np.logical_and, lambda *args: map(truth, args))),
    "or": (None, _folded(np.logical_or, lambda *args: map(truth, args))),
    "==": (2, _equal),
    "!=": (2, _unequal),
    "<": (2, _comparison(operator.lt)),
    "<=": (2, _comparison(operator.le)),
    ">": (2, _comparison(operator.gt)),
    ">=": (2, _comparison(operator.ge)),
    "in": (2, _contains),
    "not in": (2, lambda part, text: ~_contains(part, text)),
    "in []": (None, lambda x, *options: functools.reduce(operator.or_, [_equal(x, o) for o in options], False)),
    "not in []": (None, lambda x, *options: functools.reduce(operator.and_, [_unequal(x, o) for o in options], True)),
    **{name: (1, _real(getattr(np, name))) for name in _REAL},
    **{name.replace("arc", "a"): (1, _real(getattr(np, name))) for name in _REAL if name.startswith("arc")},
    **{name: (1, _exact(getattr(np, name))) for name in ("sign", "floor", "ceil", "round")},
    **{name: (1, _exact(getattr(np, name))) for name in ("isfinite", "isnan", "isinf")},
    "abs": (1, _checked(np.abs)),
    "ones_like": (1, _filled_with(1)),
    "zeros_like": (1, _filled_with(0)),
    "matches": (2, _matches),
    "square": (1, _checked(np.square)),
    "pow": (2, _power),
    "arctan2": (2, _real(np.arctan2)),
    "atan2": (2, _real(np.arctan2)),
    "hypot": (2, _real(_hypot)),
    "delta_phi": (2, _real(delta_phi)),
    "delta_r": (4, _real(lambda eta1, phi1, eta2, phi2: _hypot(eta1 - eta2, delta_phi(phi1, phi2)))),
    "minimum": (None, _folded(np.minimum, widened)),
    "maximum": (None, _folded(np.maximum, widened)),
    "clip": (3, _exact(lambda x, low, high: np.minimum(np.maximum(x, low), high))),
    "where": (3, _where),
    "fill": (2, _exact(lambda x, value: np.where(np.isfinite(x), x, value))),
    "int": (1, _int),
    "float": (1, _float),
}
