"""Orders, budgets and buckets, against plain Python."""

import itertools
from collections import Counter

import numpy as np
import pytest
from helpers import assert_same_batch, ids

from dcdask import UsageError

pytestmark = pytest.mark.usefixtures("small_windows")


def batches(view, size=None, **options):
    return list(view.batches(size, **{"shuffle": False, "metadata": ["id", "n", "speaker"], "threads": 0, **options}))


@pytest.fixture(scope="module")
def lengths(sequences):
    return sequences.metadata().n.tolist()


def test_fixed_orders_are_those_of_pythons_stable_sort(sequences, lengths):
    rows = list(range(150))
    expected = {
        "stored": rows,
        "reverse": rows[::-1],
        "sorted": sorted(rows, key=lengths.__getitem__),
        "sorted_reverse": sorted(rows, key=lengths.__getitem__, reverse=True),
    }
    for order, wanted in expected.items():
        assert ids(batches(sequences, 8, order=order)) == wanted, order
        ranks = [batches(sequences, 8, order=order, rank=rank, world_size=3) for rank in range(3)]
        assert ids(itertools.chain(*ranks)) == wanted, order


@pytest.mark.parametrize("order", ["stored", "sorted_reverse"])
def test_a_view_too_long_to_sort_at_once_gives_the_same_batches(sequences, monkeypatch, order):
    view = sequences.filter("id % 9 != 0")
    options = {"order": order, "group_by": "speaker", "metadata": ["id", "source_file", "split"]}
    expected = batches(view, 8, **options)
    monkeypatch.setattr("dcdask.loader.arranging._RUN_ROWS", 50)
    for got, batch in zip(batches(view, 8, **options), expected, strict=True):
        assert_same_batch(got, batch)
    table = view.metadata()
    speakers, sign = list(dict.fromkeys(table.speaker)), -(order != "stored")
    assert ids(expected) == [
        row.id for row in sorted(table.itertuples(), key=lambda row: (speakers.index(row.speaker), sign * row.n))
    ]


def test_rows_that_are_in_order_already_are_not_copied(sequences, monkeypatch):
    monkeypatch.setattr("dcdask.loader.arranging._RUN_ROWS", 50)
    assert sequences.batches(8, shuffle=True, group_by="source_file").view is sequences.view


def test_length_of_picks_the_lists_to_go_by(sequences):
    found = [batch["words_mask"].sum(axis=1) for batch in batches(sequences, 8, order="sorted", length_of="words")]
    assert np.concatenate(found).tolist() == sorted(sequences.to_numpy()["words_mask"].sum(axis=1))
    for batch in batches(sequences, max_padded=40, length_of=["data", "words"], order="sorted"):
        assert max(batch["data_mask"].size, batch["words_mask"].size) <= 40


def test_a_list_of_tags_selects_and_orders(sequences):
    tags = np.random.default_rng(0).permutation(150)[:40]
    assert ids(batches(sequences, 8, order=tags, tag_column="id")) == tags.tolist()
    for wrong, named in ([3, 777], "777"), ([3, 4, 3], "once"):
        with pytest.raises(Exception, match=named):
            batches(sequences, 8, order=wrong, tag_column="id")


def test_laplace_sorts_random_bins_up_and_down_in_turn(sequences, monkeypatch):
    monkeypatch.setattr("dcdask.loader.budget._WINDOW_ROWS", 50)
    loader = sequences.batches(10, shuffle=True, order="laplace", bin_rows=10, metadata=["id", "n"])
    epochs = [list(loader), list(loader)]
    for number, batch in enumerate(epochs[0]):
        assert batch["n"].tolist() == sorted(batch["n"], reverse=number % 2 == 1)
    assert set(epochs[0][0]["id"]) != set(epochs[1][0]["id"])


def greedy(rows, lengths, batch_size=None, max_padded=None, max_elements=None):
    found = [[]]
    for row in rows:
        own = [max(lengths[each], 1) for each in [*found[-1], row]]
        sizes = [(len(own), batch_size), (len(own) * max(own), max_padded), (sum(own), max_elements)]
        if found[-1] and any(limit and size > limit for size, limit in sizes):
            found.append([])
        found[-1].append(row)
    return found


@pytest.mark.parametrize("order", [{}, {"order": "sorted"}, {"shuffle": True}, {"shuffle": True, "order": "laplace"}])
@pytest.mark.parametrize(
    "limits", [{"max_padded": 90}, {"max_elements": 600}, {"max_padded": 70, "max_elements": 50, "batch_size": 4}]
)
def test_a_batch_takes_rows_until_the_next_would_break_a_limit(sequences, lengths, order, limits):
    rows = ids(batches(sequences, 8, **order))
    limits = dict(limits)
    found = batches(sequences, limits.pop("batch_size", None), **order, **limits)
    size = 4 if len(limits) == 2 else None
    assert [batch["id"].tolist() for batch in found] == greedy(rows, lengths, size, **limits)


def test_an_oversized_row_goes_alone_and_whole(sequences, lengths):
    found = batches(sequences, max_padded=20, shuffle=True)
    assert sorted(ids(found)) == list(range(150))
    oversized = [batch["data"].shape[:2] for batch in found if batch["data_mask"].size > 20]
    assert sorted(oversized) == [(1, length) for length in sorted(lengths) if length > 20]


def test_ranks_stay_within_the_budget_and_split_few_batches(sequences):
    ranks = [batches(sequences, max_elements=100, order="sorted", rank=rank, world_size=7) for rank in range(7)]
    alone = len(batches(sequences, max_elements=100, order="sorted"))
    assert list(map(len, ranks)) == [-(-alone // 7)] * 7
    assert max(batch["n"].sum() for batch in itertools.chain(*ranks)) <= 100


def test_each_batch_stays_in_one_bucket(sequences):
    found = batches(sequences, 4, shuffle=True, buckets=[5, 20])
    buckets = [{(n > 5) + (n > 20) for n in batch["n"].tolist()} for batch in found]
    assert all(len(own) == 1 for own in buckets)
    assert sum(a != b for a, b in itertools.pairwise(buckets)) > 17  # more than sorting each window would give


def test_buckets_save_padding(sequences, monkeypatch):
    monkeypatch.setattr("dcdask.loader.budget._WINDOW_ROWS", 1000)

    def padding(buckets):
        masks = [batch["data_mask"] for batch in batches(sequences, 10, shuffle=True, buckets=buckets)]
        return 1 - sum(mask.sum() for mask in masks) / sum(mask.size for mask in masks)

    assert padding(True) < 0.1 < padding(4) < 0.25 < padding(False)


def test_with_buckets_a_length_is_only_an_upper_limit(dc):
    for options in {"buckets": True}, {"max_padded": 12}, {"trim": True, "order": "laplace"}:
        found = list(dc.batches(3, shuffle=True, **options))
        assert all(batch["part"].shape[1] == batch["part_mask"].sum(axis=1).max() for batch in found)
        assert max(batch["part"].shape[1] for batch in found) == 4
    assert {batch["part"].shape[1] for batch in dc.batches(3, shuffle=True, max_elements=8)} == {4}


@pytest.mark.parametrize("shuffle", [False, True])
def test_batches_of_one_cluster_are_grouped_not_just_cut(sequences, shuffle, monkeypatch):
    sizes = Counter(sequences.metadata().speaker)
    fewest = sum(-(-rows // 8) for rows in sizes.values())
    for window_rows in 1000, 50:
        monkeypatch.setattr("dcdask.loader.budget._WINDOW_ROWS", window_rows)
        found = batches(sequences, 8, shuffle=shuffle, group_by="speaker")
        assert all(len(set(batch["speaker"])) == 1 for batch in found)
        assert fewest <= len(found) <= (fewest + 14 if shuffle and window_rows == 50 else fewest)
        changes = sum(a["speaker"][0] != b["speaker"][0] for a, b in itertools.pairwise(found))
        assert changes > 10 if shuffle else changes == 6


def test_rows_can_be_grouped_by_text(sequences):
    found = list(sequences.batches(50, shuffle=True, group_by="source_file", metadata=["source_file", "id"]))
    assert all(len(set(batch["source_file"])) == 1 for batch in found)
    assert sorted(ids(found)) == list(range(150))


def test_long_rows_are_dropped(sequences, lengths):
    assert ids(batches(sequences, 8, max_length=12)) == [row for row in range(150) if lengths[row] <= 12]


def test_a_random_share_is_dropped_afresh_each_epoch(sequences):
    loader = sequences.batches(200, shuffle=False, drop_share=0.2, metadata="id", threads=0)
    epochs = [ids(loader) for _ in range(50)]
    assert all(len(rows) == 120 and rows == sorted(rows) for rows in epochs)
    kept = np.bincount(np.concatenate(epochs), minlength=150)
    assert 0.6 < kept.var() / (50 * 0.8 * 0.2) < 1.4


def test_one_pass_is_spread_over_epochs_whatever_their_world_sizes_and_memory(sequences):
    def epoch(number, ranks, **options):
        rows = []
        for rank in range(ranks):
            loader = sequences.batches(4, epochs_per_pass=3, metadata="id", rank=rank, world_size=ranks, **options)
            loader.set_epoch(number)
            rows += ids(loader)
        return rows

    passes = [
        [epoch(3 * number + part, 1 + 2 * part, shuffle=True, memory=f"{1 + part}GB") for part in range(3)]
        for number in (0, 1)
    ]
    for parts in passes:
        assert sorted(itertools.chain(*parts)) == list(range(150))
        assert all(45 <= len(rows) <= 55 for rows in parts)
    assert set(passes[0][0]) != set(passes[1][0])
    assert epoch(4, 1, shuffle=False) == list(range(50, 100))
    assert epoch(0, 1, shuffle=False, order="reverse") == list(range(149, 99, -1))


def test_each_row_keeps_its_own_frames(sequences):
    view = sequences.filter("n > 3").random_split(0.8)[0]
    for batch in batches(view, max_padded=100, shuffle=True, buckets=True, group_by="speaker", ragged=True):
        expected = [100 * row + j for row, n in zip(batch["id"], batch["n"], strict=True) for j in range(n)]
        assert batch["data"][:, 0].tolist() == expected
        assert np.diff(batch["data_offsets"]).tolist() == batch["n"].tolist()


def test_a_data_set_smaller_than_memory_is_shuffled_by_its_seed(sequences, monkeypatch):
    monkeypatch.setattr("dcdask.loader.budget._WINDOW_ROWS", 1000)
    view = sequences.filter("id < 75") + sequences.filter("id >= 75")
    orders = [ids(batches(view, max_padded=99, shuffle=True, seed=seed)) for seed in (0, 0, 1)]
    assert orders[0] == orders[1] != orders[2]
    assert abs(np.corrcoef(orders[0], range(150))[0, 1]) < 0.3


def test_lengths_that_do_not_fit_memory_are_read_again_with_the_same_result(sequences, monkeypatch):
    options = {"max_padded": 90, "buckets": True, "resample": True, "metadata": "id", "shuffle": True}
    cached, uncached = sequences.batches(**options), sequences.batches(**options)
    uncached._budget.lengths._held = 9
    assert [ids([batch]) for batch in uncached] == [ids([batch]) for batch in cached]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": None}, "Give a batch size"),
        ({"batch_size": 0}, "batch_size is 0"),
        ({"batch_size": 2.5}, "whole number"),
        ({"batch_size": 10**30}, "at most"),
        ({"shuffle": "no"}, "True or False"),
        ({"rank": 1}, "both rank and world_size"),
        ({"rank": 2, "world_size": 2}, "Ranks count from 0"),
        ({"memory": "lots"}, "500MB"),
        ({"metadata": "idd"}, "Did you mean 'id'"),
        ({"metadata": 3}, "list of names"),
        ({"transform": "xy"}, "takes a function"),
        ({"shufle": True}, "Did you mean 'shuffle'"),
        ({"order": "sortd"}, "Did you mean 'sorted'"),
        ({"order": "laplace"}, "Pass shuffle=True"),
        ({"order": "sorted", "shuffle": True}, "Pass shuffle=False"),
        ({"order": [1], "shuffle": True}, "Pass shuffle=False"),
        ({"order": {1, 2}}, "list of tags"),
        ({"order": [1]}, "seq_tag"),
        ({"buckets": [5, 5]}, "rising order"),
        ({"buckets": 1}, "2 or more"),
        ({"buckets": True, "length_of": "id"}, "not a list"),
        ({"group_by": "frame"}, "one value for each row"),
        ({"group_by": ["id"]}, "one column"),
        ({"drop_share": 1}, "below 1"),
        ({"drop_share": float("nan")}, "below 1"),
        ({"epochs_per_pass": 0}, "1 or more"),
    ],
)
def test_wrong_options_are_refused_when_the_loader_is_made(sequences, options, message):
    with pytest.raises(UsageError, match=message):
        sequences.batches(**{"batch_size": 4, "shuffle": False, **options})
