import pytest
from helpers import convert, jet_files
from stores import WEIGHTED


@pytest.fixture
def files(tmp_path):
    """Ids 0 to 29, 30 to 69 and 70 to 119."""
    return jet_files(tmp_path / "in", [30, 40, 50])


@pytest.fixture
def store(tmp_path, files):
    """Version 1 holds two of the files, and version 2 all three."""
    convert(WEIGHTED, files[:2], tmp_path / "s.zarr")
    convert(WEIGHTED, files, tmp_path / "s.zarr")
    return tmp_path / "s.zarr"
