import os

import pytest
from helpers import DATA

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


@pytest.fixture(scope="session")
def data():
    """The folder of public files, which is not part of the checkout."""
    if not DATA.is_dir():
        pytest.skip("../shared/data is absent")
    return DATA


@pytest.fixture
def small_blocks(monkeypatch):
    """Conversions in this process cut blocks of about 10 rows of `jets`, and parts of about 100."""
    monkeypatch.setattr("dcdask.view.writing.BLOCK_BYTES", 700)
    monkeypatch.setattr("dcdask.conversion.survey.PART_BYTES", 10_000)


@pytest.fixture(scope="session")
def client():
    """A real cluster of two worker processes on loopback, shared by all tests, and never the current client."""
    from distributed import Client

    settings = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with_workers = Client(n_workers=2, threads_per_worker=1, **settings)
    yield with_workers
    with_workers.close()
