"""Every call of a collection, and the loader's guarantees, on views of every kind."""

import random

import awkward as ak
import numpy as np
import pandas as pd
import pytest
from guarantees import check_guarantees
from helpers import assert_same_batch, convert
from sequences import PIPELINE, as_rows, sequences, store_of

import dcdask

LABELLED = PIPELINE | {
    "inputs": {"data": "frames", "who": "speaker"},
    "labels": {"classes": {"low": "speaker < 3", "high": "speaker >= 3"}},
    "weights": {"method": "flat", "bins": {"count(frames)": [0, 3, 7, 20]}},
    "splits": {"by": "seq_tag", "fractions": {"train": 0.75, "test": 0.25}},
}
KINDS = {
    "stored": lambda a, b, c: a,
    "joined": lambda a, b, c: a.join(c, "seq_tag", keys={"data": "other", "words": "text"}),
    "taken": lambda a, b, c: a.take([f"s{n}" for n in range(59, 5, -1)]),
    "mixed": lambda a, b, c: dcdask.mix({"a": a, "b": b}, keys={"b": {"data": "other", "words": "words"}}),
    "interleaved": lambda a, b, c: dcdask.mix({"a": a, "b": b}, {"a": 2, "b": 1}, order="random", redraw=True),
    "segmented": lambda a, b, c: a.segments(6, 4),
}


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """Two labelled collections with different tags, and a plain one with the tags of both."""
    folder, others = tmp_path_factory.mktemp("every"), sequences(60, seed=3) + sequences(50, "t", seed=3)
    random.Random(0).shuffle(others)
    return (
        store_of(sequences(60), folder / "a", LABELLED, files=2),
        store_of(sequences(50, "t"), folder / "b", LABELLED),
        store_of(others, folder / "c"),
    )


@pytest.fixture(scope="module", params=KINDS)
def view(request, stores):
    return KINDS[request.param](*stores)


def key_of(view):
    return [name for name in ("origin", "seq_tag", "segment_start", "segment_start_1") if name in view.view.fields]


def rows_by_key(view, key):
    return {tuple(row[name] for name in key): row for row in as_rows(view.to_numpy(metadata=key))}


def test_tables_and_arrays_describe_the_same_rows(view):
    table, whole = view.metadata(), view.to_numpy(metadata="seq_tag")
    assert len(view) == len(table) == view.files["rows"].sum()
    assert table["split"].value_counts().to_dict() == view.splits
    assert (table["seq_tag"].tolist(), table["label"].tolist()) == (whole["seq_tag"].tolist(), whole["label"].tolist())
    assert [*view.shapes, "seq_tag"] == list(whole)
    for key, shape in view.shapes.items():
        assert all(size in (None, found) for size, found in zip(shape, whole[key].shape[1:], strict=True))
    assert as_rows(view.head(11, metadata="seq_tag")) == as_rows(whole)[:11]
    lazy = view.to_dask(metadata="seq_tag")
    assert_same_batch({key: array.compute(scheduler="sync") for key, array in lazy.items()}, whole)
    raw = view.to_awkward()
    assert raw["words"].tolist() == [row["words"] for row in as_rows(whole)]
    assert not any("`" in name for name in [*raw.fields, *table.columns])
    assert set(view.ledger.index) == set(table["source_file"])
    assert set(view.weighter.keep) == set(view.class_weights()) == set(view.classes) == {"low", "high"}
    assert repr(view)
    assert view._repr_html_()


def test_it_can_be_filtered_sampled_split_and_added_up_again(view):
    key, train = key_of(view), view["train"]
    rows = rows_by_key(train, key)
    assert rows_by_key(train.filter("label == 1") + train.filter("label != 1"), key) == rows
    assert rows_by_key(train.sample(0.5), key).items() < rows.items()
    first, second = train.random_split(0.6)
    assert rows_by_key((first + second).with_stats(view), key) == rows
    assert sum(len(held) for _, held in train.folds(2, stratify=True)) == len(train)
    with pytest.raises(dcdask.UsageError, match="overlap"):
        view + train


def test_recomputed_statistics_are_those_of_its_training_rows(view):
    own = view.recompute_stats()
    frames = ak.to_numpy(ak.flatten(view["train"].to_awkward("frames")["frames"])).astype(float)
    np.testing.assert_allclose(own.stats.loc["data"][["mean", "std"]].T, [frames.mean(axis=0), frames.std(axis=0)])
    assert own["train"].to_numpy()["weight"].mean() == pytest.approx(1, abs=1e-5)


def test_it_can_be_joined_mixed_and_segmented(view):
    rows = as_rows(view.to_numpy(metadata="seq_tag"))
    tags = view.metadata()["seq_tag"].unique()
    joined = view.join(pd.DataFrame({"seq_tag": tags, "number": [int(tag[1:]) for tag in tags]}), "seq_tag")
    assert as_rows(joined.to_numpy(metadata="seq_tag")) == [row | {"number": int(row["seq_tag"][1:])} for row in rows]
    assert as_rows(dcdask.mix({"x": view, "y": view}).to_numpy(metadata="seq_tag")) == rows + rows
    frames = [frame for row in as_rows(view.segments(2).to_numpy()) for frame in row["data"]]
    assert frames == [frame for row in rows for frame in row["data"]]


def test_saved_it_gives_the_same_and_passes_validation(view, tmp_path):
    view.save(tmp_path / "first")
    saved = dcdask.open((tmp_path / "first").rename(tmp_path / "moved"))
    pd.testing.assert_frame_equal(saved.metadata(), view.metadata())
    assert_same_batch(saved.to_numpy(), view.to_numpy())
    assert saved.stats.equals(view.stats)
    assert (saved.splits, saved.classes) == (view.splits, view.classes)
    assert view.save(tmp_path / "moved").version == 1
    assert dcdask.validate(tmp_path / "moved").ok


def test_data_in_memory_gets_the_same_transform(view):
    rows = view.filter("count(frames) > 0 and speaker >= 0").head(5, metadata="speaker")
    raw = view.filter("count(frames) > 0 and speaker >= 0").to_awkward()[:5]
    prepared = view.preprocess({name: raw[name] for name in raw.fields})
    inputs = [key for key in rows if key.removesuffix("_mask") in view.pipeline.inputs]
    assert_same_batch({key: prepared[key] for key in inputs}, {key: rows[key] for key in inputs})


def test_a_view_without_rows_gives_empty_results_of_the_right_types(view):
    empty, whole = view.filter("False"), view.to_numpy()
    assert {key: own.dtype for key, own in empty.to_numpy().items()} == {key: own.dtype for key, own in whole.items()}
    assert list(empty.metadata().columns) == list(view.metadata().columns)
    assert len(empty.to_awkward()) == len(empty.to_dask()["data"]) == len(empty.segments(2)) == 0
    assert list(empty.batches(4, shuffle=True)) == []
    assert len(empty.join(pd.DataFrame({"seq_tag": ["x"], "y": [1]}), "seq_tag")) == 0
    assert len(dcdask.mix({"x": empty, "y": view})) == len(view)


def composed(stores, seed):
    """Up to four random steps, and whether an epoch keeps only some of the rows."""
    (view, other, plain), rng, thinned = stores, random.Random(seed), False
    for step in rng.sample(["join", "mix", "filter", "segments"], rng.randint(2, 4)):
        if step == "join":
            view = view.join(plain, "seq_tag", keys={"words": "text"})
        elif step == "mix":
            thinned = rng.random() < 0.5
            order = rng.choice(["sequential", "reversed", "random"])
            shares = {"a": 3, "b": 1} if thinned or seed % 2 else None
            view = dcdask.mix({"a": view, "b": other}, shares, order=order, redraw=thinned)
        elif step == "filter":
            view = view.filter(rng.choice(["speaker != 2", "count(words) > 1", "label == 1"]))
        else:
            view = view.segments(rng.randint(4, 8), rng.randint(3, 8), keys=["data", "align"])
    return view, thinned


OPTIONS = [
    {},
    {"max_padded": 60},
    {"resample": True},
    {"max_elements": 50, "shuffle": True, "buckets": 3},
    {"order": "sorted", "shuffle": False},
    {"order": "laplace", "shuffle": True, "max_padded": 70, "drop_share": 0.2},
    {"shuffle": True, "epochs_per_pass": 2},
]


@pytest.mark.parametrize("seed", [*range(7), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(7, 70))])
def test_compositions_keep_the_loaders_guarantees(stores, monkeypatch, seed):
    monkeypatch.setattr("dcdask.loader.budget._WINDOW_ROWS", 25)
    view, thinned = composed(stores, seed)
    check_guarantees(view, key_of(view), seed=seed, thinned=thinned, **OPTIONS[seed % len(OPTIONS)])


def test_saving_refuses_to_hide_a_conversion_or_to_use_a_folder_of_other_files(stores, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for view, place, message in [
        (stores[0], stores[1].store, "made by `convert`"),
        (stores[0], tmp_path, "not a dcdask store"),
        (stores[0].filter("False"), tmp_path / "new", "no rows"),
    ]:
        with pytest.raises(dcdask.UsageError, match=message):
            view.save(place)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_sum_of_stores_with_different_number_types_is_saved_in_the_wider(tmp_path):
    pipeline, stores = {"inputs": {"x": {"columns": "x", "normalize": "none"}}, "metadata": "id"}, []
    for name, own in {"narrow": np.array([1, 2], "u1"), "wide": np.array([-3, 2**60 + 1])}.items():
        pd.DataFrame({"x": [1.0, 2.0], "id": own}).to_parquet(tmp_path / f"{name}.parquet")
        stores.append(convert(pipeline, tmp_path / f"{name}.parquet", tmp_path / name))
    total = sum(stores)
    for view in (total, total.save(tmp_path / "sum")):
        assert view.to_numpy(metadata="id")["id"].tolist() == [1, 2, -3, 2**60 + 1]
