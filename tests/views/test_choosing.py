"""Filters, samples, splits and folds, against the same choices made on the source columns."""

import awkward as ak
import numpy as np
import pytest
import uproot
from helpers import PIPELINE, assert_same_batch, convert, ids, jet_files

import dcdask


@pytest.fixture(scope="module")
def source(jet_paths):
    return uproot.concatenate(dict.fromkeys(jet_paths, "tree"))


def id_list(dc):
    return dc.metadata()["id"].tolist()


def assert_statistics_of(dc, jets):
    for (name, column), values in {
        ("jet", "pt"): jets.pt,
        ("jet", "eta"): jets.eta,
        ("part", "part_pt"): ak.flatten(jets.part_pt),
    }.items():
        values, line = np.asarray(values, float), dc.stats.loc[name, column]
        expected = [len(values), values.mean(), values.std(), values.min(), values.max(), 0]
        np.testing.assert_allclose(line.to_numpy(float), expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("expression", "passes"),
    [
        ("pt > 50", lambda j: j.pt > 50),
        ("label == 1 and eta < 0", lambda j: (j.kind == 1) & (j.eta < 0)),
        ("count(part_pt) >= 5", lambda j: ak.num(j.part_pt) >= 5),
        ("any(part_pt > 10)", lambda j: ak.any(j.part_pt > 10, axis=1)),
        ("forward", lambda j: abs(j.eta) > 1),
        ("id == 299", lambda j: j.id == 299),
        ("pt < 0", lambda j: j.pt < 0),
        ("True", lambda j: j.id >= 0),
    ],
)
def test_a_filter_keeps_the_rows_that_pass_with_their_values_and_order(jet_store, source, expression, passes):
    whole = jet_store.to_numpy(metadata="id")
    keep = np.isin(whole["id"], source.id[passes(source)].tolist())
    view = jet_store.filter(expression)
    assert len(view) == keep.sum() == sum(view.splits.values()) == view.files["rows"].sum()
    assert_same_batch(view.to_numpy(metadata="id"), {key: values[keep] for key, values in whole.items()})
    assert sorted(ids(view.batches(16, shuffle=True, metadata="id"))) == sorted(whole["id"][keep])


def test_a_filter_can_use_the_file_and_the_split(jet_store, jet_paths):
    assert sorted(id_list(jet_store.filter(f"source_file == '{jet_paths[1]}'"))) == [170, 171, 172]
    assert id_list(jet_store.filter("split == 'test'")) == id_list(jet_store["test"])


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("ptt > 1", "no column 'ptt'.*Did you mean 'pt'"),
        ("kind == 1", "no column 'kind'.*`metadata`"),
        ("part_pt > 1", "a list for each row"),
        ("pt >", "pt >"),
        (lambda row: True, "expression as text"),
    ],
)
def test_a_wrong_filter_is_refused_at_once(jet_store, expression, message):
    with pytest.raises(dcdask.UsageError, match=message):
        jet_store.filter(expression)


def test_an_unknown_split_names_the_nearest(jet_store):
    with pytest.raises(KeyError, match="Did you mean 'train'"):
        jet_store["trian"]


def test_a_sample_depends_on_the_seed_and_the_row_alone(jet_store):
    half = set(id_list(jet_store.sample(frac=0.5, seed=1)))
    assert abs(len(half) - 150) < 4 * np.sqrt(300 / 4)
    assert half != set(id_list(jet_store.sample(frac=0.5, seed=2)))
    assert set(id_list(jet_store.filter("id < 99").sample(0.5, seed=1))) == {each for each in half if each < 99}
    assert set(id_list(jet_store.sample(0.2, seed=1))) < half
    assert (len(jet_store.sample(0)), len(jet_store.sample(1))) == (0, 300)


def test_a_sample_of_a_sample_is_drawn_afresh_also_after_saving(jet_store, tmp_path):
    half = jet_store.sample(0.5)
    assert 0.3 < len(half.sample(0.5)) / len(half) < 0.7
    assert id_list(half.save(tmp_path / "half").sample(0.5)) == id_list(half.sample(0.5))


@pytest.mark.parametrize(
    "call",
    [
        lambda dc: dc.sample(1.5),
        lambda dc: dc.sample("0.5"),
        lambda dc: dc.sample(0.5, seed=None),
        lambda dc: dc.random_split(1),
        lambda dc: dc.random_split([0.8, 0.2]),
        lambda dc: dc.random_split(0.5, by="part_pt"),
        lambda dc: dc.random_split(0.5, by="nothing"),
        lambda dc: dc.random_split(0.5, stratify=["label"]),
        lambda dc: dc.folds(1),
        lambda dc: dc.folds(2.5),
        lambda dc: dc.folds(3, index="id % 3", by="id"),
        lambda dc: dc.folds(3, index=2),
        lambda dc: dc.with_stats("store.zarr"),
        lambda dc: dc.filter("pt < 0").recompute_stats(),
        lambda dc: dc.filter("pt < 0").random_split(0.5),
        lambda dc: dc.head(-1),
        lambda dc: dc[:10],
    ],
)
def test_wrong_arguments_are_usage_errors(jet_store, call):
    with pytest.raises(dcdask.UsageError):
        call(jet_store["train"])


def test_a_random_split_is_disjoint_and_both_sides_have_the_statistics_of_the_first(jet_store, source):
    first, second = jet_store["train"].random_split(0.8)
    assert sorted(id_list(first) + id_list(second)) == sorted(id_list(jet_store["train"]))
    assert 0.7 < len(first) / len(jet_store["train"]) < 0.9
    training = source[id_list(first)]
    assert_statistics_of(first, training)
    assert_statistics_of(second, training)
    expected = (source.pt[id_list(second)] - np.mean(training.pt)) / np.std(training.pt)
    np.testing.assert_allclose(second.to_numpy()["jet"][:, 0], expected, atol=1e-4)
    assert first.to_numpy()["weight"].mean() == pytest.approx(1, abs=1e-5)


def test_rows_that_agree_in_the_key_stay_on_one_side(speech):
    first, second = speech[1].random_split(0.5, by="speaker")
    assert not set(first.metadata()["speaker"]) & set(second.metadata()["speaker"])


def test_a_stratified_split_holds_the_fraction_in_each_class(jet_store):
    train = jet_store["train"]
    first, _ = train.random_split(0.75, stratify=True, seed=5)
    counts = [np.bincount(view.metadata()["label"]) for view in (first, train)]
    assert np.abs(counts[0] - 0.75 * counts[1]).max() <= 0.5


def test_many_small_strata_do_not_tilt_a_split_or_its_folds(jet_store):
    train = jet_store["train"]
    assert len(train.random_split(0.8, stratify="id // 2")[0]) / len(train) == pytest.approx(0.8, abs=0.08)
    assert [len(held) / len(train) for _, held in train.folds(4, stratify="id")] == pytest.approx([0.25] * 4, abs=0.1)


def test_splitting_refuses_a_view_that_spans_named_splits(jet_store):
    for call in (lambda: jet_store.random_split(0.5), lambda: jet_store.folds(3)):
        with pytest.raises(dcdask.UsageError, match="spans the splits train, test"):
            call()


@pytest.mark.parametrize("options", [{}, {"stratify": True}, {"index": "id % 3"}])
def test_each_row_is_held_out_in_exactly_one_fold(jet_store, source, options):
    train = jet_store["train"]
    pairs = train.folds(3, **options)
    assert sorted(each for _, held in pairs for each in id_list(held)) == sorted(id_list(train))
    for number, (rest, held) in enumerate(pairs):
        assert sorted(id_list(rest) + id_list(held)) == sorted(id_list(train))
        assert_statistics_of(held, source[id_list(rest)])
        if "index" in options:
            assert {each % 3 for each in id_list(held)} == {number}


def test_folds_get_the_weights_of_their_training_side(jet_store):
    for rest, held in jet_store["train"].folds(4):
        own = rest.recompute_stats()
        assert held.class_weights() == pytest.approx(own.class_weights())
        np.testing.assert_allclose(rest.to_numpy()["weight"], own.to_numpy()["weight"], rtol=1e-6)


def test_a_fold_index_out_of_range_is_refused(jet_store):
    with pytest.raises(dcdask.UsageError, match="not a whole number from 0 to 2"):
        jet_store["train"].folds(3, index="id % 4")


def test_recomputed_statistics_and_weights_equal_those_of_a_conversion_with_the_same_cut(
    jet_store, jet_paths, source, tmp_path
):
    view = jet_store.filter("eta > 0").recompute_stats()
    assert_statistics_of(view, source[id_list(view["train"])])
    direct = convert(jet_store.pipeline.changed(select="eta > 0"), jet_paths, tmp_path / "cut")
    assert_same_batch(view.to_numpy(), direct.to_numpy(), atol=1e-5)
    assert view.class_weights() == pytest.approx(direct.class_weights())
    assert_same_batch(view.with_stats(jet_store).to_numpy(), jet_store.filter("eta > 0").to_numpy())


def test_statistics_that_do_not_fit_are_refused(jet_store, speech):
    with pytest.raises(dcdask.UsageError, match="no `standard` statistics for 'pt'"):
        jet_store.with_stats(speech[1])


def test_a_sum_has_the_rows_of_each_view_in_turn(jet_store):
    pieces = [jet_store.filter(f"id % 3 == {rest}") for rest in (2, 0, 1)]
    total = sum(pieces)
    batches = [piece.to_numpy(metadata="id") for piece in pieces]
    expected = {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}
    assert_same_batch(total.to_numpy(metadata="id"), expected)
    assert total.splits == jet_store.splits
    assert total.files.equals(jet_store.files)
    assert len(jet_store["test"] + jet_store["train"] + jet_store.filter("False")) == 300


def test_a_sum_refuses_a_row_that_is_in_both_wherever_it_was_copied_to(jet_store, jet_paths, tmp_path):
    low, high = jet_store.filter("id <= 171"), jet_store.filter("id >= 171")
    for other in (high, high.save(tmp_path / "high"), high.take([299, 171], on="id")):
        with pytest.raises(dcdask.UsageError, match=f"1 rows, such as entry 1 of {jet_paths[1]}"):
            low + other
    assert len(low + high.take([299, 172], on="id")) == 174


@pytest.fixture(scope="module")
def add(tmp_path_factory):
    """Adds two stores of different files, the second made with some changes to the pipeline."""
    folder = tmp_path_factory.mktemp("sums")
    files = jet_files(folder, [20, 30])
    pipeline = PIPELINE | {"define": {"x": "y + 1", "y": "2 * pt", "cut": "pt > 0"}, "targets": {"x": "x"}}
    first = convert(pipeline, files[0], folder / "first")

    def added(lend=True, **changes):
        pipeline = dcdask.load_pipeline(first.pipeline, changes)
        second = convert(pipeline, files[1], tmp_path_factory.mktemp("second"))
        return first + (second.with_stats(first) if lend else second)

    return added


def test_a_sum_allows_other_cuts_and_other_spellings_of_the_same_columns(add):
    changes = {"define.cut": "pt > -1", "select": "cut", "define.y": "2*pt", "inputs.jet.normalize": "standard"}
    assert id_list(add(**changes)) == list(range(50))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"define.y": "3 * pt"}, "schemas.*define.y"),
        ({"inputs.part.length": 5}, "schemas.*inputs.part"),
        ({"metadata": ["id", "kind"]}, "schemas.*only one has the columns kind"),
        ({"labels.classes": {"b": "kind == 1", "a": "kind != 1"}}, "classes: a, b, c and b, a"),
        ({"lend": False}, r"statistics.*b.with_stats\(a\)"),
    ],
)
def test_a_sum_names_what_differs(add, changes, message):
    with pytest.raises(dcdask.UsageError, match=message):
        add(**changes)


def test_a_definition_in_a_filter_means_what_it_does_in_the_pipeline_or_is_refused(jet_paths, tmp_path):
    pipeline = {
        "define": {"n": "count(part_eta)", "first": "part_eta[0]", "hard": "sum(part_pt)", "twice": "2 * pt"},
        "inputs": {
            "cut": {"columns": "part_pt", "where": "part_pt > 2"},
            "sorted": {"columns": "part_eta", "sort_by": "part_eta"},
        },
        "targets": {"pt": "log(pt)"},
    }
    dc = convert(pipeline, jet_paths, tmp_path / "all")
    assert len(dc.filter("n > 3")) == len(convert(pipeline | {"select": "n > 3"}, jet_paths, tmp_path / "some"))
    for name in ("first", "hard", "twice"):
        with pytest.raises(dcdask.UsageError, match=f"Add '{name}' to the pipeline's `metadata`"):
            dc.filter(f"{name} > 1")


def test_further_metadata_may_be_given_as_a_list(jet_store):
    assert jet_store.metadata(["eta", "part_pt"]).columns.equals(jet_store.metadata("eta", "part_pt").columns)
