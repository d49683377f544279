"""The variance of each class's count in a batch, over that under a full permutation."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import convert

from dcdask import UsageError

SHARES = np.array([50, 15, 10, 7, 5, 4, 3, 2, 2, 2]) / 100


def one_class_a_file(rows, rng):
    return [np.full(int(rows * share), kind) for kind, share in enumerate(SHARES)]


def differing_shares(rows, rng):
    return [rng.choice(10, rows // 12, p=rng.dirichlet(0.2 + 4 * SHARES)) for _ in range(12)]


def sorted_within_files(rows, rng):
    return [np.sort(labels) for labels in differing_shares(rows, rng)]


FILES = [one_class_a_file, differing_shares, sorted_within_files]


def store_of(folder, files, width):
    """Rows of a label and `width` floats."""
    for number, labels in enumerate(files):
        x = pa.FixedSizeListArray.from_arrays(np.zeros(len(labels) * width, "f4"), width)
        pq.write_table(pa.table({"kind": labels, "x": x}), folder / f"{number:02d}.parquet", row_group_size=20_000)
    pipeline = {
        "inputs": {"x": {"columns": ["x"], "normalize": "none"}},
        "labels": {"classes": {f"c{kind}": f"kind == {kind}" for kind in range(10)}},
    }
    return convert(pipeline, sorted(folder.glob("*.parquet")), folder / "store.zarr")


def worst_ratio(view, size, ranks, epochs, **options):
    counts = []
    for rank in range(ranks):
        loader = view.batches(size, shuffle=True, rank=rank, world_size=ranks, drop_last=True, threads=0, **options)
        counts += [np.bincount(batch["label"], minlength=10) for _ in range(epochs) for batch in loader]
    shares = np.bincount(view.metadata().label) / len(view)
    permuted = size * shares * (1 - shares) * (len(view) - size) / (len(view) - 1)  # hypergeometric
    ratio = (np.square(np.array(counts) - size * shares).mean(axis=0) / permuted).max()
    print(f"{ranks} ranks, batches of {size}, {options}: {ratio:.3f}")
    return ratio


@pytest.fixture(scope="module", params=[FILES[0], *(pytest.param(each, marks=pytest.mark.slow) for each in FILES[1:])])
def small(request, tmp_path_factory):
    """Ten times 3 MB once prepared, in blocks that are as much smaller as 3 MB is than 64."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dcdask.view.writing.BLOCK_BYTES", 70_000)
        return store_of(tmp_path_factory.mktemp("mixing"), request.param(160_000, np.random.default_rng(0)), 30)


@pytest.mark.parametrize(("ranks", "memory"), [(1, "3MB"), (8, "3MB"), pytest.param(8, "1GB", marks=pytest.mark.slow)])
def test_classes_mix_as_in_a_full_permutation(small, ranks, memory):
    assert worst_ratio(small, 64, ranks, 1, memory=memory) < 1.2


def test_too_little_memory_is_refused(small):
    with pytest.raises(UsageError, match="too small to mix"):
        small.batches(256, shuffle=True, memory="200kB")


@pytest.mark.slow
def test_the_memory_that_a_refusal_names_is_enough(small):
    with pytest.raises(UsageError, match="too small to mix") as refusal:
        small.batches(256, shuffle=True, memory="200kB")
    enough = re.search(r'Pass memory="(.*)" or more', str(refusal.value))[1]
    assert worst_ratio(small, 256, 1, 2, memory=enough) < 1.2


@pytest.mark.slow
def test_each_epoch_of_a_longer_pass_mixes_too(small):
    assert worst_ratio(small, 256, 1, 16, epochs_per_pass=4) < 1.2


@pytest.mark.slow
@pytest.mark.parametrize("files", FILES)
def test_64_mb_mix_ten_classes_of_1_kb_rows_from_a_store_ten_times_that(tmp_path, files):
    view = store_of(tmp_path, files(640_000, np.random.default_rng(1)), 250)
    for ranks in 1, 8:
        assert worst_ratio(view, 512, ranks, 2, memory="64MB") < 1.2
