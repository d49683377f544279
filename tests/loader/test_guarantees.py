"""Seeded property tests over file sizes, views, ranks, batch sizes and resume points."""

import itertools

import numpy as np
import pytest
from guarantees import check_guarantees
from helpers import count_rows_read, ids

from dcdask import UsageError
from dcdask.loader import LoaderOptions
from dcdask.loader.arranging import arranged

VIEWS = {
    "whole": lambda dc: dc,
    "filter": lambda dc: dc.filter("pt > 35 and id % 7 != 0"),
    "sample": lambda dc: dc.sample(0.6, seed=1),
    "split": lambda dc: dc.random_split(0.7)[0],
    "sum": lambda dc: dc.filter("id % 3 == 0") + dc.filter("id % 3 == 2"),
    "empty": lambda dc: dc.filter("id < 0"),
}
FILES = [((70, 1, 49), None), ((60, 0, 25, 9), (0, 0, 1, 2)), ((4, 4, 3), (0, 1, 2))]


def seeds(quick, every):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, every))]


@pytest.mark.parametrize("seed", seeds(6, 60))
def test_guarantees_hold_on_any_view(store_of, monkeypatch, seed):
    rng = np.random.default_rng([1, seed])
    sizes, kinds = FILES[rng.choice(3, p=[0.4, 0.4, 0.2])]
    monkeypatch.setattr("dcdask.loader.budget._WINDOW_ROWS", int(rng.choice([7, 25, 1000])))
    view = list(VIEWS.values())[seed % len(VIEWS)](store_of(*sizes, kinds=kinds))
    check_guarantees(view, seed=seed, resample=bool(rng.integers(2)))


ORDERS = [
    {"shuffle": True},
    {"shuffle": False},
    {"shuffle": True, "order": "laplace", "bin_rows": 6},
    {"shuffle": False, "order": "reverse"},
    {"shuffle": False, "order": "sorted"},
    {"shuffle": False, "order": "sorted_reverse"},
    {"shuffle": False, "order": list(range(149, 20, -2)), "tag_column": "id"},
]
CUTS = [
    {"max_padded": 80},
    {"max_elements": 60},
    {"buckets": True},
    {"max_padded": 25, "batch_size": 3},
    {"group_by": "speaker"},
    {"buckets": [5, 20], "max_padded": 100},
    {"buckets": 3, "group_by": "speaker", "max_elements": 70},
    {},
]
DROPS = [{}, {"resample": True}, {"drop_share": 0.3}, {"epochs_per_pass": 3}, {"max_length": 20}]


@pytest.mark.parametrize("seed", seeds(8, 56))
def test_guarantees_hold_for_any_order_and_budget(sequences, monkeypatch, seed):
    rng = np.random.default_rng([2, seed])
    monkeypatch.setattr("dcdask.loader.budget._WINDOW_ROWS", int(rng.choice([4, 25, 1000])))
    monkeypatch.setattr("dcdask.loader.arranging._RUN_ROWS", int(rng.choice([80, 1000])))
    options = ORDERS[seed % len(ORDERS)] | CUTS[seed % len(CUTS)]
    for drop in rng.choice(DROPS, 2):
        options |= drop
    table = sequences.metadata().query(f"n <= {options.get('max_length', 99)}")
    expected = set(table.id) & set(options["order"]) if isinstance(options.get("order"), list) else set(table.id)
    copy = arranged(sequences.view, LoaderOptions(**{"batch_size": 1, **options}))
    monkeypatch.setattr("dcdask.loader.loader.arranged", lambda view, options: copy)  # not once for each loader
    check_guarantees(sequences, seed=seed, expected=expected, **options)


def test_the_checker_notices_a_resume_that_repeats_rows(dc, monkeypatch):
    monkeypatch.setattr("dcdask.loader.cut.Cut._left", lambda cut: cut._intervals)
    with pytest.raises(AssertionError):
        check_guarantees(dc, seed=1, shuffle=True)


def test_files_of_4_4_and_3_rows_give_11_rows_in_each_of_200_epochs(store_of):
    loader = store_of(4, 4, 3, kinds=(0, 1, 2)).batches(4, shuffle=True, metadata="id", threads=0)
    orders = set()
    for _ in range(200):
        batches = list(loader)
        assert [len(batch["id"]) for batch in batches] == [4, 4, 3]
        assert sorted(ids(batches)) == list(range(11))
        orders.add(tuple(ids(batches)))
    assert len(orders) == 200


@pytest.mark.parametrize(("resample", "drop_last"), list(itertools.product([False, True], repeat=2)))
def test_len_is_the_number_of_batches_in_every_epoch(store_of, resample, drop_last):
    loader = store_of(7, 6).batches(4, shuffle=True, resample=resample, drop_last=drop_last, threads=0)
    length = len(loader)
    assert length > 0
    assert [(len(loader), sum(1 for _ in loader)) for _ in range(30)] == [(length, length)] * 30


def test_6_rows_in_batches_of_100_are_one_batch(dc):
    (batch,) = dc.filter("id < 6").batches(100, shuffle=True, metadata="id")
    assert sorted(batch["id"]) == list(range(6))


def test_17_rows_on_4_ranks_give_equal_counts_and_no_row_twice(dc):
    view = dc.filter("id < 17")
    ranks = [list(view.batches(2, shuffle=True, metadata="id", rank=rank, world_size=4)) for rank in range(4)]
    assert list(map(len, ranks)) == [3] * 4
    assert sorted(ids(itertools.chain(*ranks))) == list(range(17))


@pytest.mark.parametrize(("rows", "options"), [(3, {"batch_size": 2}), (9, {"batch_size": 1}), (9, {"max_padded": 1})])
def test_every_rank_refuses_where_ranks_cannot_be_even(dc, rows, options):
    view = dc.filter(f"id < {rows}")
    for rank in range(4):
        with pytest.raises(UsageError, match="drop_last=True.*even=False"):
            next(iter(view.batches(shuffle=True, rank=rank, world_size=4, **options)))
    for remedy, total in ({"even": False}, rows), ({"drop_last": True}, rows // 4 * 4):
        loaders = [
            view.batches(shuffle=True, metadata="id", rank=r, world_size=4, **options | remedy) for r in range(4)
        ]
        assert len(set(ids(itertools.chain(*loaders)))) == total


@pytest.mark.parametrize("options", [{}, {"max_padded": 30}, {"epochs_per_pass": 2}])
def test_a_rank_reads_little_more_than_its_share(store_of, monkeypatch, options):
    view = store_of(1000, 1000, kinds=(0, 1))
    rows = count_rows_read(monkeypatch, "part_pt")
    own = ids(view.batches(16, shuffle=True, metadata="id", rank=3, world_size=8, **options))
    assert len(own) <= sum(rows) <= (3 if options.get("max_padded") else 1.2) * len(own)


def test_later_batches_never_overwrite_earlier_ones(store_of):
    loader = store_of(1000, 1000, kinds=(0, 1)).batches(1100, shuffle=True, metadata="id")
    kept = [(batch, {key: values.copy() for key, values in batch.items()}) for _ in range(3) for batch in loader]
    for batch, copy in kept:
        for key, values in batch.items():
            np.testing.assert_array_equal(values, copy[key])
            values[...] = 0


def test_seeds_and_epochs_give_other_orders_and_unshuffled_gives_the_stored_one(dc, small_windows):
    def order(epoch, **options):
        loader = dc.batches(16, metadata="id", threads=0, **options)
        loader.set_epoch(epoch)
        return tuple(ids(loader))

    assert len({order(epoch, shuffle=True, seed=seed) for epoch in (0, 1, 2) for seed in (0, 1, 2**32, 2**70)}) == 12
    assert order(0, shuffle=False) == order(3, shuffle=False, seed=5) == tuple(range(120))
