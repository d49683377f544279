"""An index column never reaches into another row's list."""

import numpy as np
import pytest
import uproot
from helpers import convert


@pytest.mark.parametrize("rows", [None, "Jet"])
def test_indices_of_none_and_past_the_end_give_missing_values(data, tmp_path, rows):
    path = data / "nanoaod" / "NanoAODv5_sample.root"
    with uproot.open(path) as file:
        events = zip(*(file["Events"][name].array().to_list() for name in ("GenJet_pt", "Jet_genJetIdx")), strict=True)
    pairs = [(truth, index) for truth, indices in events for index in indices]
    assert any(index == -1 and truth for truth, index in pairs)
    assert any(index >= len(truth) for truth, index in pairs)
    expected = np.array([truth[index] if 0 <= index < len(truth) else np.nan for truth, index in pairs], "f4")

    pipeline = {
        "source": {"rows": rows},
        "define": {"true_pt": "GenJet_pt[Jet_genJetIdx]"},
        "inputs": {"x": {"columns": "true_pt", "normalize": "none"}},
        "targets": {"y": "true_pt"},
    }
    dc = convert(pipeline, path, tmp_path / "store")
    batch = dc.to_numpy()
    real = batch.get("y_mask", slice(None))
    np.testing.assert_array_equal(batch["y"][real], expected)
    np.testing.assert_array_equal(batch["x"][real][:, 0], np.nan_to_num(expected))
    assert dc.stats["missing"].tolist() == [np.isnan(expected).sum()]
