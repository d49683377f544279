"""A deep-sets tagger in PyTorch, for a store with classes and the splits train and test.

python examples/deep_sets_torch.py jets.zarr --epochs 10 --predictions friends
"""

import argparse

import numpy as np
import torch
from torch import nn

import dcdask


def layers(inputs, width):
    return nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU())


class DeepSets(nn.Module):
    """Embeds each element of each list, sums over the real ones, and classifies those sums with the other inputs."""

    def __init__(self, dc, width=64):
        super().__init__()
        inputs = dc.pipeline.inputs
        self.axis = {key: -2 if spec.layout == "channels_first" else -1 for key, spec in inputs.items()}
        self.flat = [key for key in inputs if f"{key}_mask" not in dc.shapes]
        self.lists = nn.ModuleDict(
            {key: layers(dc.shapes[key][self.axis[key]], width) for key in inputs if key not in self.flat}
        )
        features = sum(dc.shapes[key][0] for key in self.flat) + width * len(self.lists)
        self.head = nn.Sequential(layers(features, width), nn.Linear(width, len(dc.classes)))

    def forward(self, batch):
        sums = [
            (embed(batch[key].movedim(self.axis[key], -1)) * batch[f"{key}_mask"][..., None]).sum(1) / 4
            for key, embed in self.lists.items()
        ]
        return self.head(torch.cat([*sums, *(batch[key] for key in self.flat)], 1))


def step(model, optimizer, batch):
    losses = nn.functional.cross_entropy(model(batch), batch["label"], reduction="none")
    loss = (losses * batch.get("weight", 1)).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.detach()


def roc_area(scores, is_signal):
    """How often a signal row scores above another row."""
    signal, others = scores[is_signal], np.sort(scores[~is_signal])
    return np.mean([np.searchsorted(others, signal, side) for side in ("left", "right")]) / len(others)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("store")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--predictions", help="a folder for friend trees, or NAME.parquet")
    arguments = parser.parse_args()

    dc = dcdask.open(arguments.store)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)
    model = DeepSets(dc).to(device)
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    loader = dc["train"].batches(128, shuffle=True).torch(device)
    for epoch in range(arguments.epochs):
        loss = sum(step(model, optimizer, batch) for batch in loader) / len(loader)
        print(f"epoch {epoch}: loss {loss:.4f}")

    @torch.inference_mode()
    def probabilities(batch):
        return model({key: torch.as_tensor(values, device=device) for key, values in batch.items()}).softmax(1).cpu()

    scores = np.concatenate([probabilities(batch) for batch in dc["test"].batches(1024, shuffle=False)])
    labels = dc["test"].metadata().label.to_numpy()
    for number, name in enumerate(dc.classes):
        print(f"ROC area of {name} against the rest: {roc_area(scores[:, number], labels == number):.3f}")
    if arguments.predictions:
        print(f"Wrote {dcdask.predict(dc['test'], probabilities, arguments.predictions).output}")


if __name__ == "__main__":
    main()
