import os

import pytest
from helpers import PIPELINE, convert, jet_files

os.environ.setdefault("KERAS_BACKEND", "jax")


@pytest.fixture(scope="session")
def dc(tmp_path_factory):
    """50 weighted rows in two files, with ids 0 to 49."""
    folder = tmp_path_factory.mktemp("serving")
    pipeline = PIPELINE | {"weights": {"value": "pt"}}
    return convert(pipeline, jet_files(folder, [30, 20]), folder / "jets.zarr")
