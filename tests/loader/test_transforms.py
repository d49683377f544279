import threading

import numpy as np
import pytest

from dcdask import UsageError
from dcdask.transforms import as_tuple, one_hot, uniform_input, xx, xy, xyw


def first(view, transform, **options):
    return next(iter(view.batches(50, shuffle=False, transform=transform, **options)))


def test_transforms_run_in_turn_on_the_loaders_threads_and_may_change_the_batch_in_place(dc):
    def in_place(batch, rng):
        batch["jet"] += 1
        batch["thread"] = threading.current_thread()

    batch = first(dc, [in_place, lambda batch, rng: batch | {"jet": 2 * batch["jet"]}], threads=2)
    np.testing.assert_array_equal(batch["jet"], 2 * (dc.head(50)["jet"] + 1))
    assert batch["thread"] is not threading.current_thread()


def test_an_error_in_a_transform_reaches_the_loop(dc):
    with pytest.raises(ZeroDivisionError):
        first(dc, lambda batch, rng: 1 / 0, threads=2)


def test_each_batch_of_each_rank_epoch_and_seed_has_randomness_of_its_own_that_repeats(dc):
    def draws(threads):
        options = {"shuffle": False, "world_size": 2, "threads": threads, "transform": lambda batch, rng: rng.random()}
        loaders = [dc.batches(10, rank=rank, seed=seed, **options) for rank in (0, 1) for seed in (0, 1)]
        return [draw for loader in loaders for _ in range(2) for draw in loader]

    assert draws(0) == draws(3)
    assert len(set(draws(0))) == 48


@pytest.mark.parametrize("classes", [3, ["a", "b", "c"], np.array(["a", "b", "c"])])
def test_one_hot(dc, classes):
    labels = first(dc, one_hot(classes))["label"]
    assert labels.dtype == np.float32
    np.testing.assert_array_equal(labels, np.eye(3)[dc.head(50)["label"]])


def test_one_hot_gives_zeros_for_unlabelled_rows_and_padding(sequences):
    assert one_hot(2)({"label": np.array([1, -1])}, None)["label"].tolist() == [[0, 1], [0, 0]]
    batch = first(sequences, one_hot(9, "words"))
    np.testing.assert_array_equal(batch["words"].sum(axis=2), batch["words_mask"])


@pytest.mark.parametrize("ragged", [False, True])
def test_a_uniform_input_is_drawn_once_for_each_batch(sequences, ragged):
    drawn = uniform_input("mass", [100, 0], [200, 1])
    masses = [batch["mass"] for batch in sequences.batches(3, shuffle=True, ragged=ragged, transform=drawn)]
    assert all(mass.shape == (3, 2) and mass.dtype == np.float32 and (mass == mass[0]).all() for mass in masses)
    values = np.array([mass[0] for mass in masses])
    assert ((values >= [100, 0]) & (values <= [200, 1])).all()
    assert len(set(values[:, 0])) == 50


def test_tuples(dc):
    batch = dc.head(50)
    np.testing.assert_equal(
        first(dc, xyw(["jet", "part"])), ([batch["jet"], batch["part"]], batch["label"], batch["weight"])
    )
    np.testing.assert_equal(first(dc, xy("jet")), (batch["jet"], batch["label"]))
    np.testing.assert_equal(first(dc, xx("part")), (batch["part"], batch["part"]))


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (one_hot(2), "has 2 classes"),
        (one_hot(2, "jet"), "whole numbers"),
        (uniform_input("jet"), "already has"),
        (as_tuple("jets"), "Did you mean 'jet'"),
        ([xy("jet"), one_hot(3)], "Make the tuple last"),
    ],
)
def test_a_transform_that_does_not_fit_says_why(dc, transform, message):
    with pytest.raises(UsageError, match=message):
        first(dc, transform)
