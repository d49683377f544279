"""KERAS_BACKEND chooses the backend of these tests; the default is jax."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import awkward as ak
import numpy as np
import pytest
from helpers import PIPELINE, assert_same_batch, convert, jet_files, write_root

from dcdask import UsageError, transforms
from dcdask.loader.epoch import Epoch

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def keras():
    import keras

    return keras


@pytest.fixture
def many(tmp_path, small_blocks):
    return convert(PIPELINE, jet_files(tmp_path, [130, 70]), tmp_path / "store")


def with_ids(dc, size=8, **options):
    return dc.batches(size, metadata="id", **options)


def fitted(keras, data, **options):
    """For each epoch of `fit`, how often it saw each row; and the sum of `id * step`, which tells orders apart."""

    class Tally(keras.metrics.Metric):
        def __init__(self):
            super().__init__(name="tally")
            self.counts, self.order, self.step = (self.add_variable(shape, "zeros") for shape in [(50,), (), ()])

        def update_state(self, y_true, y_pred, sample_weight=None):
            rows = keras.ops.reshape(keras.ops.cast(y_true, "int32"), [-1])
            self.counts.assign_add(keras.ops.sum(keras.ops.one_hot(rows, 50), axis=0))
            self.step.assign_add(1)
            self.order.assign_add(keras.ops.cast(keras.ops.sum(rows), "float32") * self.step)

        def result(self):
            return {"order": self.order + 0, "most": keras.ops.max(self.counts), "rows": keras.ops.sum(self.counts)}

    model = keras.Sequential([keras.layers.Dense(1)])
    model.compile("sgd", "mae", metrics=[Tally()])
    return model.fit(data, epochs=3, verbose=0, **options).history


@pytest.mark.parametrize("shuffle", [True, False])
@pytest.mark.parametrize("queue", [{}, {"workers": 3}, {"workers": 3, "use_multiprocessing": True}])
def test_fit_gets_each_row_once_an_epoch(keras, dc, shuffle, queue):
    data, held_out = (with_ids(dc, shuffle=shuffle).keras(x="jet", y="id", **queue) for _ in range(2))
    history = fitted(keras, data, validation_data=held_out)
    assert [history[key] for key in ("rows", "most", "val_rows", "val_most")] == [[50] * 3, [1] * 3] * 2
    assert len(set(history["val_order"])) == (3 if shuffle else 1)


def test_short_epochs_go_on_where_the_last_ended(keras, dc):
    history = fitted(keras, with_ids(dc, 5, shuffle=True).keras(x="jet", y="id"), steps_per_epoch=3, shuffle=False)
    assert (history["rows"], history["most"], len(set(history["order"]))) == ([15] * 3, [1] * 3, 3)


def test_a_pass_in_several_short_epochs_has_each_row_once_and_a_restart_reshuffles(dc):
    data = with_ids(dc, 5, shuffle=True).keras(x="id")

    def short_epoch(indices):
        rows = [each for index in indices for each in data[index][0].tolist()]
        data.on_epoch_end()
        return rows

    assert sorted(short_epoch([4, 2, 9]) + short_epoch([0, 1, 3]) + short_epoch([8, 7, 6, 5])) == list(range(50))
    assert len({tuple(short_epoch([4, 2, 9])) for _ in range(3)}) == 3


def test_epochs_of_unequal_length_are_refused(dc):
    with pytest.raises(UsageError, match="in every epoch"):
        dc.batches(1, shuffle=True, epochs_per_pass=3).keras()


def test_evaluate_and_predict_agree_with_numpy(keras, dc):
    names = ["jet", "part", "part_mask"]
    inputs = {key: keras.Input(dc.shapes[key], name=key) for key in names}
    total = inputs["jet"][:, 0] + keras.ops.sum(inputs["part"][..., 1] * inputs["part_mask"], axis=1)
    model = keras.Model(inputs, total[:, None])
    model.compile(loss="mse")
    whole, data = dc.to_numpy(), dc.batches(8, shuffle=False).keras()
    expected = whole["jet"][:, 0] + whole["part"][..., 1].sum(axis=1)
    for _ in range(2):
        np.testing.assert_allclose(model.predict(data, verbose=0)[:, 0], expected, atol=1e-5)
    loss = np.mean(whole["weight"] * (expected - whole["label"]) ** 2)
    assert model.evaluate(data, verbose=0) == pytest.approx(loss, rel=1e-4)


def test_lists_without_a_length_train_or_are_refused_at_once(keras, tmp_path):
    lists = ak.unflatten(np.arange(18, dtype="f4"), [2, 2, 2, 2, 5, 5])
    path = write_root(tmp_path / "a.root", {"x": lists, "y": np.arange(6.0)})
    dc = convert({"inputs": {"x": "x"}, "targets": {"truth": "y"}}, path, tmp_path / "store")
    model = keras.Sequential([keras.Input((None, 1)), keras.layers.GlobalMaxPooling1D(), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    is_refused = keras.backend.backend() == "tensorflow"
    with pytest.raises(UsageError, match="`length`") if is_refused else contextlib.nullcontext():
        data = dc.batches(2, shuffle=False).keras(x="x")
    if not is_refused:
        model.fit(data, verbose=0, shuffle=False)
        assert int(model.optimizer.iterations.numpy()) == 3


def test_unshuffled_index_i_is_batch_i_in_any_order(many):
    expected, data = (
        list(with_ids(many, shuffle=False)),
        with_ids(many, shuffle=False).keras(x={"id": "id", "part": "part"}),
    )
    rng = np.random.default_rng(0)
    for index in [*rng.permutation(25), *range(25), *range(10, 20), *rng.integers(-25, 25, 30)]:
        assert_same_batch(data[index][0], {key: expected[index][key] for key in ("id", "part")})
    with pytest.raises(IndexError):
        data[25]


@pytest.mark.parametrize("memory", ["1GB", "10kB"])
def test_random_order_reads_neighbours_together_as_far_as_memory_goes(many, monkeypatch, memory):
    reads, read = [], Epoch.read
    monkeypatch.setattr(Epoch, "read", lambda plan, *steps: reads.append(range(*steps)) or read(plan, *steps))
    loader = with_ids(many, 4, shuffle=False, memory=memory)
    data, order = loader.keras(x="id"), [*range(49, 0, -2), *range(48, -1, -2)]
    assert [data[index][0].tolist() for index in order] == [list(range(4 * at, 4 * at + 4)) for at in order]
    assert sorted(step for steps in reads for step in steps) == list(range(50))
    held = sum(len(steps) for steps in reads if len(steps) > 1)
    assert len(reads) == 1 if memory == "1GB" else 0 < held / 50 * loader.whole_epoch(0).budget.total_bytes < 10_000


def test_shuffled_rows_come_once_whoever_asks_in_whatever_order(many):
    data, rng, epochs = with_ids(many, shuffle=True).keras(x="id"), np.random.default_rng(0), set()
    for _ in range(3):
        trial = {index: data[index][0].tolist() for index in (0, 1, 7)}
        with ThreadPoolExecutor(3) as pool:
            order = rng.permutation(len(data)).tolist()
            got = dict(zip(order, (x.tolist() for x, _ in pool.map(data.__getitem__, order)), strict=True))
        assert sorted(each for batch in got.values() for each in batch) == list(range(200))
        assert all(got[index] == rows for index, rows in trial.items())
        epochs.add(tuple(got[0]))
        data.on_epoch_end()
    assert len(epochs) == 3


def test_keys_choose_what_keras_gets(dc):
    loader, first = dc.batches(8, shuffle=False), dc.head(8)

    def same(got, expected):
        np.testing.assert_equal(got, expected)

    inputs = {key: first[key] for key in ("jet", "part", "part_mask")}
    same(loader.keras()[0], (inputs, first["label"], first["weight"]))
    same(loader.keras(y=None)[0], (inputs,))
    same(loader.keras(["part", "jet"], {"out": "jet"}, None)[0], ((first["part"], first["jet"]), {"out": first["jet"]}))
    added = dc.batches(8, shuffle=False, transform=lambda batch, rng: batch | {"twice": 2 * batch["jet"]})
    same(added.keras(x="twice", weight=None)[0], (2 * first["jet"], first["label"]))
    paired = dc.batches(8, shuffle=False, transform=transforms.xy(["jet", "part"])).keras()[0]
    same(paired, ((first["jet"], first["part"]), first["label"]))
    with pytest.raises(UsageError, match="Did you mean 'label'"):
        loader.keras(y="labels")


def test_keras_may_not_deal_out_the_batches_among_processes(keras, dc):
    class TwoProcesses(keras.distribution.DataParallel):
        num_data_shards = 2

    if keras.backend.backend() != "jax":
        pytest.skip("needs Keras's distributions")
    with TwoProcesses().scope(), pytest.raises(UsageError, match="auto_shard_dataset"):
        dc.batches(8, shuffle=True).keras()[0]


def test_fit_takes_an_endless_loader_of_tuples(keras, dc):
    endless = with_ids(dc, 10, shuffle=True, transform=transforms.xy("jet", "id")).repeat()
    assert fitted(keras, endless, steps_per_epoch=10, shuffle=False)["rows"] == [100] * 3
