"""What the tests of every farm share: a small conversion that can be held up, and its local result."""

import contextlib
import json
import os
import runpy
import socket
import ssl
import sys
from pathlib import Path

import psutil
import pytest
from helpers import CHECKOUT, PIPELINE, assert_same_batch, convert, jet_files, process
from real_services import until

import dcdask

DCDASK = [sys.executable, "-m", "dcdask"]
TEMPLATES = CHECKOUT / "cluster"
ODD = """it's $(touch hacked) `touch hacked` "a b" 100%j; #x"""
_GATE = """
import os, pathlib, time
import dcdask

@dcdask.register
def gated(values):
    folder = pathlib.Path({folder!r})
    if len(values) and (folder / "shut").exists():
        (folder / f"{{os.getpid()}}.waiting").write_text(os.environ.get("SLURM_JOB_ID", ""))
        while (folder / "shut").exists():
            time.sleep(0.1)
    return values
"""


def needs(*services):
    """The marks of a module that starts these services."""
    chosen = os.environ.get("DCDASK_SERVICES", "").split() or services
    return [pytest.mark.cluster, pytest.mark.skipif(not set(services) <= set(chosen), reason="left out by SERVICES")]


def assert_same_rows(got, expected):
    got, expected = (dcdask.open(each) if isinstance(each, str | Path) else each for each in (got, expected))
    assert_same_batch(got.to_numpy(), expected.to_numpy())
    assert got.metadata()["id"].tolist() == expected.metadata()["id"].tolist()
    assert got.stats.equals(expected.stats)


def listening(processes):
    found = set()
    for member in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            found |= {each.laddr for each in member.net_connections() if each.status == psutil.CONN_LISTEN}
    return found


def assert_refuses_strangers(port):
    """A client that asks nothing of the server, and shows no certificate of its own."""
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE
    with socket.create_connection(("127.0.0.1", port), 20) as plain:
        try:
            greeting = trusting.wrap_socket(plain).recv(1)
        except (ssl.SSLError, ConnectionError):
            greeting = b""
    assert greeting == b""


def has_ended(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


class Conversion:
    """Five files, and a pipeline whose tasks wait while the gate is shut."""

    def __init__(self, folder, rows=30):
        self.folder, self.gate, self.store = folder, folder / "gate", folder / "out.zarr"
        self.files = jet_files(folder / "in", [rows] * 5)
        self.pipeline, self.functions = folder / "pipeline.yaml", folder / "gate.py"
        self.pipeline.write_text(json.dumps(PIPELINE | {"define": {"held": "gated(pt)"}, "metadata": ["id", "held"]}))
        self.functions.write_text(_GATE.format(folder=str(self.gate)))
        self.gate.mkdir()
        self.started = []
        runpy.run_path(str(self.functions))

    def arguments(self, *more, files=None, store=None):
        files, store = files or self.folder / "in", store or self.store
        return [self.pipeline, files, "-o", store, "--functions", self.functions, *more]

    def start(self, *more, **places):
        """`dcdask convert` as a process of its own."""
        self.started.append(process("convert", *self.arguments(*more, **places)))
        return self.started[-1]

    def cluster_file(self, kind, **changes):
        """The shipped file of that kind, with some keys changed."""
        from dcdask.pipeline import yaml_text

        settings = yaml_text.parse((TEMPLATES / f"{kind}.yaml").read_text(), kind) | changes
        (path := self.folder / f"{kind}.yaml").write_text(json.dumps(settings))
        return path

    def shut(self):
        (self.gate / "shut").touch()

    def open(self):
        (self.gate / "shut").unlink(missing_ok=True)

    def waiting(self, count=1):
        """The ids of the processes that have come to the gate, once there are that many."""

        def have_come():
            assert not self.started or self.started[-1].poll() is None, self.started[-1].communicate()
            return len(list(self.gate.glob("*.waiting"))) >= count

        until(have_come)
        return [int(path.stem) for path in self.gate.glob("*.waiting")]

    def assert_equals_local(self, store=None):
        assert_same_rows(store or self.store, convert(self.pipeline, self.files, self.folder / "local.zarr"))
