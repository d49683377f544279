import numpy as np
import pytest
from helpers import PIPELINE, convert, ids, jet_files

from dcdask.loader.order import Draw
from dcdask.view.blocks import ONE

EDGES = [20, 30, 45, 70, 120, 2000]


def keep_probabilities(table, edges):
    """K of `method: reference`, from the rows alone."""
    cell = np.clip(np.digitize(table.pt, edges) - 1, 0, len(edges) - 2)
    counts = np.zeros((3, len(edges) - 1))
    np.add.at(counts, (table.label, cell), 1)
    ratio = counts[0] / counts
    return (ratio / ratio.max(axis=1, keepdims=True))[table.label, cell]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    pipeline = PIPELINE | {"weights": {"method": "reference", "reference": "a", "bins": {"pt": EDGES}}}
    return convert(pipeline, jet_files(folder, [20_000, 15_000, 25_000], [0, 1, None]), folder / "store.zarr")


def histograms(batches):
    """For each class and bin: the sum of weights, and of their squares."""
    label, pt, weight = (np.concatenate([batch[key] for batch in batches]) for key in ("label", "pt", "weight"))
    return [np.histogram2d(label, pt, [range(4), EDGES], weights=weight**power)[0] for power in (1, 2)]


def test_resampled_classes_have_the_spectrum_of_the_reference_and_of_weighting(large):
    options = {"shuffle": True, "metadata": "pt", "memory": "10MB"}
    batches = list(large.batches(256, resample=True, **options))
    assert len({float(weight) for batch in batches for weight in batch["weight"]}) == 1
    (resampled, variance), (weighted, _) = histograms(batches), histograms(list(large.batches(256, **options)))
    reference = np.histogram(large.metadata().query("label == 0").pt, EDGES)[0]
    for own, error in zip(resampled, np.sqrt(variance), strict=True):
        assert (abs(own - reference * own.sum() / reference.sum()) < 3 * error).all()
    assert (abs(resampled - weighted) < 3 * np.sqrt(variance)).all()
    raw = np.histogram(large.metadata().query("label == 2").pt, EDGES)[0]
    assert (abs(raw - reference * raw.sum() / reference.sum()) > 10 * np.sqrt(raw)).any()


@pytest.mark.parametrize("text", ["id < 70", pytest.param("id % 3 != 0", marks=pytest.mark.slow)])
def test_each_row_is_kept_with_its_probability_afresh_each_epoch(dc, text):
    view, epochs = dc.filter(text), 150
    rows = view.metadata().id.to_numpy()
    keep = keep_probabilities(dc.metadata(), [20, 35, 60, 400])[rows]
    loader = view.batches(200, shuffle=True, resample=True, metadata="id", threads=0)
    kept = [ids(loader) for _ in range(epochs)]
    assert set(map(len, kept)) == {round(keep.sum())}
    counts, sure = np.bincount(np.concatenate(kept), minlength=120)[rows], keep == 1
    assert (counts[sure] == epochs).all()
    pulls = (counts - epochs * keep)[~sure] / np.sqrt(epochs * keep * (1 - keep))[~sure]
    assert abs(pulls).max() < 4
    assert 0.7 < pulls.std() < 1.3


def test_no_block_is_favoured_by_rounding_the_total():
    sums = np.random.default_rng(0).integers(3 * ONE, size=40)
    counts = np.array([Draw(0, number).kept(sums)[0] for number in range(2000)])
    assert set(counts.sum(axis=1)) == {round(sums.sum() / ONE)}
    np.testing.assert_allclose(counts.mean(axis=0), sums / ONE, atol=0.06)


def test_without_weights_resampling_keeps_every_row(tmp_path):
    view = convert(PIPELINE, jet_files(tmp_path, [9]), tmp_path / "store.zarr")
    assert ids(view.batches(4, shuffle=False, resample=True, metadata="id")) == list(range(9))


def test_a_class_without_rows_and_an_empty_bin_give_finite_weights(tmp_path):
    pipeline = PIPELINE | {"weights": {"method": "reference", "reference": "a", "bins": {"pt": [0, 10, 2000]}}}
    with pytest.warns(match="class c"):
        view = convert(pipeline, jet_files(tmp_path, [3, 3], [0, 1]), tmp_path / "store.zarr")
    for resample in False, True:
        (batch,) = view.batches(100, shuffle=True, resample=resample)
        assert batch["weight"].tolist() == [1] * 6
