"""Against a real XRootD server, in a network namespace since it listens on every interface."""

import json
import shutil
import sys

import numpy as np
import pytest
from farm_helpers import DCDASK, needs
from helpers import assert_same_batch, convert
from real_services import SECRET, private_network, running, until

pytestmark = needs("xrootd")


@pytest.fixture(scope="module")
def xrootd():
    with private_network() as within, running("xrootd", within) as service:
        yield service


@pytest.fixture
def served(xrootd, conversion):
    """The URL of the folder that holds the conversion's files."""
    shutil.copytree(conversion.folder / "in", xrootd.folder / "data" / conversion.folder.name / "deep")
    return f"root://127.0.0.1:{xrootd.port}//{conversion.folder.name}"


def test_from_xrootd_to_minio_to_batches(xrootd, served, conversion):
    code = "import dcdask, numpy, sys; numpy.savez(sys.argv[2], **next(iter(dcdask.open(sys.argv[1]).batches(150, shuffle=False))))"  # noqa: E501
    with running("s3", xrootd.within) as minio:
        arguments = conversion.arguments("--workers", 1, "--json", files=f"{served}/", store="s3://test/out.zarr")
        assert [json.loads(minio.run(*DCDASK, "convert", *arguments))["tasks_run"] for _ in range(2)] == [5, 0]
        minio.run(sys.executable, "-c", code, "s3://test/out.zarr", conversion.folder / "batch.npz")
    local = convert(conversion.pipeline, conversion.files, conversion.store)
    assert_same_batch(dict(np.load(conversion.folder / "batch.npz")), next(iter(local.batches(150, shuffle=False))))


def test_a_conversion_outlasts_a_restart_of_the_server_and_keeps_no_token(xrootd, served, conversion):
    conversion.shut()
    arguments = conversion.arguments("--workers", 0, files=f"{served}/*/jets_*.root?authz={SECRET}")
    conversion.started.append(run := xrootd.start(*DCDASK, "convert", *arguments))
    conversion.waiting()
    xrootd.do("down")
    conversion.open()
    leases = {path: path.read_bytes() for path in conversion.store.glob("leases/*.json")}
    until(lambda: any(path.read_bytes() != before for path, before in leases.items()))  # it is still alive
    xrootd.do("up")
    assert (run.communicate()[1], run.returncode) == ("", 0)
    conversion.assert_equals_local()
    assert not [path for path in conversion.store.rglob("*.json") if SECRET in path.read_text()]


def test_a_missing_file_and_a_stopped_server_are_told_apart(xrootd, served, conversion, monkeypatch):
    arguments = conversion.arguments("--workers", 0, files=f"{served}/absent.root?authz={SECRET}")
    missing = xrootd.run(*DCDASK, "convert", *arguments, status=1)
    monkeypatch.setenv("DCDASK_RETRY_SECONDS", "1")
    xrootd.do("down")
    try:
        stopped = xrootd.run(*DCDASK, "convert", *arguments, status=1)
    finally:
        xrootd.do("up")
    assert "no such file" in missing
    assert "Check the access" in stopped
    assert SECRET not in missing + stopped
