"""Training that is broken off and resumed ends where an unbroken run does: under torchrun, and in Lightning."""

import itertools
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ids

from dcdask import DcdaskWarning, UsageError

pytestmark = pytest.mark.slow
quiet = pytest.mark.filterwarnings(
    "ignore:.*(train_dataloader|LeafSpec|_pytree|configure_optimizers|returned `None`|ckpt_path)"
)


def torchrun(dc, folder, fatal=0):
    folder.mkdir(exist_ok=True)
    with socket.create_server(("127.0.0.1", 0)) as free:
        place = ["--master-addr", "127.0.0.1", "--master-port", free.getsockname()[1], "--nproc-per-node", 2]
    call = [sys.executable, "-m", "torch.distributed.run", *place, Path(__file__).with_name("ranks.py")]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}
    return subprocess.run(list(map(str, [*call, dc.store, folder, fatal])), env=environment, capture_output=True)


def test_two_killed_ranks_resume_to_the_weights_of_an_unbroken_run(dc, tmp_path):
    import torch

    done = torchrun(dc, tmp_path / "unbroken")
    assert done.returncode == 0, done.stderr.decode()
    assert b"SIGKILL" in torchrun(dc, tmp_path / "broken", fatal=11).stderr
    assert os.listdir(tmp_path / "broken") == ["checkpoint"]
    assert torchrun(dc, tmp_path / "broken").returncode == 0
    unbroken, resumed = ([torch.load(tmp_path / run / f"rank{n}") for n in (0, 1)] for run in ("unbroken", "broken"))
    for ours, theirs in zip(resumed, unbroken, strict=True):
        torch.testing.assert_close(ours["weights"], theirs["weights"], rtol=0, atol=0)
        assert (ours["seen"], ours["length"]) == (theirs["seen"][9:], 7)
    for first in (0, 7, 14):
        rows = [each for rank in unbroken for batch in rank["seen"][first : first + 7] for each in batch]
        assert sorted(rows) == list(range(50))


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("saving", "checking", "count"),
    [
        ({"every_n_train_steps": 1}, {"limit_val_batches": 0}, 11),
        ({"every_n_train_steps": 5}, {}, 2),
        ({"save_on_train_epoch_end": True}, {}, 2),
        ({"save_on_train_epoch_end": False}, {}, 2),
        ({"save_on_train_epoch_end": False}, {"val_check_interval": 2}, 4),
    ],
    ids=["each step", "last step", "end of epoch", "after validation", "validation within an epoch"],
)
def test_lightning_goes_on_from_each_checkpoint(dc, tmp_path, saving, checking, count):
    import lightning
    import torch

    class Tagger(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            torch.manual_seed(0)
            self.layer, self.seen, self.validated = torch.nn.Linear(2, 3), [], set()

        def training_step(self, batch):
            self.seen.append((self.current_epoch, ids([batch])))
            return torch.nn.functional.cross_entropy(self.layer(batch["jet"]), batch["label"])

        def validation_step(self, batch):
            self.validated |= set(ids([batch]))

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), 0.05)

    def fit(checkpoint=None, **options):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
        loaders = [dc.batches(10, shuffle=shuffle, metadata="id").torch() for shuffle in (True, False)]
        trainer = lightning.Trainer(max_epochs=3, **quiet, **checking, **options)
        trainer.fit(model := Tagger(), *loaders, ckpt_path=checkpoint)
        return model

    unbroken = fit(callbacks=[lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, save_top_k=-1, **saving)])
    plain = dc.batches(10, shuffle=True, metadata="id")
    assert unbroken.seen == [(epoch, ids([batch])) for epoch in range(3) for batch in plain]
    assert len(unbroken.validated) == checking.get("limit_val_batches", 50)
    checkpoints = sorted((int(path.stem.rpartition("=")[2]), path) for path in tmp_path.glob("*.ckpt"))[:count]
    assert len(checkpoints) == count
    for step, path in checkpoints:
        resumed = fit(path, enable_checkpointing=False)
        assert resumed.seen == unbroken.seen[step:], step
        assert torch.equal(resumed.layer.weight, unbroken.layer.weight)


def counted_fit(loader, seen, checkpoint=None, saving=None, **options):
    """Adds to `seen` the rows of each batch that Lightning trains on."""
    import lightning

    class Counter(lightning.LightningModule):
        def train_dataloader(self):
            loader.set_epoch(self.current_epoch)
            return loader

        def training_step(self, batch):
            seen.append(ids([batch]))

        def configure_optimizers(self):
            return None

    options |= {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
    callbacks = saving and [lightning.pytorch.callbacks.ModelCheckpoint(save_top_k=-1, **saving)]
    trainer = lightning.Trainer(max_epochs=2, enable_checkpointing=bool(saving), callbacks=callbacks, **options)
    trainer.fit(Counter(), ckpt_path=checkpoint)
    return seen


def uneven_loader(dc, more):
    """One whose second epoch has `more` batches than its first."""
    loaders = (dc.batches(max_elements=8, shuffle=True, metadata="id", seed=seed) for seed in range(99))
    return next(each for each in loaders if len(each.whole_epoch(1)) - len(each) == more).torch()


@quiet
@pytest.mark.parametrize("more", [1, -1])
def test_lightning_may_not_cut_epochs_of_unequal_length(dc, more):
    with pytest.raises(UsageError, match="reload_dataloaders_every_n_epochs"):
        counted_fit(uneven_loader(dc, more), seen := [])
    assert sorted(itertools.chain(*seen)) == list(range(50))


@quiet
@pytest.mark.parametrize("saving", [{}, {"every_n_train_steps": 7}], ids=["end of epoch", "within"])
def test_reloading_lightning_gives_and_resumes_epochs_of_unequal_length(dc, tmp_path, saving):
    reload = {"reload_dataloaders_every_n_epochs": 1}
    seen = counted_fit(uneven_loader(dc, 1), [], saving={"dirpath": tmp_path} | saving, **reload)
    assert sorted(itertools.chain(*seen)) == sorted([*range(50)] * 2)
    step, path = min((int(path.stem.rpartition("=")[2]), path) for path in tmp_path.glob("*.ckpt"))
    assert counted_fit(uneven_loader(dc, 1), [], path, **reload) == seen[step:]


@quiet
def test_lightning_resumes_with_another_batch_size(dc, tmp_path):
    def fit(size, *checkpoint, **options):
        return counted_fit(dc.batches(size, shuffle=True, metadata="id").torch(), [], *checkpoint, **options)

    before = fit(5, saving={"dirpath": tmp_path, "every_n_train_steps": 4})[:4]
    path = tmp_path / "epoch=0-step=4.ckpt"
    with pytest.raises(UsageError, match="Epoch 1 has 25 batches, and Lightning expects 19"):
        fit(2, path)
    after = fit(2, path, reload_dataloaders_every_n_epochs=1)
    assert sorted(itertools.chain(*before, *after)) == sorted([*range(50)] * 2)
    with pytest.warns(DcdaskWarning, match="at batch 5 of 7"):
        assert len(fit(10, path)) == 1 + 5
