"""For torchrun: STORE FOLDER STEP. Trains three epochs with checkpoints. Every rank is killed at STEP."""

import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist

import dcdask

store, folder, fatal = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
loader = dcdask.open(store).batches(4, shuffle=True, metadata="id").torch()  # before the ranks know of each other
dist.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 3))
optimizer = torch.optim.Adam(model.parameters(), 0.05)
parts = {"model": model, "optimizer": optimizer, "loader": loader}
saved = torch.load(folder / "checkpoint") if (folder / "checkpoint").exists() else {"epoch": 0, "steps": 0}
for name in parts.keys() & saved.keys():
    parts[name].load_state_dict(saved[name])

steps, seen = saved["steps"], []
for epoch in range(saved["epoch"], 3):
    loader.set_epoch(epoch)
    for batch in loader:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(batch["jet"]), batch["label"]).backward()
        optimizer.step()
        steps += 1
        seen.append(batch["id"].tolist())
        if steps % 3 == 0 and dist.get_rank() == 0:
            states = {name: part.state_dict() for name, part in parts.items()}
            torch.save(states | {"epoch": epoch, "steps": steps}, folder / "checkpoint")
        if steps == fatal:
            dist.barrier()
            os.kill(os.getpid(), signal.SIGKILL)
torch.save({"weights": model.state_dict(), "seen": seen, "length": len(loader)}, folder / f"rank{dist.get_rank()}")
dist.destroy_process_group()
