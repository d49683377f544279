import pytest
from helpers import PIPELINE, convert, jet_files
from sequences import sequences, store_of

SPLITS = {"by": "id", "fractions": {"train": 0.7, "test": 0.3}}
WEIGHTS = {"method": "reference", "reference": "a", "bins": {"pt": [20, 40, 70, 1000]}}


@pytest.fixture(scope="module", autouse=True)
def _small_blocks():
    """Blocks of a few rows, and temporary parts of a few dozen, so that little data takes every path."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dcdask.view.writing.BLOCK_BYTES", 1500)
        patch.setattr("dcdask.view.dealing.TASK_BYTES", 8000)
        yield


@pytest.fixture(scope="module")
def jet_paths(tmp_path_factory):
    return jet_files(tmp_path_factory.mktemp("jets"), [170, 3, 127])


@pytest.fixture(scope="module")
def jet_store(jet_paths, tmp_path_factory):
    """300 jets with two splits and weights."""
    pipeline = PIPELINE | {"splits": SPLITS, "weights": WEIGHTS, "define": {"forward": "abs(eta) > 1"}}
    return convert(pipeline, jet_paths, tmp_path_factory.mktemp("jets") / "store.zarr")


@pytest.fixture(scope="module")
def speech(tmp_path_factory):
    """90 sequences, and their collection."""
    rows = sequences(90)
    return rows, store_of(rows, tmp_path_factory.mktemp("speech") / "s", files=2)


@pytest.fixture(scope="module")
def translations(tmp_path_factory):
    """Other sequences for the tags of `speech` and ten more, in random order; and their collection."""
    import random

    rows = sequences(100, seed=1)
    random.Random(0).shuffle(rows)
    return rows, store_of(rows, tmp_path_factory.mktemp("translations") / "t", files=3)
