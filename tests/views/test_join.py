"""Joins and lists of tags, against dictionaries and pandas."""

import gc
import os
import pickle
import random
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import PIPELINE, assert_same_batch, convert, jet_files
from sequences import as_rows, delivered, sequences, store_of

import dcdask
from dcdask.execution import Threads
from dcdask.view import matching, scratch

RENAMED = {"data": "other", "words": "text", "speaker": "translator"}
META = ["seq_tag", "translator"]


def side_by_side(rows, others, tag_of=str):
    by_tag = {row["seq_tag"]: row for row in others}
    pairs = ((row, by_tag[tag_of(row["seq_tag"])]) for row in rows)
    return [
        delivered(row, "seq_tag") | {"other": other["frames"], "text": other["words"], "translator": other["speaker"]}
        for row, other in pairs
    ]


def test_each_row_gets_the_chosen_keys_of_the_row_with_its_tag(speech, translations):
    joined = speech[1].join(translations[1], on="seq_tag", keys=RENAMED)
    assert as_rows(joined.to_numpy(metadata=META)) == side_by_side(speech[0], translations[0])
    assert list(joined.shapes) == [
        key + end for key in ("data", "other", "align", "words", "text") for end in ("", "_mask")
    ]


def test_both_sides_may_be_filtered_and_the_result_filtered_and_joined_again(speech, translations):
    joined = speech[1].filter("speaker > 1").join(translations[1].filter("seq_tag != 's95'"), "seq_tag", keys=RENAMED)
    again = joined.filter("translator < 5").join(translations[1], "seq_tag", keys={"align": "third"})
    third = {row["seq_tag"]: row["align"] for row in translations[0]}
    expected = side_by_side([row for row in speech[0] if row["speaker"] > 1], translations[0])
    expected = [row | {"third": third[row["seq_tag"]]} for row in expected if row["translator"] < 5]
    assert as_rows(again.to_numpy(metadata=META)) == expected


def test_many_rows_may_share_one_row_of_the_other_side(speech, translations):
    segments = speech[1].segments(3, 2)
    found = as_rows(segments.join(translations[1], "seq_tag", keys={"words": "text"}).to_numpy(metadata="seq_tag"))
    words = {row["seq_tag"]: row["words"] for row in translations[0]}
    assert found == [row | {"text": words[row["seq_tag"]]} for row in as_rows(segments.to_numpy(metadata="seq_tag"))]


def test_lists_align_differing_tags_and_choose_and_order_the_rows(speech, tmp_path):
    others = sequences(90, prefix="de/", seed=2)
    other = store_of(others, tmp_path / "o")
    numbers = random.Random(1).sample(range(90), 60)
    (tmp_path / "tags.txt").write_text("".join(f"s{number}\n" for number in numbers))
    options = {"keys": RENAMED, "tags": tmp_path / "tags.txt", "other_tags": [f"de/{89 - n}" for n in numbers]}
    expected = side_by_side([speech[0][n] for n in numbers], others, lambda tag: f"de/{89 - int(tag[1:])}")
    assert as_rows(speech[1].join(other, "seq_tag", **options).to_numpy(metadata=META)) == expected
    with pytest.raises(dcdask.UsageError, match="60 tags and 59 other_tags"):
        speech[1].join(other, "seq_tag", **options | {"other_tags": options["other_tags"][1:]})


def test_taken_rows_keep_their_split_file_and_weight(jet_store, tmp_path):
    wanted = random.Random(2).sample(range(300), 200)
    table = jet_store.metadata().reset_index().set_index("id").loc[wanted].reset_index()
    table = table.sort_values("split", ascending=False, kind="stable").reset_index(drop=True)
    taken = jet_store.take(wanted, on="id")
    for view in (taken, taken.save(tmp_path / "taken")):
        pd.testing.assert_frame_equal(view.metadata(), table.drop(columns="index"))
        assert_same_batch(view.to_numpy(), {key: own[table["index"]] for key, own in jet_store.to_numpy().items()})
        assert view["test"].metadata()["id"].tolist() == table["id"][table["split"] == "test"].tolist()
        counts = view.files.set_index("path")["rows"]
        assert counts[counts > 0].to_dict() == table["source_file"].value_counts().to_dict()


def test_absent_and_repeated_keys_are_counted_with_examples(speech, translations):
    dc, other = speech[1], translations[1]
    with pytest.raises(dcdask.DataError, match="2 key.s. of this collection are absent .* such as 's3', 's40'"):
        dc.segments(2).join(other.filter("seq_tag not in ['s3', 's40']"), "seq_tag", keys=RENAMED)
    with pytest.raises(dcdask.DataError, match="7 key.s. are repeated in the other collection, such as [0-6], "):
        dc.join(other, "speaker", keys={"words": "text"})
    with pytest.raises(dcdask.DataError, match="90 key.s. of this collection are absent"):
        dc.join(other.filter("False"), "seq_tag", keys=RENAMED)
    with pytest.raises(dcdask.DataError, match="1 key.s. of the list of tags are absent from 'seq_tag', such as 'x'"):
        dc.take(["s1", "x"])
    with pytest.raises(dcdask.DataError, match="1 key.s. are repeated in the list of tags, such as 's1'"):
        dc.take(["s1", "s2", "s1"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"on": "seq_tag"}, "Both collections have speaker, data, align, words.*keys="),
        ({"on": "seq_tag", "keys": ["wrods"]}, "no key 'wrods'. Did you mean 'words'"),
        ({"on": "seq_tag", "keys": {"data": "x", "words": "x"}}, "both be named 'x'"),
        ({"on": "seq_tag", "keys": {"words": "data_mask"}}, "data_mask"),
        ({"on": "seq_tag", "keys": []}, "nothing to take"),
        ({"on": {"seq_tag": "speaker"}, "keys": RENAMED}, "is string here.*int64 in the other"),
        ({"on": "words", "keys": RENAMED}, "one value for each row"),
        ({"on": 0, "keys": RENAMED}, "Name one key column as text"),
        ({"on": "seq_tag", "keys": RENAMED, "tags": 5}, "as a list or as the path"),
        ({"on": "tag", "keys": RENAMED}, "no column 'tag'"),
        ({"on": "seq_tag", "keys": RENAMED, "other_tags": ["s1"]}, "needs `tags`"),
    ],
)
def test_a_wrong_join_is_refused(speech, translations, options, message):
    with pytest.raises(dcdask.UsageError, match=message):
        speech[1].join(translations[1], **options)


def test_a_second_conversion_of_the_same_files_joins_by_entry_as_if_converted_together(jet_store, jet_paths, tmp_path):
    hard = {
        "columns": ["part_pt", "part_eta"],
        "where": "part_pt > 2",
        "sort_by": "-part_pt",
        "length": 3,
        "clip": [-1, 1],
    }
    image = {"columns": "part_pt", "grid": {"eta": "part_eta", "phi": "part_eta", "pixels": 2, "half_width": 1}}
    more = {
        "inputs": {"hard": hard, "image": image, "log": {"columns": ["log_pt", "pt"], "normalize": "robust"}},
        "targets": {"soft": {"value": "part_pt < 5", "like": "hard", "pad": -1}},
        "define": {"log_pt": "log(pt)"},
    }
    own = jet_store.pipeline.to_dict()
    other = convert(more | {"splits": own["splits"]}, jet_paths[::-1], tmp_path / "more")
    together = convert(own | more | {"inputs": own["inputs"] | more["inputs"]}, jet_paths, tmp_path / "both")
    assert_same_batch(jet_store.join(other).to_numpy(), together.to_numpy(), atol=1e-5)


def test_labels_are_taken_where_there_are_none(speech, tmp_path):
    pipeline = {"inputs": {"n": "speaker"}, "labels": {"classes": {"low": "speaker < 2", "high": "speaker >= 2"}}}
    other = store_of(speech[0][::-1], tmp_path / "o", pipeline | {"metadata": "seq_tag"})
    joined, expected = speech[1].join(other, "seq_tag"), [int(row["speaker"] >= 2) for row in speech[0]]
    assert (joined.classes, joined.to_numpy()["label"].tolist()) == (["low", "high"], expected)
    assert joined.class_weights() == other.class_weights()
    assert joined.join(other, "seq_tag", keys={"label": "again"}).metadata()["again"].tolist() == expected


def test_a_dataframe_joins_on_several_columns_of_any_integer_type(jet_store):
    frame = jet_store.metadata()[["source_file", "source_entry", "id"]].sample(frac=1, random_state=0)
    frame = frame.assign(score=frame["id"] / 7, name=pd.Categorical("jet" + frame["id"].astype(str)))
    frame = frame.assign(hits=[np.arange(each % 3) for each in frame["id"]]).drop(columns="id")
    joined = jet_store.join(frame.astype({"source_entry": "uint16"}), on=["source_file", "source_entry"])
    for row in as_rows(*joined.batches(64, shuffle=True, metadata=["id", "name"])):
        assert (row["score"], row["name"], row["hits"]) == (row["id"] / 7, f"jet{row['id']}", [*range(row["id"] % 3)])
    assert len(joined.filter("score < 1")) == 7


def test_a_series_joins_by_its_index_and_can_stay_out_of_the_batch(speech):
    clusters = pd.Series(range(89, -1, -1), pd.Index([f"s{n}" for n in range(89, -1, -1)], name="tag"), name="cluster")
    joined = speech[1].join(clusters, on={"seq_tag": "tag"}, targets=False)
    assert joined.shapes == speech[1].shapes
    assert joined.metadata()["cluster"].tolist() == list(range(90))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"tag": ["s1"], "x": [1]}, "DataFrame has no key 'seq_tag'"),
        ({"seq_tag": ["s1", "s2"], "x": [1, "a"]}, "'x' has no single type"),
        ({"seq_tag": ["s1"], "x": pd.to_datetime(["2020-01-01"])}, "'x' has the type"),
        ({"seq_tag": [], "x": []}, "needs rows"),
    ],
)
def test_an_unfit_dataframe_is_refused(speech, columns, message):
    with pytest.raises(dcdask.DcdaskError, match=message):
        speech[1].join(pd.DataFrame(columns), on="seq_tag")


def test_heavy_rows_joined_to_light_ones_give_small_blocks(speech, tmp_path):
    heavy = store_of(sequences(90, shortest=100, longest=120), tmp_path / "h")
    joined = speech[1].filter("speaker != 0").join(heavy, "seq_tag", keys=RENAMED)
    assert joined.view.blocks.nbytes.max() <= 3000
    rows = [row for row in speech[0] if row["speaker"]]
    assert as_rows(joined.to_numpy(metadata=META)) == side_by_side(rows, sequences(90, shortest=100, longest=120))


def test_the_copy_goes_with_the_last_view_and_not_with_a_pickle_or_a_child(speech, translations, tmp_path, monkeypatch):
    monkeypatch.setenv("DCDASK_SCRATCH", str(tmp_path))
    view = speech[1].join(translations[1], "seq_tag", keys=RENAMED).filter("speaker > 0")
    assert len(pickle.loads(pickle.dumps(view)).to_numpy()["text"]) == len(view)
    if not (child := os.fork()):
        del view
        gc.collect()
        os._exit(0)
    os.waitpid(child, 0)
    gc.collect()
    assert len(view.to_numpy()["text"]) == len(view)
    del view
    gc.collect()
    assert not list(tmp_path.iterdir())


def test_a_join_made_again_resumes_and_one_with_other_values_is_refused(speech):
    frame = pd.DataFrame({"seq_tag": [f"s{n}" for n in range(90)], "x": range(90)})
    loaders = [speech[1].join(each, "seq_tag").batches(8, shuffle=True) for each in (frame, frame, frame.assign(x=1))]
    running = iter(loaders[0])
    next(running)
    loaders[1].load_state_dict(state := loaders[0].state_dict())
    assert as_rows(*loaders[1]) == as_rows(*running)
    with pytest.raises(dcdask.UsageError, match="differs: the rows"):
        loaders[2].load_state_dict(state)


def test_a_joined_input_is_not_normalised_by_held_out_rows(tmp_path):
    files = jet_files(tmp_path, [60])
    dc = convert(PIPELINE | {"splits": {"by": "id", "values": {"test": list(range(40, 60))}}}, files, tmp_path / "a")
    extra = convert({"inputs": {"number": "id"}}, files, tmp_path / "b")
    expected = (np.arange(60) - np.arange(40).mean()) / np.arange(40).std()
    np.testing.assert_allclose(dc.join(extra).to_numpy()["number"][:, 0], expected, rtol=1e-6)
    np.testing.assert_allclose(dc["train"].join(extra).to_numpy()["number"][:, 0], expected[:40], rtol=1e-6)
    with pytest.raises(dcdask.UsageError, match="Join first"):
        dc["test"].join(extra)


def test_test_data_is_normalised_as_the_join_of_the_training_data(tmp_path):
    training, testing = jet_files(tmp_path, [60, 20])
    pipeline = PIPELINE | {"select": "id >= 30", "splits": {"by": "id", "fractions": {"train": 0.7, "val": 0.3}}}
    pair = convert(pipeline, training, tmp_path / "a"), convert({"inputs": {"n": "id"}}, training, tmp_path / "b")
    a, b = (convert(dc.store, testing, f"{dc.store}-test") for dc in pair)
    with pytest.raises(dcdask.UsageError, match="stats_from"):
        a.join(b)
    seen = pair[0]["train"].metadata()["id"].to_numpy()
    found = a.join(b, stats_from=pair[0].join(pair[1])).to_numpy()["n"][:, 0]
    np.testing.assert_allclose(found, (np.arange(60, 80) - seen.mean()) / seen.std(), rtol=1e-6)


def test_test_data_of_stores_that_were_split_differently_needs_the_statistics_of_their_join(tmp_path):
    training, testing = jet_files(tmp_path, [60, 20])
    tests = []
    for name, pipeline, share in ("a", PIPELINE, 0.8), ("b", {"inputs": {"n": "id"}, "metadata": "id"}, 0.5):
        splits = {"by": "id", "fractions": {"train": share, "val": 1 - share}}
        convert(pipeline | {"splits": splits}, training, tmp_path / name)
        tests.append(convert(tmp_path / name, testing, tmp_path / f"{name}-test"))
    with pytest.raises(dcdask.UsageError, match="stats_from"):
        tests[0].join(tests[1], "id")


def test_equal_splits_of_other_files_are_not_taken_for_the_same_rows(tmp_path):
    rows, splits = sequences(40), {"by": "source_entry", "fractions": {"train": 0.5, "test": 0.5}}
    pipeline = {"inputs": {"x": "speaker"}, "metadata": "seq_tag", "splits": splits}
    a, b = store_of(rows, tmp_path / "a", pipeline), store_of(rows[::-1], tmp_path / "b", pipeline)
    batch = a.join(b, "seq_tag", keys={"x": "y"}).to_numpy()
    np.testing.assert_allclose(batch["y"], batch["x"], atol=1e-6)


def test_keys_whose_hashes_agree_in_64_bits_are_told_apart(speech, translations, monkeypatch):
    whole = matching._hashes
    monkeypatch.setattr(matching, "_hashes", lambda keys: whole(keys) & np.array([3, 2**64 - 1], np.uint64))
    dc, other = speech[1], translations[1]
    joined = dc.join(other, "seq_tag", keys=RENAMED)
    assert as_rows(joined.to_numpy(metadata=META)) == side_by_side(speech[0], translations[0])
    assert dc.take(["s7"]).metadata()["seq_tag"].tolist() == ["s7"]
    assert len(dc.filter("speaker < 3") + dc.filter("speaker >= 3")) == 90
    with pytest.raises(dcdask.DataError, match="absent"):
        dc.join(other.filter("seq_tag == 's3'"), "seq_tag", keys=RENAMED)


def test_joining_one_side_of_a_random_split_is_refused(tmp_path):
    files = jet_files(tmp_path, [60])
    dc, extra = convert(PIPELINE, files, tmp_path / "a"), convert({"inputs": {"number": "id"}}, files, tmp_path / "b")
    with pytest.raises(dcdask.UsageError, match="Join first and split afterwards"):
        dc.random_split(0.5)[0].join(extra)
    assert dc.join(extra).random_split(0.5)[0].to_numpy()["number"].mean() == pytest.approx(0, abs=1e-6)


def test_a_copy_that_a_killed_process_left_is_swept_and_one_in_use_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.delenv("DCDASK_SCRATCH", raising=False)
    in_use = scratch.Scratch(Threads(0), "")
    left = Path(in_use.storage.url + "-of-a-killed-process")
    (left / "parts").mkdir(parents=True)
    for folder in left, in_use.storage.url:
        os.utime(folder, (0, 0))
    scratch.Scratch(Threads(0), "")
    assert list(map(str, tmp_path.iterdir())) == [in_use.storage.url]
