"""Registered Python functions, and what their fingerprints notice."""

import importlib
import sys
import threading

import awkward as ak
import numpy as np
import pytest

from dcdask.columns import Column
from dcdask.errors import PipelineError, UsageError
from dcdask.expressions import Program, Scope, register
from dcdask.expressions.registry import REGISTERED

PT = Column(np.array([3.0, 7.0, 5.0]), np.array([0, 2, 2, 3]))


@pytest.fixture(autouse=True)
def forget_functions():
    yield
    REGISTERED.pop("mine", None)


def evaluate(function, text="mine(pt)"):
    register(function, name="mine")
    return Scope(Program([text]), 3, {"pt": PT}.__getitem__).evaluate(text)


def digest(code):
    namespace = {"__name__": "__main__"}
    exec(code, namespace)
    register(namespace["mine"])
    return Program(["mine(pt)"]).digest("mine(pt)")


def test_a_function_gets_awkward_arrays_and_constants():
    got = evaluate(lambda pt, extra: ak.max(pt, axis=1) + extra, "mine(pt, 1) * 2")
    np.testing.assert_equal(got.values, [16, np.nan, 12])


def test_a_function_cannot_change_its_argument_for_others():
    def spoil(pt):
        ak.to_numpy(ak.flatten(pt))[:] = 0
        return pt

    assert evaluate(spoil, "mine(pt) + pt").values.tolist() == [3, 7, 5]


@pytest.mark.parametrize(
    ("function", "words"),
    [(lambda pt: pt[:2], "returned 2 values for 3 rows"), (lambda pt: 1 / 0, "'mine' failed: ZeroDivisionError")],
)
def test_a_function_that_goes_wrong_is_named(function, words):
    with pytest.raises(PipelineError, match=words):
        evaluate(function)


def test_what_cannot_reach_workers_and_built_in_names_are_refused():
    lock = threading.Lock()
    with pytest.raises(PipelineError, match="cannot be sent to workers"):
        evaluate(lambda pt: lock and pt)
    with pytest.raises(UsageError, match="'log'"):
        register(len, name="log")


CODE = """
import numpy as np
CUT, TABLE = 1, np.arange(3)
class Scale:
    factor = 2
    def of(self, x): return x * self.factor
def helper(x, power=2): return x ** power
def mine(pt): return Scale().of(helper(np.log(pt))) + CUT + TABLE[0]
"""


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("np.log", "np.exp"),
        ("= 1,", "= 1.5,"),
        ("arange(3)", "arange(1, 4)"),
        ("power=2", "power=3"),
        ("x ** power", "x * power"),
        ("factor = 2", "factor = 3"),
        ("x * self", "x / self"),
    ],
)
def test_an_edit_to_anything_that_a_function_reaches_changes_its_fingerprint(old, new):
    assert digest(CODE) != digest(CODE.replace(old, new))


def test_remarks_and_unrelated_code_change_no_fingerprint():
    assert digest(CODE) == digest("# a remark\nOTHER = 5\n\n" + CODE)


@pytest.mark.parametrize(
    "code", ["import tools\ndef mine(x): return tools.scale(x)", "from tools import scale as mine"]
)
def test_an_edit_in_the_users_own_module_changes_the_fingerprint(tmp_path, monkeypatch, code):
    monkeypatch.syspath_prepend(tmp_path)
    found = set()
    for factor in (2, 30):
        (tmp_path / "tools.py").write_text(f"def scale(x): return x * {factor}\nscale.__name__ = 'mine'")
        importlib.invalidate_caches()
        found.add(digest(code))
        del sys.modules["tools"]
    assert len(found) == 2
