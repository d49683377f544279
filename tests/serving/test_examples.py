import re
import subprocess
import sys

import pandas as pd
import pytest
from helpers import CHECKOUT, convert
from scipy.stats import mannwhitneyu

from dcdask.demo import write_files

pytestmark = pytest.mark.slow


def figure(example, words, *arguments):
    """The number that an example prints after these words."""
    call = [sys.executable, CHECKOUT / "examples" / example, *map(str, arguments)]
    done = subprocess.run(call, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return float(re.search(rf"{words}: ([\d.]+)", done.stdout)[1])


@pytest.fixture(scope="module")
def made_up(tmp_path_factory):
    folder = tmp_path_factory.mktemp("examples")
    return convert("deepntuple", write_files(folder, files=1), folder / "jets.zarr")


def test_the_pytorch_example_learns_b_tagging_on_real_jets(data, tmp_path):
    dc = convert("deepntuple", data / "deepntuple" / "ntuple_ttbar.root", tmp_path / "store")
    area = figure("deep_sets_torch.py", "b against the rest", dc.store, "--predictions", tmp_path / "p.parquet")
    scores, is_b = pd.read_parquet(tmp_path / "p.parquet").prob_b, dc["test"].metadata().label == 0
    assert area > 0.83
    assert area == pytest.approx(mannwhitneyu(scores[is_b], scores[~is_b])[0] / is_b.sum() / (~is_b).sum(), abs=1e-3)


def test_the_pytorch_example_learns(made_up):
    assert figure("deep_sets_torch.py", "b against the rest", made_up.store, "--epochs", 2) > 0.8


@pytest.mark.parametrize("example", ["deep_sets_keras.py", "deep_sets_jax.py"])
def test_the_other_examples_beat_the_commonest_class(made_up, example):
    commonest = made_up["test"].metadata().label.value_counts(normalize=True).max()
    assert figure(example, "test accuracy", made_up.store, 10) > commonest + 0.1
