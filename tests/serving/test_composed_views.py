"""Joined, mixed, segmented and reordered views predict correctly, or say what to do instead."""

import awkward as ak
import numpy as np
import pandas as pd
import pytest
import uproot
from helpers import PIPELINE, assert_same_batch, convert, jet_files, jets

import dcdask
from dcdask import UsageError

VIEWS = {
    "segments": lambda dc: dc.segments(2),
    "mix": lambda dc: dcdask.mix({"low": dc.filter("id < 9"), "high": dc.filter("id > 39")}),
    "reordered": lambda dc: dc.take([40, 3, 31, 7], on="id"),
}


def score(batch):
    return {"score": batch["jet"][:, 0] + batch["part"].sum(axis=(1, 2))}


@pytest.mark.parametrize("kind", VIEWS)
def test_rows_that_are_not_entries_go_into_a_table(dc, tmp_path, kind):
    view = VIEWS[kind](dc)
    with pytest.raises(UsageError, match=r"ends in \.parquet"):
        dcdask.predict(view, score, tmp_path / "out")
    table = pd.read_parquet(dcdask.predict(view, score, tmp_path / "out.parquet").output)
    np.testing.assert_allclose(table.pop("score"), score(view.to_numpy())["score"], atol=1e-6)
    assert not table.duplicated().any()
    assert table.to_dict("list") == view.metadata()[list(table)].to_dict("list")


def test_data_in_memory_has_no_friends(tmp_path):
    dc = convert(PIPELINE, jets(9), tmp_path / "store")
    with pytest.raises(UsageError, match="ROOT and Parquet files"):
        dcdask.predict(dc, score, tmp_path / "out")
    assert dcdask.predict(dc, score, tmp_path / "out.parquet").rows == 9


def test_a_joined_view_has_friends_and_preprocesses(tmp_path):
    files = jet_files(tmp_path, [20, 10])
    extra = convert({"inputs": {"extra": "kind"}, "metadata": "id"}, files[::-1], tmp_path / "extra")
    view = convert(PIPELINE, files, tmp_path / "store").join(extra, on="id")
    done = dcdask.predict(view, lambda batch: batch["extra"], tmp_path / "out", names="kind")
    raw = uproot.concatenate(dict.fromkeys(map(str, files), "tree"))
    friends = uproot.concatenate(dict.fromkeys(done.files.values(), "predictions"))
    np.testing.assert_allclose(friends.kind, (raw.kind - ak.mean(raw.kind)) / ak.std(raw.kind), atol=1e-6)
    assert_same_batch(view.preprocess(raw), {key: values for key, values in view.to_numpy().items() if key != "label"})


def test_a_mix_preprocesses_and_segments_take_pieces_that_are_cut_already(dc):
    raw = ak.Array(jets(30))
    for view, arrays in (VIEWS["mix"](dc), raw[:9]), (dc.segments(2).filter("segment_start == 0"), raw):
        arrays = arrays[np.isin(np.asarray(arrays.id), view.metadata().id)]
        got = view.preprocess(arrays)
        assert_same_batch(got, {key: values for key, values in view.head(len(arrays)).items() if key in got})
