import itertools
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import assert_same_batch, ids
from torch.utils.data import DataLoader

import dcdask
from dcdask import UsageError

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
DEVICES = [None, pytest.param("cuda", marks=needs_gpu)]


def loader_of(dc, size=5, **options):
    return dc.batches(size, **{"shuffle": True, "metadata": "id"} | options)


def test_opening_a_store_loads_no_framework(dc):
    code = (
        f"import sys, dcdask; dcdask.open({dc.store!r}).batches(2, shuffle=True); dcdask.predict;"
        "sys.exit(' '.join({'torch', 'keras', 'jax', 'onnxruntime'} & set(sys.modules)) or 0)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr == ""


@pytest.mark.parametrize("device", DEVICES)
def test_tensors_hold_the_loaders_batches_epoch_after_epoch(dc, device):
    plain, tensors = loader_of(dc, 7), loader_of(dc, 7).torch(device)
    assert len(tensors) == 8
    for _ in range(2):
        for expected, batch in zip(list(plain), list(tensors), strict=True):
            assert {values.device.type for values in batch.values()} == {device or "cpu"}
            assert_same_batch({key: values.cpu().numpy() for key, values in batch.items()}, expected)


def test_nothing_is_copied_on_the_cpu(dc):
    def with_addresses(batch, rng):
        return batch | {"addresses": {key: values.ctypes.data for key, values in batch.items()}}

    batch = next(iter(loader_of(dc, transform=with_addresses).torch()))
    assert batch.pop("addresses") == {key: values.data_ptr() for key, values in batch.items()}


@pytest.mark.parametrize("device", DEVICES)
def test_text_stays_and_a_transforms_arrays_become_tensors(dc, device):
    def as_pair(batch, rng):
        return [batch["id"][::-1], np.broadcast_to(1.5, (2, 2)), torch.ones(2)], batch["split"]

    loader = dc.batches(3, shuffle=False, metadata=["id", "split"], transform=as_pair)
    tensors, text = next(iter(loader.torch(device)))
    assert [each.tolist() for each in tensors] == [[2, 1, 0], [[1.5, 1.5]] * 2, [1, 1]]
    assert ({each.device.type for each in tensors}, text.tolist()) == ({device or "cpu"}, ["train"] * 3)


@pytest.mark.parametrize("device", DEVICES)
def test_a_state_counts_only_the_batches_handed_out(dc, device):
    whole, state, taken = ids(loader_of(dc)), None, []
    for count in (3, 2, None):
        plain = loader_of(dc)
        loader = plain.torch(device)
        if state:
            loader.load_state_dict(json.loads(state))
        iter(loader)  # as Lightning does, to see whether it can
        taken += ids(itertools.islice(loader, count))
        state = json.dumps(loader.state_dict())
        assert (len(loader), plain.state_dict()) == (10, loader.state_dict())
    assert taken == whole


@needs_gpu
def test_a_slow_step_never_sees_a_later_batch(dc):
    """The CPU runs far ahead of the GPU and drops each batch, whose memory the next copies would like to have."""

    def large(batch, rng):
        return {"x": np.repeat(batch["id"], 2_000_000)}

    sums = []
    for batch in loader_of(dc, 1, transform=large).torch("cuda"):
        early = batch["x"].sum()
        torch.cuda._sleep(50_000_000)
        sums.append(torch.stack([early, batch["x"].sum()]))
    assert torch.stack(sums).tolist() == [[2_000_000 * each] * 2 for each in ids(loader_of(dc, 1))]


@pytest.mark.parametrize("device", DEVICES)
def test_a_failure_reaches_the_loop(dc, device):
    with pytest.raises(ZeroDivisionError):
        list(loader_of(dc, transform=lambda batch, rng: 1 / 0).torch(device))


def test_a_data_loader_without_workers_gives_three_orders(dc):
    wrapped = DataLoader(loader_of(dc).torch(), batch_size=None)
    epochs = [ids(wrapped) for _ in range(3)]
    assert [sorted(epoch) for epoch in epochs] == [list(range(50))] * 3
    assert (len(wrapped), len(set(map(tuple, epochs)))) == (10, 3)


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(("workers", "persistent"), [(2, False), (2, True)])
def test_a_data_loader_with_workers_is_refused(dc, workers, persistent):
    wrapped = DataLoader(loader_of(dc).torch(), batch_size=None, num_workers=workers, persistent_workers=persistent)
    for _ in range(3):
        batches = iter(wrapped)
        with pytest.raises(UsageError, match="num_workers=0"):
            next(batches)
        if not persistent:
            batches._shutdown_workers()  # the garbage collector would take 5 s for each
    batches._shutdown_workers()


def test_it_pickles_for_spawned_ranks(dc):
    assert ids(pickle.loads(pickle.dumps(loader_of(dc).torch()))) == ids(loader_of(dc))


@pytest.mark.parametrize("device", ["gpu", "cuda:99"])
def test_an_unknown_device_is_refused_at_once(dc, device):
    with pytest.raises(UsageError, match="no device"):
        loader_of(dc).torch(device)


@pytest.mark.parametrize("device", DEVICES)
def test_predictions_are_reused_for_equal_weights_only(dc, tmp_path, device):
    def run(change):
        torch.manual_seed(0)
        table = torch.nn.Embedding(50, 3, device=device)
        table.weight.data[49] += change  # of a row that is in no task's first batch

        def model(batch):
            return table(torch.as_tensor(batch["id"], device=device)).bfloat16()

        return dcdask.predict(dc, model, tmp_path, metadata="id", batch_size=5).tasks_run

    assert [run(0), run(0), run(1)] == [2, 0, 2]
