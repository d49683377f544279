"""What the functions of NumPy, Awkward and weaver are in dcdask's expressions."""

from typing import NamedTuple

from dcdask.expressions.elementwise import ELEMENTWISE


class Call(NamedTuple):
    """`parameters` is a Python signature, and `template` an expression in its names.

    An `axis` must turn out to be 1 or -1. Other parameters that the template leaves out change no value.
    """

    parameters: str
    template: str


CONSTANTS = {"pi": "pi", "e": "exp(1)", "inf": "inf", "nan": "nan", "tau": "2 * pi"}

_RENAMED = {"absolute": "abs", "fabs": "abs", "rint": "round", "around": "round"}
_OF_ONE = {
    **{name: f"{name}(x)" for name, (count, _) in ELEMENTWISE.items() if count == 1 and name not in ("not", "~")},
    **{name: f"{own}(x)" for name, own in _RENAMED.items()},
    **dict.fromkeys(["deg2rad", "radians"], "x * (pi / 180)"),
    **dict.fromkeys(["rad2deg", "degrees"], "x * (180 / pi)"),
    "negative": "-x",
    "logical_not": "not x",
    "exp2": "2.0 ** x",
    "reciprocal": "1 / x",
    "trunc": "int(x)",
}
_OF_TWO = {
    **{name: f"{name}(x, y)" for name in ("hypot", "arctan2", "atan2", "minimum", "maximum")},
    "add": "x + y",
    "subtract": "x - y",
    "multiply": "x * y",
    "divide": "x / y",
    "true_divide": "x / y",
    "floor_divide": "x // y",
    "mod": "x % y",
    "remainder": "x % y",
    "power": "x ** y",
    "pow": "x ** y",
    "equal": "x == y",
    "not_equal": "x != y",
    "less": "x < y",
    "greater": "x > y",
    "less_equal": "x <= y",
    "greater_equal": "x >= y",
    "logical_and": "x and y",
    "logical_or": "x or y",
    "logical_xor": "(not x) != (not y)",
    "bitwise_and": "x & y",
    "bitwise_or": "x | y",
    "bitwise_xor": "xor(x, y)",
    "left_shift": "x << y",
    "right_shift": "x >> y",
}
_REDUCTIONS = {
    **{name: f"{name}(x)" for name in ("sum", "mean", "min", "max", "any", "all")},
    "amin": "min(x)",
    "amax": "max(x)",
    "count": "len(x)",
    "count_nonzero": "count(x != 0)",
    "argmin": "int(argmin(x))",
    "argmax": "int(argmax(x))",
}

# By the name after `np.`, `ak.` or `math.`; weaver's own start with an underscore.
CALLS = {
    **{name: Call("x", template) for name, template in _OF_ONE.items()},
    **{name: Call("x, y", template) for name, template in _OF_TWO.items()},
    **{name: Call("x, axis=None, keepdims=False", template) for name, template in _REDUCTIONS.items()},
    **dict.fromkeys(["clip", "_clip"], Call("x, a_min=-inf, a_max=inf", "clip(x, a_min, a_max)")),
    **dict.fromkeys(["to_numpy", "asarray", "array", "copy", "to_packed"], Call("x", "x")),
    **{name: Call("x, dtype=None", f"{name}(x)") for name in ("ones_like", "zeros_like")},
    "full_like": Call("x, fill_value, dtype=None", "zeros_like(x) + fill_value"),
    "where": Call("condition, x, y", "where(condition, x, y)"),
    "isin": Call("x, test_elements", "x in test_elements"),
    "nan_to_num": Call("x, copy=True, nan=0", "fill(x, nan)"),
    "fill_none": Call("x, value, axis=-1", "fill(x, value)"),
    "is_none": Call("x", "isnan(x)"),
    "num": Call("x, axis=1", "len(x)"),
    "firsts": Call("x, axis=1", "x[0]"),
    "singletons": Call("x", "as_list(x)"),
    "local_index": Call("x, axis=-1", "local_index(x)"),
    "argsort": Call("x, axis=-1, ascending=True, stable=1", "argsort(x if ascending else -x)"),
    "sort": Call("x, axis=-1, ascending=True, stable=1", "x[argsort(x if ascending else -x)]"),
    **dict.fromkeys(["concatenate", "_concat"], Call("arrays, axis=0", "concatenate(*arrays)")),
    "stack": Call("arrays, axis=0", "concatenate(*arrays)"),
    "_batch_argsort": Call("x", "argsort(x)"),
    "_batch_gather": Call("x, indices", "x[indices]"),
}

# A four-vector is its px, py, pz and energy.
_POLAR = "pt * cos(phi), pt * sin(phi), pt * sinh(eta)"
VECTORS = {
    "_p4_from_pxpypze": Call("px, py, pz, energy", "px, py, pz, energy"),
    "_p4_from_ptetaphie": Call("pt, eta, phi, energy", f"{_POLAR}, energy"),
    "_p4_from_ptetaphim": Call("pt, eta, phi, mass", f"{_POLAR}, hypot(pt * cosh(eta), mass)"),
}
COMPONENTS = ("px", "py", "pz", "energy")
_SQUARE = "(energy ** 2 - (px ** 2 + py ** 2 + pz ** 2))"
VECTOR_MEMBERS = {
    **{name: name for name in COMPONENTS},
    **dict.fromkeys(["e", "E"], "energy"),
    **dict.fromkeys(["mass", "m", "M"], f"sign({_SQUARE}) * sqrt(abs({_SQUARE}))"),
    "pt": "hypot(px, py)",
    "p": "hypot(hypot(px, py), pz)",
    "eta": "arcsinh(pz / hypot(px, py))",
    "phi": "arctan2(py, px)",
    "rapidity": "log((energy + pz) / (energy - pz)) / 2",
}
# In terms of two vectors' `eta` and `phi`.
VECTOR_METHODS = {
    "deltaR": "delta_r(eta, phi, other_eta, other_phi)",
    "deltaphi": "delta_phi(phi, other_phi)",
    "deltaeta": "eta - other_eta",
}
