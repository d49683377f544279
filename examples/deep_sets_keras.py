"""A deep-sets tagger in Keras 3, for a store with classes and the splits train, val and test.

KERAS_BACKEND=jax python examples/deep_sets_keras.py jets.zarr 10
"""

import sys

import keras
from keras import layers, ops

import dcdask


def dense(x):
    return layers.Dense(64, "relu")(layers.Dense(64, "relu")(x))


def deep_sets(dc):
    inputs, features = {}, []
    for key, spec in dc.pipeline.inputs.items():
        x = inputs[key] = keras.Input(dc.shapes[key], name=key)
        if (name := f"{key}_mask") in dc.shapes:
            mask = inputs[name] = keras.Input(dc.shapes[name], name=name)
            x = dense(ops.swapaxes(x, 1, 2) if spec.layout == "channels_first" else x)
            x = ops.sum(x * ops.expand_dims(mask, -1), axis=1) / 4
        features.append(x)
    return keras.Model(inputs, layers.Dense(len(dc.classes), "softmax")(dense(ops.concatenate(features, 1))))


dc = dcdask.open(sys.argv[1])
keras.utils.set_random_seed(0)
model = deep_sets(dc)
model.compile(keras.optimizers.Adam(2e-3), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(
    dc["train"].batches(128, shuffle=True).keras(),
    validation_data=dc["val"].batches(1024, shuffle=False).keras(),
    epochs=int(sys.argv[2]),
    verbose=2,
)
loss, accuracy = model.evaluate(dc["test"].batches(1024, shuffle=False).keras(), verbose=0)
print(f"test accuracy: {accuracy:.3f}")
