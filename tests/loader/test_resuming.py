import contextlib
import copy
import itertools
import json
import pickle
import random
import shutil

import pytest
from helpers import assert_same_batch, count_rows_read, ids

import dcdask
from dcdask import UsageError, transforms


def make(view, size=2, **options):
    return view.batches(size, **{"shuffle": True, "metadata": "id", "threads": 0, **options})


def take(loader, count):
    return list(itertools.islice(loader, count))


def resumed(view, state, size=2, **options):
    loader = make(view, size, **options)
    loader.load_state_dict(json.loads(json.dumps(state)))
    return loader


def test_an_iterator_that_is_discarded_changes_nothing(dc):
    view = dc.filter("id < 12")
    whole, first = ids(make(view)), make(view)
    take(first, 2)
    loader = resumed(view, first.state_dict())
    iter(loader)
    assert len(loader) == 6
    assert ids(loader) == whole[4:]


def test_two_resumes_in_one_epoch_leave_exactly_the_last_batches(dc):
    view = dc.filter("id < 20")
    whole, loader = ids(make(view)), make(view)
    for count in 3, 2:
        take(loader, count)
        loader = resumed(view, loader.state_dict())
    assert ids(loader) == whole[10:]


@pytest.mark.parametrize("options", [{"resample": True}, {"max_padded": 30, "epochs_per_pass": 2}])
def test_a_state_from_any_step_of_three_epochs_goes_on_as_the_unbroken_run(dc, small_windows, options):
    options = options | {"transform": transforms.uniform_input("mass")}
    loader, batches, states = make(dc, 16, **options), [], []
    for _ in range(3):
        for batch in loader:
            batches.append(batch)
            states.append((len(batches), loader.state_dict()))
        states.append((len(batches), loader.state_dict()))
    batches += take(loader, 2)
    for done, state in states:
        for got, expected in zip(take(resumed(dc, state, 16, **options).repeat(), 2), batches[done:], strict=False):
            assert_same_batch(got, expected)


def test_the_state_counts_batches_handed_out_not_those_made_ahead(dc):
    def greedy(batches):
        yield from list(batches)

    loader = make(dc, 8, threads=2)
    loop = loader.through(greedy)
    head = take(loop, 3)
    assert ids(head) + ids(resumed(dc, loader.state_dict(), 8)) == ids(make(dc, 8))


def test_set_epoch_keeps_a_position_in_that_epoch_only(dc):
    first = make(dc, 10)
    first.set_epoch(4)
    whole = ids(first)
    first.set_epoch(4)
    take(first, 3)
    loader = resumed(dc, first.state_dict(), 10)
    loader.set_epoch(4)
    assert (loader.epoch, ids(loader), loader.epoch) == (4, whole[30:], 5)
    loader.set_epoch(4)
    assert ids(loader) == whole
    other = resumed(dc, first.state_dict(), 10)
    other.set_epoch(5)
    assert ids(other) == ids(loader) != whole


def test_after_a_loop_that_was_left_len_and_epoch_are_the_next_loops(dc):
    first = make(dc, 2)
    take(first, 30)
    loader = resumed(dc, first.state_dict(), 10)
    loop = iter(loader)
    next(loop)
    assert (loader.epoch, len(loader)) == (0, 36)
    loop.close()
    assert (loader.epoch, len(loader), sum(1 for _ in loader)) == (1, 12, 12)


def test_a_loop_from_before_set_epoch_does_not_move_the_state(dc):
    loader = make(dc, 10)
    next(old := iter(loader))
    loader.set_epoch(4)
    state = loader.state_dict()
    assert len(list(old)) == 11
    assert loader.state_dict() == state
    assert state["epoch"] == 4


@pytest.mark.parametrize("options", [{}, {"buckets": True}])
def test_any_steps_of_an_epoch_can_be_taken_without_moving_the_loader(dc, small_windows, options):
    loader = make(dc, 7, **options)
    epoch, state = loader.whole_epoch(0), loader.state_dict()
    singly = [batch for step in reversed(range(len(epoch))) for batch in epoch.batches(step, step + 1)]
    assert loader.state_dict() == state
    assert [ids([batch]) for batch in reversed(singly)] == [ids([batch]) for batch in loader]


def test_a_pickled_loader_goes_on_like_the_original(dc):
    loader = make(dc, max_padded=20, transform=[transforms.one_hot(3), transforms.uniform_input("m")])
    list(loader)
    for got, expected in zip(pickle.loads(pickle.dumps(loader)), loader, strict=True):
        assert_same_batch(got, expected)


def test_a_resume_reads_only_what_remains(dc, small_windows, monkeypatch):
    first = make(dc, 10, shuffle=False)
    take(first, 10)
    rows = count_rows_read(monkeypatch, "part_pt")
    assert ids(resumed(dc, first.state_dict(), 10, shuffle=False)) == list(range(100, 120))
    assert 20 <= sum(rows) <= 30


@pytest.mark.parametrize("options", [{"shuffle": False, "order": "sorted"}, {"group_by": "speaker"}])
def test_a_state_is_valid_for_another_loaders_copy_of_the_rows(sequences, small_windows, options):
    first = make(sequences, 8, **options)
    loop = iter(first)
    take(loop, 5)
    assert ids(resumed(sequences, first.state_dict(), 8, threads=2, **options)) == ids(loop)


def test_a_state_is_valid_for_a_moved_store_and_other_harmless_options(dc, tmp_path):
    first = make(dc, 10)
    head = take(first, 4)
    moved = dcdask.open(shutil.copytree(dc.store, tmp_path / "moved.zarr"))
    rest = resumed(moved, first.state_dict(), 10, threads=2, memory="2GB", ragged=True, metadata=["id", "pt"])
    assert ids(head) + ids(rest) == ids(make(dc, 10))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"seed": 1}, r"seed \(0 then, 1 now\)"),
        ({"shuffle": False}, r"shuffle \(True then, False now\)"),
        ({"resample": True}, "resample"),
        ({"buckets": [2, 3]}, "buckets"),
        ({"max_padded": 10}, "max_padded"),
        ({"order": "laplace"}, "order"),
        ({"epochs_per_pass": 2}, "epochs_per_pass"),
        ({"drop_share": 0.5}, "drop_share"),
        ({"max_length": 2}, "max_length"),
    ],
)
def test_a_state_of_other_options_is_refused_by_name(dc, change, named):
    with pytest.raises(UsageError, match=f"What differs: {named}"):
        resumed(dc, make(dc).state_dict(), **change)


def test_a_state_of_other_data_is_refused_by_name(dc, store_of):
    state, half = make(dc).state_dict(), dc.filter("id < 60")
    for view, named in (
        (half, "the rows"),
        (store_of(7, 6), "the rows"),
        (dc.with_stats(half.recompute_stats()), "the statistics"),
    ):
        with pytest.raises(UsageError, match=f"What differs: {named}"):
            resumed(view, state)
    with pytest.raises(UsageError, match="the rows"):
        resumed(
            dc,
            make(dc, shuffle=False, order=[1, 2], tag_column="id").state_dict(),
            shuffle=False,
            order=[2, 1],
            tag_column="id",
        )


def test_a_state_that_needs_more_memory_is_refused(dc):
    first = make(dc, shuffle=False)
    take(first, 1)
    with pytest.raises(UsageError, match="larger `memory`"):
        resumed(dc, first.state_dict(), shuffle=False, memory=5000)


def test_a_spoilt_state_is_refused_or_gives_rows_once(dc):
    first, rng = make(dc, 30), random.Random(0)
    take(first, 1)
    junk = [None, -1, 0, 3, 2**39, 2**70, 1.5, "x", [], [1], {}, {"a": 1}, True]
    for state in [None, "state", [], {}, {"format": 2}]:
        with pytest.raises(UsageError, match="state"):
            make(dc).load_state_dict(state)
    for _ in range(150):
        state = first.state_dict()
        place = rng.choice([state, state["deals"][0], state["options"]])
        key = rng.choice(list(place))
        place.pop(key) if rng.random() < 0.1 else place.update({key: rng.choice(junk)})
        try:
            loader = resumed(dc, state, 30)
        except UsageError:
            continue
        rows = ids(loader)
        assert len(rows) == len(set(rows))


def test_a_look_at_one_batch_in_mid_epoch_leaves_the_state_with_the_loop(dc):
    loader = make(dc)
    loop = iter(loader)
    take(loop, 5)
    state = loader.state_dict()
    next(iter(loader))
    assert loader.state_dict() == state
    next(held := iter(loader))
    take(loop, 5)
    held.close()
    assert loader.epoch == 0
    assert ids(resumed(dc, loader.state_dict())) == ids(loop)


def test_an_old_iterator_that_is_still_used_repeats_no_epoch(dc):
    loader, orders = make(dc), set()
    examples = iter(loader)
    for _ in range(3):
        next(examples)
        orders.add(tuple(ids(loader)))
    assert len(orders) == 3


def test_a_finished_epoch_has_nothing_left_when_it_is_set_again(dc):
    list(first := make(dc))
    loader = resumed(dc, first.state_dict())
    loader.set_epoch(0)
    assert (list(loader), len(list(loader))) == ([], len(first))


@pytest.mark.parametrize(("factor", "fits"), [(1 + 1e-14, True), (1.001, False)])
def test_a_state_fits_statistics_that_differ_only_as_between_processors(dc, factor, fits):
    take(first := make(dc), 3)
    stats = copy.deepcopy(dc.view.stats.to_json())
    stats["inputs"]["jet"]["pt"]["mean"] *= factor
    other = dc._of(dc.view.with_stats(type(dc.view.stats).from_json(stats)))
    assert other.view.stats.digest != dc.view.stats.digest
    with contextlib.nullcontext() if fits else pytest.raises(UsageError, match="statistics"):
        assert ids(resumed(other, first.state_dict())) == ids(make(dc))[6:]
