import numpy as np

from dcdask import transforms


def test_a_target_for_each_step_is_cut_with_its_signal_and_other_lists_are_repeated():
    steps = np.arange(14).reshape(2, 7)
    real = np.arange(7) < np.array([[7], [4]])
    given = {"signal": steps[..., None] * 1.0, "signal_mask": real, "stage": -steps, "stage_mask": real}
    given |= {"drugs": steps, "drugs_mask": real[::-1]}
    batch = transforms.windows(3)(given, np.random.default_rng(0))
    assert batch["signal"][..., 0].tolist() == (-batch["stage"]).tolist() == [[0, 1, 2], [3, 4, 5], [7, 8, 9]]
    assert batch["signal_mask"].tolist() == batch["stage_mask"].tolist() == [[True] * 3] * 3
    np.testing.assert_array_equal(batch["drugs"], steps[[0, 0, 1]])
