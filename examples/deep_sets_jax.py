"""A small deep-sets tagger in plain JAX, which takes the NumPy batches as they are. Lists are channels_last.

python examples/deep_sets_jax.py jets.zarr 10
"""

import sys

import jax
import jax.numpy as jnp
import numpy as np

import dcdask

dc = dcdask.open(sys.argv[1])
rng = np.random.default_rng(0)
sizes = {key: (dc.shapes[key][-1], 32) for key in dc.pipeline.inputs} | {"head": (32, len(dc.classes))}
parameters = {key: (rng.normal(0, 0.1, size), np.zeros(size[1])) for key, size in sizes.items()}


def logits(parameters, batch):
    total = 0
    for key in dc.pipeline.inputs:
        matrix, bias = parameters[key]
        x = jax.nn.relu(batch[key] @ matrix + bias)
        total += (x * batch[f"{key}_mask"][..., None]).sum(1) / 4 if x.ndim == 3 else x
    matrix, bias = parameters["head"]
    return total @ matrix + bias


def loss(parameters, batch):
    truth = jax.nn.one_hot(batch["label"], len(dc.classes))
    return -jnp.mean(batch.get("weight", 1) * (jax.nn.log_softmax(logits(parameters, batch)) * truth).sum(1))


@jax.jit
def step(parameters, batch):
    return jax.tree.map(lambda value, slope: value - 0.1 * slope, parameters, jax.grad(loss)(parameters, batch))


loader = dc["train"].batches(128, shuffle=True, drop_last=True)  # one shape, so `step` is compiled once
for _ in range(int(sys.argv[2])):
    for batch in loader:
        parameters = step(parameters, batch)
test = dc["test"].to_numpy()
print(f"test accuracy: {(logits(parameters, test).argmax(1) == test['label']).mean():.3f}")
