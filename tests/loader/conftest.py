import awkward as ak
import numpy as np
import pytest
from helpers import PIPELINE, convert, jet_files, write_root

WEIGHTED = PIPELINE | {"weights": {"method": "reference", "reference": "a", "bins": {"pt": [20, 35, 60, 400]}}}


def in_small_blocks(pipeline, files, folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dcdask.view.writing.BLOCK_BYTES", 700)
        return convert(pipeline, files, folder / "store.zarr")


@pytest.fixture(scope="session")
def store_of(tmp_path_factory):
    """Makes a weighted store of `jets` in blocks of about 10 rows, from files of these sizes."""
    made = {}

    def make(*sizes, kinds=None):
        if (sizes, kinds) not in made:
            folder = tmp_path_factory.mktemp("jets")
            files = jet_files(folder, sizes, kinds)
            made[sizes, kinds] = in_small_blocks(WEIGHTED, files, folder)
        return made[sizes, kinds]

    return make


@pytest.fixture(scope="session")
def dc(store_of):
    return store_of(70, 1, 49)


@pytest.fixture(scope="session")
def sequences(tmp_path_factory):
    """150 rows of 0 to 30 frames, and of 1 to 8 words. Frame j of row i holds 100 i + j. `speaker` has 7 values."""
    folder, rng, files = tmp_path_factory.mktemp("sequences"), np.random.default_rng(0), []
    for number, rows in enumerate(np.split(np.arange(150), [90])):
        frames = ak.Array([[100.0 * row + j for j in range(rng.integers(31))] for row in rows])
        columns = {
            "id": rows,
            "kind": rng.integers(2, size=len(rows)),
            "speaker": rng.integers(7, size=len(rows)) * 1000,
            "n": ak.num(frames),
            "frame": frames,
            "word": ak.Array([rng.integers(1, 9, rng.integers(1, 9)).tolist() for _ in rows]),
        }
        files.append(write_root(folder / f"{number}.root", columns))
    pipeline = {
        "inputs": {"data": {"columns": ["frame"], "normalize": "none"}},
        "targets": {"words": "word"},
        "labels": {"classes": {"a": "kind == 0", "b": "kind == 1"}},
        "weights": {"method": "flat", "bins": {"n": [0, 5, 31]}},
        "metadata": ["id", "speaker", "n"],
    }
    return in_small_blocks(pipeline, files, folder)


@pytest.fixture
def small_windows(monkeypatch):
    """Windows of about 25 rows, as if the store were many times `memory`."""
    monkeypatch.setattr("dcdask.loader.budget._WINDOW_ROWS", 25)
