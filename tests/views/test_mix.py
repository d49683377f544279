"""Mixes, against their collections taken one by one and against a conversion of all their files."""

from collections import Counter

import numpy as np
import pytest
from helpers import PIPELINE, assert_same_batch, convert, ids, jet_files, write_root
from sequences import PIPELINE as PLAIN
from sequences import as_rows, delivered, sequences, store_of

import dcdask

META = ["seq_tag", "origin"]


def origins(batches):
    return Counter(name for batch in batches for name in batch["origin"])


@pytest.fixture(scope="module")
def pair(speech, translations):
    return {"speech": speech[1], "text": translations[1]}


def test_collections_come_one_after_another_or_the_last_first(speech, translations, pair):
    first, second = (
        [delivered(row | {"origin": name}, *META) for row in rows]
        for name, rows in (("speech", speech[0]), ("text", translations[0]))
    )
    assert as_rows(*dcdask.mix(pair).batches(32, shuffle=False, metadata=META)) == first + second
    assert as_rows(dcdask.mix(pair, order="reversed").to_numpy(metadata=META)) == second + first
    random = as_rows(dcdask.mix(pair, order="random").to_numpy(metadata=META))
    assert sorted(random, key=lambda row: row["origin"]) == first + second
    assert 30 < sum(row["origin"] == "speech" for row in random[:95]) < 60
    assert random == as_rows(dcdask.mix(pair, order="random").to_numpy(metadata=META))
    assert random != as_rows(dcdask.mix(pair, order="random", seed=1).to_numpy(metadata=META))


def test_keys_are_mapped_and_absent_ones_are_empty_lists(speech, translations, pair):
    keys = {"speech": {"data": "audio", "words": "text"}, "text": {"align": "text", "words": "foreign"}}
    expected = [{"audio": row["frames"], "text": row["words"], "foreign": []} for row in speech[0]]
    expected += [{"audio": [], "text": row["align"], "foreign": row["words"]} for row in translations[0]]
    assert as_rows(dcdask.mix(pair, keys=keys).to_numpy()) == expected


def test_an_input_of_one_collection_can_fill_a_target_of_another(speech, tmp_path):
    rows = sequences(4, "lm")
    model = store_of(rows, tmp_path / "lm", {"inputs": {"data": {"columns": "words", "dtype": "int32"}}})
    with pytest.raises(dcdask.UsageError, match="differ in dtype of the key 'data'"):
        dcdask.mix({"speech": speech[1], "lm": model})
    mixed = dcdask.mix({"speech": speech[1], "lm": model}, keys={"lm": {"data": "words"}})
    found = as_rows(mixed.to_numpy(metadata=["seq_tag", "speaker"]))[90:]
    assert found == [{"data": [], "align": [], "words": row["words"], "seq_tag": "", "speaker": -1} for row in rows]


def test_absent_numbers_are_missing_values_and_absent_labels_are_minus_one(jet_paths, tmp_path):
    jets = convert(
        PIPELINE | {"inputs": {"jet": ["pt", "kind"]}, "targets": {"y": "eta"}}, jet_paths[0], tmp_path / "a"
    )
    bare = convert({"inputs": {"other": "eta"}}, jet_paths[1], tmp_path / "b")
    for mixed in (dcdask.mix({"a": jets, "b": bare}), dcdask.mix({"b": bare, "a": jets}, order="reversed")):
        batch = mixed.to_numpy()
        assert_same_batch({key: batch[key][:170] for key in jets.shapes}, jets.to_numpy())
        assert np.array_equal(batch["other"][170:], bare.to_numpy()["other"])
        assert not batch["other"][:170].any()
        assert not batch["jet"][170:].any()
        assert np.isnan(batch["y"][170:]).all()
        assert batch["label"][170:].tolist() == [-1] * 3


def test_rows_that_are_elements_mix_and_join_with_rows_that_are_entries(jet_paths, tmp_path):
    pipeline = {"source": {"rows": "part"}, "inputs": {"x": "part_pt"}, "metadata": "id"}
    parts, jets = convert(pipeline, jet_paths[1], tmp_path / "a"), convert(PIPELINE, jet_paths[1], tmp_path / "b")
    table = dcdask.mix({"jets": jets, "parts": parts}).metadata()
    assert table["source_element"].tolist() == [-1] * 3 + parts.metadata()["source_element"].tolist()
    joined = parts.join(jets, keys="jet").to_numpy(metadata="id")
    assert np.array_equal(joined["jet"], jets.to_numpy()["jet"][joined["id"] - 170])


def test_classes_are_matched_by_name(jet_paths, tmp_path):
    classes = [{"a": "kind == 0", "b": "kind > 0"}, {"c": "kind == 2", "a": "kind < 2"}]
    a, b = (
        convert(PIPELINE | {"labels": {"classes": own}}, path, tmp_path / path.stem)
        for own, path in zip(classes, jet_paths[::2], strict=True)
    )
    mixed = dcdask.mix({"a": a, "b": b})
    names = [dc.classes[label] for dc in (a, b) for label in dc.metadata()["label"]]
    assert [mixed.classes[label] for label in mixed.to_numpy()["label"]] == names
    assert mixed.class_weights() == pytest.approx({name: 99 / count for name, count in Counter(names).items()})


def test_statistics_and_weights_equal_those_of_one_conversion_in_every_split(jet_store, jet_paths, tmp_path):
    stores = {"a": jet_paths[:2], "b": jet_paths[2]}
    stores = {name: convert(jet_store.pipeline, files, tmp_path / name) for name, files in stores.items()}
    for split in ("train", "test"):
        mixed = dcdask.mix({name: dc[split] for name, dc in stores.items()})
        assert_same_batch(mixed.to_numpy(), jet_store[split].to_numpy(), atol=1e-5)
        np.testing.assert_allclose(mixed.stats, jet_store.stats)
        assert mixed.class_weights() == pytest.approx(jet_store.class_weights())


def test_views_of_one_store_keep_its_statistics(jet_store):
    mixed = dcdask.mix({"low": jet_store.filter("id < 50"), "high": jet_store.filter("id >= 50")})
    assert mixed.stats.equals(jet_store.stats)
    assert_same_batch(mixed["test"].to_numpy(), jet_store["test"].to_numpy())


def test_each_epoch_has_the_shares_and_draws_the_plentiful_collection_afresh(pair, tmp_path):
    mixed = dcdask.mix(pair, {"speech": 3, "text": 1}, redraw=True)
    for view in (mixed, mixed.save(tmp_path / "saved")):
        loader, seen = view.batches(16, shuffle=True, metadata=META), set()
        for _ in range(8):
            batches = list(loader)
            assert origins(batches) == {"speech": 90, "text": 30}
            seen |= {row["seq_tag"] for row in as_rows(*batches) if row["origin"] == "text"}
        assert len(seen) > 80


@pytest.mark.parametrize("redraw", [False, True])
def test_shares_hold_in_each_split_and_with_a_mix_inside_a_mix(jet_store, redraw):
    views = {
        name: jet_store.filter(cut) for name, cut in {"a": "id < 40", "b": "40 <= id < 200", "c": "id >= 200"}.items()
    }
    inner = dcdask.mix({"a": views["a"], "b": views["b"]}, {"a": 1, "b": 1}, redraw=redraw)
    outer = dcdask.mix({"in": inner, "c": views["c"]}, {"in": 0.8, "c": 0.2}, redraw=redraw)
    for split, rows in views["a"].splits.items():
        found = origins(outer[split].batches(50, shuffle=True, metadata="origin"))
        assert found == pytest.approx({"in/a": rows, "in/b": rows, "c": rows / 2}, abs=1)


def test_by_default_every_call_has_the_same_rows_in_the_exact_shares(pair):
    mixed = dcdask.mix(pair, {"speech": 2, "text": 1})
    table = mixed.metadata()
    assert table["origin"].value_counts().to_dict() == {"speech": 90, "text": 45}
    assert len(mixed) == len(mixed.to_numpy()["data"]) == 135
    loader = mixed.batches(32, shuffle=False, metadata=META)
    assert [[row["seq_tag"] for row in as_rows(*loader)] for _ in range(2)] == [table["seq_tag"].tolist()] * 2


def test_a_mix_without_shares_leaves_an_inner_one_to_redraw(pair):
    inner = dcdask.mix(pair, {"speech": 3, "text": 1}, redraw=True)
    outer = dcdask.mix({"all": inner})
    assert (len(outer), sum(origins(outer.batches(64, shuffle=True, metadata="origin")).values())) == (190, 120)


@pytest.mark.parametrize("redraw", [False, True])
def test_class_weights_are_those_of_an_epoch(jet_paths, tmp_path, redraw):
    dc = convert(PIPELINE, jet_paths, tmp_path / "a")
    views = {name: dc.filter(f"label == {number}") for number, name in enumerate(dc.classes)}
    mixed = dcdask.mix(views, {"a": 4, "b": 1, "c": 1}, redraw=redraw)
    for view in (mixed, mixed.recompute_stats()):
        assert view.class_weights() == pytest.approx({"a": 0.5, "b": 2, "c": 2}, rel=0.03)


@pytest.mark.parametrize("far_rows", [50, 400, 1000])
def test_robust_inputs_of_collections_that_lie_far_apart_are_scaled_as_in_one_conversion(tmp_path, far_rows):
    pipeline, rng = {"inputs": {"x": {"columns": "x", "normalize": "robust"}}}, np.random.default_rng(0)
    sizes = {"near": (0, 600), "far": (100, far_rows)}
    files = {
        name: write_root(tmp_path / f"{name}.root", {"x": rng.normal(at, 1, n)}) for name, (at, n) in sizes.items()
    }
    mixed = dcdask.mix({name: convert(pipeline, path, tmp_path / name) for name, path in files.items()})
    together = convert(pipeline, list(files.values()), tmp_path / "together")
    assert_same_batch(mixed.to_numpy(), together.to_numpy(), atol=0.1, rtol=0.1)


def test_a_row_that_one_collection_trains_on_and_another_holds_out_is_refused(jet_store, jet_paths, tmp_path):
    unsplit = convert(jet_store.pipeline.changed(splits=None), jet_paths, tmp_path / "all")
    held = len(jet_store["test"])
    with pytest.raises(dcdask.UsageError, match=f"{held} rows, .* 'train' of 'b' and in 'test' of 'a'"):
        dcdask.mix({"a": jet_store, "b": unsplit})
    assert len(dcdask.mix({"a": jet_store, "b": dcdask.open(jet_store.store)})) == 600


def test_unlabelled_origins_mix_evenly_in_a_store_of_many_windows(tmp_path, monkeypatch):
    monkeypatch.setattr("dcdask.view.writing.BLOCK_BYTES", 18_300)
    monkeypatch.setattr("dcdask.loader.budget._WINDOW_ROWS", 400)
    files, pipeline = jet_files(tmp_path, [6000, 2000]), {"inputs": {"jet": "pt"}}
    mixed = dcdask.mix({path.stem[-1]: convert(pipeline, path, tmp_path / path.stem) for path in files})
    counts = [(batch["origin"] == "1").sum() for batch in mixed.batches(50, shuffle=True, metadata="origin")]
    assert np.var(counts) < 1.2 * 50 * 0.25 * 0.75


def test_collections_that_split_by_different_keys_keep_their_groups_in_a_random_split(tmp_path):
    by_speaker = PLAIN | {"splits": {"by": "speaker", "fractions": {"train": 1}}}
    stores = {
        "a": store_of(sequences(40), tmp_path / "a"),
        "b": store_of(sequences(40, "t"), tmp_path / "b", by_speaker),
    }
    sides = [
        side.metadata().groupby("origin")["speaker"].agg(set) for side in dcdask.mix(stores).random_split(0.5, seed=1)
    ]
    assert sides[0]["a"] & sides[1]["a"]
    assert not sides[0]["b"] & sides[1]["b"]


def test_segments_of_a_mix_cut_whichever_list_a_row_has(speech, translations, pair):
    mixed = dcdask.mix(pair, keys={"speech": ["data"], "text": {"data": "foreign"}}).segments(5)
    found = as_rows(mixed.to_numpy())
    for key, rows in (("data", speech[0]), ("foreign", translations[0])):
        expected = [row["frames"][at : at + 5] for row in rows for at in range(0, len(row["frames"]), 5)]
        assert [row[key] for row in found if row[key]] == expected


def test_resampling_and_shares_are_one_probability(jet_store):
    train = jet_store["train"]
    views = {"a": train.filter("id < 100"), "b": train.filter("id >= 100")}
    loader = dcdask.mix(views, {"a": 1, "b": 1}, redraw=True).batches(100, shuffle=True, resample=True, metadata="id")
    seen = np.concatenate([ids(loader) for _ in range(10)])
    keep = {
        name: view.to_numpy()["weight"].sum() / jet_store.view.stats.weighter.factor for name, view in views.items()
    }
    expected = keep["a"], keep["b"] * len(views["a"]) / len(views["b"])
    assert ((seen < 100).sum() / 10, (seen >= 100).sum() / 10) == pytest.approx(expected, abs=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shares": {"speech": 1}}, "for each of speech, text"),
        ({"shares": {"speech": 1, "text": -1}}, "0 or more"),
        ({"shares": [0.5, 0.5]}, "shares takes"),
        ({"order": "revers"}, "Did you mean 'reversed'"),
        ({"keys": {"data": "audio"}}, "some of speech, text"),
        ({"keys": {"text": ["dat"]}}, "'text' has no key 'dat'"),
        ({"keys": {"text": {"words": "data"}}}, "list of float32.2. in some rows and a list of int64"),
        ({"origin": None}, "origin names a column"),
        ({"origin": "speaker"}, "column 'speaker' already"),
    ],
)
def test_a_wrong_mix_is_refused(pair, options, message):
    with pytest.raises(dcdask.UsageError, match=message):
        dcdask.mix(pair, **options)


def test_collections_that_cannot_be_mixed_are_refused(jet_store, speech):
    for collections, shares, message in [
        ([jet_store], None, "collections by name"),
        ({"a": jet_store, "b": speech[1]}, None, "differ in `weights`"),
        ({"a": jet_store, "b": jet_store["train"]}, {"a": 1, "b": 1}, "'b' has no rows in the split 'test'"),
        ({"a": jet_store, "b": jet_store.filter("False")}, {"a": 1, "b": 1}, "'b' has no rows to fill"),
    ]:
        with pytest.raises(dcdask.UsageError, match=message):
            dcdask.mix(collections, shares)
