"""Segments, against slices of Python lists."""

import itertools

import pytest
from sequences import PIPELINE, as_rows, delivered, sequences, store_of

import dcdask

META = ["seq_tag", "speaker", "segment_start"]


def sliced(rows, size, step, tails=True):
    pieces = []
    for row in rows:
        for start in range(0, len(row["frames"]), step):
            cut = {key: row[key][start : start + size] for key in ("frames", "align")}
            if tails or len(cut["align"]) == size:
                pieces.append(row | cut | {"segment_start": row.get("segment_start", 0) + start})
    return pieces


@pytest.mark.parametrize("tails", [True, False])
@pytest.mark.parametrize(("size", "step"), [(4, 2), (3, 3), (2, 5), (1, 1), (50, 1), (12, 50)])
def test_aligned_lists_are_cut_together_and_the_rest_is_repeated(speech, size, step, tails):
    rows, dc = speech
    view, expected = dc.segments(size, step, tails=tails), sliced(rows, size, step, tails)
    assert len(view) == len(expected)
    assert as_rows(view.to_numpy(metadata=META)) == [delivered(row, *META) for row in expected]


def test_length_10_with_4_and_2_gives_five_segments_and_an_empty_sequence_none(tmp_path):
    rows = [*sequences(1, longest=10, shortest=10), *sequences(1, "empty", longest=0, shortest=0)]
    with pytest.warns(dcdask.DcdaskWarning, match="1 of 2 rows have no elements in frames"):
        found = as_rows(store_of(rows, tmp_path / "s").segments(4, 2).to_numpy(metadata=META))
    assert [(row["segment_start"], len(row["data"])) for row in found] == [(0, 4), (2, 4), (4, 4), (6, 4), (8, 2)]


def test_segments_of_segments_know_their_place_in_the_sequence_and_stay_distinct(speech):
    rows, dc = speech
    view = dc.segments(6, 2).segments(3, 2)
    assert as_rows(view.to_numpy(metadata=META)) == [delivered(row, *META) for row in sliced(sliced(rows, 6, 2), 3, 2)]
    assert not view.metadata().duplicated().any()


def test_each_tag_stays_with_its_frames_through_filter_split_segments_and_shuffle(speech):
    rows, dc = speech
    train, held = dc.filter("speaker != 3").random_split(0.7)
    kept = set(train.metadata()["seq_tag"])
    found = as_rows(*train.segments(4, 3).filter("count(align) > 1").batches(8, shuffle=True, metadata=META))
    expected = [delivered(row, *META) for row in sliced(rows, 4, 3) if row["seq_tag"] in kept and row["align"][1:]]
    assert sorted(found, key=str) == sorted(expected, key=str)
    assert sum(a["seq_tag"] == b["seq_tag"] for a, b in itertools.pairwise(found)) < len(found) / 10
    assert not kept & set(held.metadata()["seq_tag"])


def test_a_random_split_of_segments_keeps_each_sequence_on_one_side(speech):
    first, second = speech[1].segments(4, 1).random_split(0.5)
    assert not set(first.metadata()["seq_tag"]) & set(second.metadata()["seq_tag"])


def test_an_alignment_that_is_off_in_one_row_is_refused_and_keys_choose_what_to_cut(tmp_path):
    rows = sequences(20, shortest=5)
    rows[7]["align"].pop()
    dc = store_of(rows, tmp_path / "s")
    with pytest.raises(dcdask.UsageError, match="'align' and 'frames' do not line up in 1 of 20 rows"):
        dc.segments(4)
    with pytest.raises(dcdask.UsageError, match="'words' and 'frames' do not line up in 20 of 20 rows"):
        dc.segments(4, keys=["data", "words"])
    first = as_rows(dc.segments(4, keys="data").head(1))[0]
    assert (first["data"], first["align"]) == (rows[0]["frames"][:4], rows[0]["align"])


def test_a_padded_length_shrinks_to_the_size_and_cuts_off_no_segment(tmp_path):
    rows = sequences(5, shortest=9)
    dc = store_of(rows, tmp_path / "s", dcdask.load_pipeline(PIPELINE, {"inputs.data.length": 6})).segments(4)
    assert dc.shapes["data"] == (4, 2)
    assert [row["data"] for row in as_rows(dc.to_numpy())] == [row["frames"] for row in sliced(rows, 4, 4)]


def test_overlapping_segments_do_not_make_blocks_outgrow_the_loaders_budget(speech):
    blocks = speech[1].segments(12, 1).view.blocks
    assert blocks.nbytes.max() < 3 * speech[1].view.blocks.nbytes.max()


@pytest.mark.parametrize(
    "arguments", [{"size": 0}, {"size": 4, "step": 0}, {"size": "4:2"}, {"size": 4, "keys": "speaker"}]
)
def test_wrong_arguments_are_usage_errors(speech, arguments):
    with pytest.raises(dcdask.UsageError):
        speech[1].segments(**arguments)
