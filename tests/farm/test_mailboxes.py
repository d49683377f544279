"""Results that reach the client through shared memory."""

import dataclasses
import os
import sys

import numpy as np
import pytest

from dcdask.execution import mailboxes
from dcdask.execution.distributed import Distributed
from dcdask.execution.mailboxes import Address, Mailbox

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems use Dask's connections alone")


def shared(kind):
    """How many of this process's open files or mappings are mailboxes."""
    if kind == "maps":
        with open("/proc/self/maps") as maps:
            return maps.read().count("memfd:dcdask-")
    return sum("memfd:dcdask-" in os.path.realpath(entry) for entry in list(os.scandir("/proc/self/fd")))


def test_results_are_the_same_beyond_the_limit_of_open_files_and_leave_nothing(client, monkeypatch):
    def arrays(seed):
        values = np.random.default_rng(seed).random((300, 200))
        return [np.arange(3, dtype="u1"), values, values.T, values[::2], values[:0], np.array(["a", None])]

    maps, files = shared("maps"), shared("fd")
    monkeypatch.setattr(mailboxes, "_MOST_OPEN", len(mailboxes._open) + 5)
    results = list(Distributed(lambda: client).stream(arrays, range(12), ahead=2))
    assert 3 <= shared("maps") - maps <= 5
    np.testing.assert_equal(results, list(map(arrays, range(12))))
    assert all(array.flags.writeable and array.flags.aligned for result in results for array in result)
    del results
    assert (shared("maps"), shared("fd")) == (maps, files)


def test_a_second_attempt_cannot_change_a_result():
    mailbox = Mailbox()
    first = mailbox.collect(mailbox.address.post(np.zeros(100_000)))
    second = mailbox.collect(mailbox.address.post(np.ones(100_000)))
    assert (first.sum(), second.sum()) == (0, 100_000)


def test_a_worker_elsewhere_answers_as_usual_and_writes_to_no_other_file(tmp_path):
    result, mailbox = np.ones(100_000), Mailbox()
    with open(tmp_path / "other", "wb") as other:
        for path in (f"/proc/self/fd/{other.fileno()}", str(tmp_path / "absent")):
            assert dataclasses.replace(mailbox.address, path=path).post(result) is result
    assert Address(mailbox.address.path, "dcdask-earlier").post(result) is result
    assert (tmp_path / "other").read_bytes() == b""
