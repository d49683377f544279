"""Expressions against values worked out by hand and by plain Python."""

import contextlib
import math
import operator
import random

import awkward as ak
import numpy as np
import pytest

from dcdask import limits
from dcdask.arrays import from_awkward, to_awkward
from dcdask.errors import DataError, DcdaskError, PipelineError
from dcdask.expressions import Program, Scope, parse
from dcdask.expressions.evaluate import check_definitions
from dcdask.expressions.registry import BUILT_IN

nan = math.nan
COLUMNS = {
    "x": np.array([1.5, nan, -2], "f4"),
    "half": np.array([60000, 1, 2], "f2"),
    "byte": np.array([200, 0, 255], "u1"),
    "huge": np.array([2**64 - 1, 2**63, 1], "u8"),
    "event": np.array([2**60 + 1, -(2**63), 5]),
    "flag": np.array([True, False, True]),
    "name": ["rat3", "", "12"],
    "words": [["b", "a"], [], ["c"]],
    "pt": [[3.0, 7.0, 3.0], [], [5.0]],
    "hits": ak.values_astype([[200, 100, 0], [], [7]], "u1"),
    "other": [[10.0], [20.0, nan], []],
    "at": [[0, -1, 1], [], [0]],
    "first": np.array([1, 0, -1]),
    "fixed": np.arange(6.0).reshape(3, 2),
    "Jet.PT": np.array([1, 2, 3]),
    "a b": np.array([4, 5, 6]),
}


def evaluate(text, define=None, columns=COLUMNS):
    program = Program([text], define)
    rows = len(next(iter(columns.values())))
    return Scope(program, rows, lambda name: from_awkward(ak.Array(columns[name]), name)).evaluate(text)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("byte + byte", [400, 0, 510]),
        ("byte - 201", [-1, -201, 54]),
        ("-byte * byte", [-40000, 0, -65025]),
        ("byte ** -1", [1 / 200, math.inf, 1 / 255]),
        ("byte << 8", [51200, 0, 65280]),
        ("byte & 8 == 8", [True, False, True]),
        ("7 // byte", [0, nan, 0]),
        ("half * 2", [120000, 2, 4]),
        ("huge - 1", [2**64 - 2, 2**63 - 1, 0]),
        ("huge > event", [True, True, False]),
        ("event % 10", [(2**60 + 1) % 10, -(2**63) % 10, 5]),
        ("flag + flag", [2, 0, 2]),
        (f"flag < {2**63}", [True] * 3),
        ("~flag | (x > 1)", [True, True, False]),
        ("x != 1.5", [False, False, True]),
        ("not x > 0", [False, True, True]),
        ("x and flag", [True, False, True]),
        ("-3 < x <= 1", [False, False, True]),
        ("x not in [1.5]", [False, False, True]),
        ("byte in (0, 255)", [False, True, True]),
        ("7 in pt", [True, False, False]),
        ("3 in fixed", [False, True, False]),
        ("'at' in name", [True, False, False]),
        ("name == '#`a`'", [False] * 3),
        ("xor(6, 3) == 5", [True, True, True]),
        ("matches(name, r'^rat\\d')", [True, False, False]),
        ("int(where(name == '12', name, '0'))", [0, 0, 12]),
        ("fill(x, 9) if flag else -1", [1.5, -1, -2]),
        ("clip(x, -1, 1)", [1, nan, -1]),
        ("isfinite(1 / byte)", [True, False, True]),
        ("delta_phi(3, -3)", [6 - 2 * math.pi] * 3),
        ("delta_r(1, 3, 0, -3)", [math.hypot(1, 6 - 2 * math.pi)] * 3),
        ("Jet.PT + `a b`", [5, 7, 9]),
        ("byte  # a remark\n + 1", [201, 1, 256]),
        ("pt * x", [[4.5, 10.5, 4.5], [], [-10]]),
        ("pt / sum(pt)", [[3 / 13, 7 / 13, 3 / 13], [], [1]]),
        ("sum(hits)", [300, 0, 7]),
        ("count(pt) + 10 * count(pt > 4)", [13, 0, 11]),
        ("max(pt)", [7, nan, 5]),
        ("min(pt, 4)", [[3, 4, 3], [], [4]]),
        ("mean(pt)", [13 / 3, nan, 5]),
        ("any(pt > 6) + 2 * all(pt > 4)", [1, 2, 2]),
        ("pt[1]", [7, nan, nan]),
        ("pt[-1]", [3, nan, 5]),
        ("pt[first]", [7, nan, nan]),
        ("other[at]", [[10, nan, nan], [], [nan]]),
        ("pt[hits > 5]", [[3, 7], [], [5]]),
        ("pt[:2]", [[3, 7], [], [5]]),
        ("pt[1:-1]", [[7], [], []]),
        ("words[0]", ["b", "", "c"]),
        ("fixed[1] + sum(fixed)", [2, 8, 14]),
        ("argsort(pt)", [[0, 2, 1], [], [0]]),
        ("argmax(hits) + argmin(hits)", [2, nan, 0]),
        ("argmax(other)", [0, 0, nan]),
        ("local_index(pt)", [[0, 1, 2], [], [0]]),
        ("concatenate(pt, other, 1)", [[3, 7, 3, 10, 1], [20, nan, 1], [5, 1]]),
        ("as_list(byte)", [[200], [0], [255]]),
        ("ones_like(other)", [[1], [1, 1], []]),
    ],
)
def test_values(text, expected):
    np.testing.assert_equal(to_awkward(evaluate(text)).to_list(), expected)


@pytest.mark.parametrize(
    ("text", "error", "words"),
    [
        ("9**9**9", PipelineError, "does not fit"),
        ("1 << 10**9", PipelineError, "does not fit"),
        ("9" * 5000, PipelineError, "cannot read"),
        ("event * 16", DataError, "does not fit"),
        ("abs(event)", DataError, "does not fit"),
        ("pt + other", DataError, "'pt' and 'other' have unequal lengths"),
        ("x > 1 & byte < 2", PipelineError, "bind tighter"),
        ("x > 1 && flag", PipelineError, "Python's syntax"),
        ("byte^2 > 1", PipelineError, "not a power"),
        ("~byte", PipelineError, "not x"),
        ("name > 3", PipelineError, "string with a number"),
        ("'a' * 10**12", PipelineError, "needs numbers"),
        ("np.log(x)", PipelineError, "Did you mean 'log'"),
        ("hypot(x)", PipelineError, "takes 2"),
        ("sum(x)", PipelineError, "needs a list"),
        ("open('file').read()", PipelineError, "before a dot"),
        ("__import__('os')", PipelineError, "unknown function"),
        ("[y for y in pt]", PipelineError, "not supported"),
        ("(lambda: 1)()", PipelineError, "not supported"),
        pytest.param("(" * 5000 + "x" + ")" * 5000, PipelineError, "cannot read", id="parentheses"),
        pytest.param("-" * 15_000 + "x", PipelineError, "nests deeper", id="signs"),
        pytest.param("x+" * 5000 + "x", PipelineError, "nests deeper", id="terms"),
        pytest.param("x" * 20_001, PipelineError, "longer than", id="length"),
        pytest.param("0 < (" * 60 + "x" + ") < 2" * 60, PipelineError, "chained comparisons", id="doubling"),
    ],
)
def test_refusals(text, error, words):
    with pytest.raises(error, match=words):
        evaluate(text)


def test_definitions_come_in_any_order_and_not_in_a_circle():
    assert evaluate("c", {"c": "b * 2", "b": "byte + 1"}).values.tolist() == [402, 2, 512]
    with pytest.raises(PipelineError, match="cycle"):
        check_definitions({"a": "b", "b": "a + 1"})


def test_the_deepest_expression_that_is_allowed_can_be_computed():
    depth = limits.EXPRESSION_DEPTH
    define = {f"d{n}": f"d{n - 1}" if n else "byte" for n in range(depth)}
    check_definitions(define)
    text = f"d{depth - 1}" + " + 1" * depth
    assert evaluate(text, define).values[0] == 200 + depth
    assert Program([text], define).digest(text)
    with pytest.raises(PipelineError, match="nests deeper"):
        check_definitions(define | {"more": f"d{depth - 1}"})


def test_a_definition_used_twice_at_each_level_is_computed_once():
    define = {f"d{n}": f"(d{n - 1} + d{n - 1}) / 2" if n else "byte" for n in range(60)}
    assert evaluate("d59", define).values.tolist() == [200, 0, 255]
    assert Program(["d59"], define).digest("d59")


def test_a_digest_follows_the_computation_and_not_its_spelling():
    def digest(text, **define):
        return Program([text], define).digest(text)

    assert digest("log(x+1)") == digest("log( y )", y="`x` + 1")
    assert len({digest("x + 1"), digest("x + 1.0"), digest("x + True"), digest("x - 1"), digest("'x' + 1")}) == 5


def arithmetic(rng, depth):
    """An expression that Python evaluates on one element's integers as dcdask does on columns."""
    if not depth:
        return rng.choice(["a", "b", "n", "sum(ns)", "len(ns)", str(rng.randint(0, 9))])
    one, two, three = (arithmetic(rng, rng.randrange(depth)) for _ in range(3))
    forms = [f"({one} {op} {two})" for op in ("+", "-", "*", "<", ">=", "==", "!=")]
    forms += [f"({one} {op} (abs({two}) + 1))" for op in ("//", "%")]
    forms += [f"(-{one})", f"(not {one})", f"min({one}, {two})", f"({one} if {two} else {three})"]
    forms += [f"({one} < {two} <= {three})", f"({one} in [{two}, {three}])", f"({one} > 0 or {two} > 0)"]
    return rng.choice([*forms, f"({one} & {two})", f"xor({one}, {two})"])


def test_random_arithmetic_on_narrow_integers_equals_pythons():
    rng, numbers = random.Random(0), np.random.default_rng(0)
    counts = numbers.integers(0, 4, 12)
    lists = ak.unflatten(numbers.integers(0, 256, counts.sum()).astype("u1"), counts)
    columns = {"a": numbers.integers(0, 256, 12).astype("u1"), "b": numbers.integers(-128, 128, 12).astype("i1")}
    rows = list(zip(columns["a"].tolist(), columns["b"].tolist(), lists.to_list(), strict=True))
    for _ in range(300):
        text = arithmetic(rng, 4) + " + 0 * n"
        expected = [
            eval(text, {"xor": operator.xor, "a": a, "b": b, "n": n, "ns": ns}) for a, b, ns in rows for n in ns
        ]
        assert evaluate(text, columns=columns | {"n": lists, "ns": lists}).values.tolist() == expected, text


def anything(rng, depth):
    if not depth:
        constants = ["0", "-1", "2.5", "nan", "True", "'a'", "1e308", str(2**63), str(2**64 - 1), f"-{2**63}"]
        return rng.choice([*(f"`{name}`" for name in COLUMNS), *constants])
    parts = [anything(rng, rng.randrange(depth)) for _ in range(4)]
    name = rng.choice(sorted(BUILT_IN))
    if name.isidentifier() and name not in ("and", "or", "not", "in"):
        return f"{name}({', '.join(parts[: rng.choice([1, 1, 2, 2, 3, 4])])})"
    forms = {"[]": "({})[{}]", "[:]": "({})[{}:{}]", "~": "(~{})", "not": "(not {})"}
    return forms.get(name, "({} " + name.replace("[]", "[{}, {}]") + " {}" * ("[]" not in name) + ")").format(*parts)


def test_any_call_on_any_types_gives_a_column_or_a_message():
    rng, computed = random.Random(1), 0
    columns = {name: from_awkward(ak.Array(values), name) for name, values in COLUMNS.items()}
    for _ in range(6000):
        text = anything(rng, 2)
        with contextlib.suppress(DcdaskError):
            column = Scope(Program([text]), 3, columns.__getitem__).evaluate(text)
            assert (len(column), column.values.dtype.kind in "biufO") == (3, True), text
            assert column.offsets is None or column.offsets[-1] == len(column.values), text
            computed += 1
    assert computed > 1000


@pytest.mark.filterwarnings("ignore::SyntaxWarning", "ignore::DeprecationWarning")
def test_any_text_gives_a_tree_or_a_message():
    rng, parsed = random.Random(2), 0
    pieces = [*"()[]`'\"\\#.,:+-*<>=&|~ \n\t\0é\ud800", "x", "1", "1e9", "0x", " in ", " not ", " if ", "f'", "..."]
    for _ in range(10_000):
        with contextlib.suppress(PipelineError):
            parse("".join(rng.choices(pieces, k=rng.randint(0, 7))))
            parsed += 1
    assert parsed > 100
