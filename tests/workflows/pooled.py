"""A model with as little to compile as there can be, for tests of what happens around models."""

import keras
import numpy as np
from keras import ops

import keras_mmfusion as mmf
from keras_mmfusion.layers.base import serializable
from keras_mmfusion.zoo.building import build
from keras_mmfusion.zoo.registry import Recipe, register
from tests.helpers import BACKEND, normal

NO_NOISE = {"stream_dropout": 0.0, "dropout": 0.0}
# How a test's script starts. Keras would spend seconds importing TensorFlow, whatever the backend.
PRELUDE = f"""
import json, os, signal, sys
if {BACKEND != "tensorflow"}: sys.modules["tensorflow"] = None
from tests.workflows.pooled import *
register_models()
"""


@serializable
class Pooled(mmf.zoo.FusionModel):
    """Mixes the streams' sums. `penalty` adds a loss of its own."""

    def __init__(self, spec, *, width=4, penalty=0.0, dropout=0.1, **kwargs):
        super().__init__(spec, **{"plain": True, **kwargs})
        self.width = mmf.checks.positive("width", width)
        self.penalty = penalty
        self.dropout = dropout
        self.mix = keras.layers.Dense(width)
        self.mix.build((None, sum(self.stem.widths)))
        self.finish(width, dropout, 16)

    def fuse(self, streams, training):
        fused = self.mix(ops.concatenate([ops.sum(stream.values, axis=1) for stream in streams], axis=1))
        if self.penalty:
            self.add_loss(self.penalty * ops.mean(ops.square(fused)))
        return fused

    def activations(self, lengths):
        return sum(lengths)


def pooled(data, **options):
    return build(Pooled, data, **options)


def fussy(data, **options):
    raise ValueError("It has too many streams.")


def register_models():
    for builder in (pooled, fussy):
        register(Recipe(epochs=3, batch_size=8, learning_rate=0.05), {"width": (4, 2, 8)})(builder)


def uneven_data(seed=0):
    """With batches of 8, training ends on 3 rows, and validation on 1: fewer than there are devices."""
    labels = np.arange(34) % 3
    inputs = {"a": normal(34, 3, 2, seed=seed) + labels[:, None, None], "b": normal(34, 2, 1, seed=seed)}
    return mmf.data.from_arrays(inputs, labels, split=["train"] * 19 + ["valid"] * 9 + ["test"] * 6)


def outcome(model):
    """Every epoch's losses and accuracies, and then the weights."""
    logs = [epoch[key] for epoch in model.training_record["history"] for key in sorted(epoch) if key != "seconds"]
    return np.concatenate([logs, *(weight.ravel() for weight in model.get_weights())])
