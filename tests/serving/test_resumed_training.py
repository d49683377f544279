"""Training that is broken off and resumed ends where an unbroken run does: under torchrun, and in Lightning."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ids

pytestmark = pytest.mark.slow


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


@pytest.mark.filterwarnings("ignore:.*(train_dataloader|LeafSpec|_pytree)")
@pytest.mark.parametrize("reload", [0, 1])
def test_lightning_gives_epochs_of_unequal_length_whole_or_dcdask_warns(dc, recwarn, reload):
    import lightning

    loaders = (dc.batches(max_elements=8, shuffle=True, metadata="id", seed=seed) for seed in range(99))
    loader, seen = next(each for each in loaders if len(each) < len(each.whole_epoch(1))).torch(), []

    class Counter(lightning.LightningModule):
        def train_dataloader(self):
            loader.set_epoch(self.current_epoch)
            return loader

        def training_step(self, batch):
            seen.extend(ids([batch]))

        def configure_optimizers(self):
            return None

    lightning.Trainer(max_epochs=2, reload_dataloaders_every_n_epochs=reload, barebones=True).fit(Counter())
    warned = any("differ in length" in str(warning.message) for warning in recwarn)
    assert (sorted(seen) == sorted([*range(50)] * 2), warned) == (bool(reload), not reload)
