import collections
import os
import pickle
import random

import numpy as np
import pytest

from dcdask.errors import DataError
from dcdask.unpickle import Record, pickles, unpickle

PLAIN = {"tags": ["a", "é", b"\xff\x00", b""], 3: (1.5, None, True, 2**70), (1, 2): {4, 5}, "f": frozenset("ab")}
ARRAYS = [
    np.arange(6, dtype="u1").reshape(2, 3),
    np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3)),
    np.array(["a", "bcd"]),
    np.array([b"a", b"bcd"]),
    np.array(["a", 1, None], object),
    np.zeros((0, 3), bool),
    np.float32(2.5),
    np.str_("tag"),
]
# {'data': np.array([[1, 255]], np.uint8), 'name': 'café'} as Python 2 writes it in protocol 0
PYTHON2 = (
    b"(dp0\nS'data'\np1\ncnumpy.core.multiarray\n_reconstruct\np2\n(cnumpy\nndarray\np3\n(I0\ntp4\nS'b'\np5\ntp6\nRp7\n"
    b"(I1\n(I1\nI2\ntp8\ncnumpy\ndtype\np9\n(S'u1'\np10\nI0\nI1\ntp11\nRp12\n(I3\nS'|'\np13\nNNNI-1\nI-1\nI0\ntp14\nb"
    b"I00\nS'\\x01\\xff'\np15\ntp16\nbsS'name'\np17\nS'caf\\xc3\\xa9'\np18\ns."
)


@pytest.mark.parametrize("protocol", range(6))
def test_plain_values_and_arrays_come_back(protocol):
    assert unpickle(pickle.dumps(PLAIN, protocol), "x") == PLAIN
    assert unpickle(pickle.dumps(collections.OrderedDict(a=[1]), protocol), "x") == {"a": [1]}
    for got, array in zip(unpickle(pickle.dumps(ARRAYS, protocol), "x"), ARRAYS, strict=True):
        assert (got.shape, got.dtype.newbyteorder("=")) == (array.shape, array.dtype.newbyteorder("="))
        np.testing.assert_array_equal(got, array)


def test_python_2_strings_are_text_or_bytes():
    as_text, as_bytes = unpickle(PYTHON2, "x"), unpickle(PYTHON2, "x", text=False)
    assert (as_text["name"], as_bytes[b"name"]) == ("café", "café".encode())
    assert as_text["data"].tolist() == as_bytes[b"data"].tolist() == [[1, 255]]


@pytest.mark.parametrize("protocol", range(6))
def test_a_call_is_recorded_and_not_made(tmp_path, protocol):
    class Calls:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),), {"kept": 1}

    got = unpickle(pickle.dumps(Calls(), protocol), "x")
    assert isinstance(got, Record)
    assert (got.name, got.arguments, got.state) == ("posix.mkdir", (str(tmp_path / "made"),), {"kept": 1})
    assert not (tmp_path / "made").exists()


def test_a_run_of_pickles_is_read_only_as_far_as_asked():
    run = pickles(pickle.dumps([1], 0) + pickle.dumps([2], 4) + b"rubbish", "run.dc")
    assert [next(run), next(run)] == [[1], [2]]
    with pytest.raises(DataError, match="run.dc cannot be read as a pickle"):
        next(run)


def doubled(times):
    value = (1,)
    for _ in range(times):
        value = (value, value)
    return value


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (pickle.dumps(PLAIN, 2)[:-1], "ends too early"),
        (pickle.dumps(doubled(45)), "unfolds"),
        (b"})" + b"\x85" * 100_000 + b"Ns.", "nested"),
        (b"]2a.", "nested"),
        (b"\x96" + (2**50).to_bytes(8, "little") + b"abc.", "ends too early"),
        (PYTHON2.replace(b"I1\nI2\n", b"I1000000\nI2000000\n"), "does not match"),
    ],
    ids=["empty", "cut", "doubling", "deep key", "cycle", "huge length", "huge shape"],
)
def test_bad_pickles_are_refused(data, cause):
    with pytest.raises(DataError, match=cause):
        unpickle(data, "x")


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_damaged_pickles_give_a_value_or_a_data_error():
    rng = random.Random(0)
    originals = [PYTHON2, *(pickle.dumps([PLAIN, ARRAYS], protocol) for protocol in (0, 2, 5))]
    refused = 0
    for _ in range(1500):
        data = bytearray(rng.choice(originals))
        for _ in range(rng.randint(1, 3)):
            data[rng.randrange(len(data))] = rng.randrange(256)
        try:
            unpickle(bytes(data), "x")
        except DataError:
            refused += 1
    assert 500 < refused < 1500
