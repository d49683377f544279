import numpy as np
import pytest

from dcdask.columns import offsets_of
from dcdask.expressions.lists import arrange


@pytest.mark.parametrize("dtype", ["f4", "i1"])
def test_lists_of_any_length_are_cut_and_sorted_stably(dtype):
    rng = np.random.default_rng(0)
    counts = np.array([0, 1, 2, 63, 64, 65, 80, 128, 129, 0, 700, 0])
    owner = np.repeat(np.arange(len(counts)), counts)
    keys = rng.integers(-9, 9, len(owner)).astype(dtype)
    if dtype == "f4":
        keys[::7] = np.nan
    order = np.lexsort((keys, owner))
    for keep in None, rng.random(len(owner)) < 0.8:
        expected = order if keep is None else order[keep[order]]
        elements, offsets = arrange(offsets_of(counts), keep, keys)
        assert elements.tolist() == expected.tolist()
        assert np.diff(offsets).tolist() == np.bincount(owner[expected], minlength=len(counts)).tolist()
