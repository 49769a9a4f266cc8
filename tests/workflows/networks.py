"""Plain Keras models, as a user would write them. The command imports this module with --import."""

import keras
from keras import layers, ops

import keras_mmfusion as mmf


def functional(data, width=8, activation="softmax"):
    """It has no mask inputs, so it relies on Keras's implicit masks."""
    inputs = {name: keras.Input((None, features), name=name) for name, features in data.spec.streams.items()}
    first, second, *_ = (layers.Dense(width)(x) for x in inputs.values())
    fused = layers.Add()([first, mmf.layers.CrossmodalAttention(num_heads=2)(first, second)])
    pooled = layers.Dropout(0.1)(layers.GlobalAveragePooling1D()(fused))
    return keras.Model(inputs, layers.Dense(data.spec.num_outputs, activation)(pooled))


class SubclassedNetwork(keras.Model):
    """It gives logits, and needs streams of one length."""

    def __init__(self, outputs=3, **kwargs):
        super().__init__(**kwargs)
        self.attention = mmf.layers.DeltaMemoryAttention()
        self.out = layers.Dense(outputs)

    def get_config(self):
        return {**super().get_config(), "outputs": self.out.units}

    def call(self, inputs):
        real = ops.maximum(inputs["words_mask"], inputs["voice_mask"])
        steps = self.attention(ops.concatenate([inputs["words"], inputs["voice"]], axis=-1), mask=real)
        real = ops.expand_dims(ops.cast(real, "float32"), -1)
        return self.out(ops.sum(steps * real, axis=1) / ops.maximum(ops.sum(real, axis=1), 1))


def pinball(labels, outputs):
    return ops.mean(ops.maximum(0.9 * (labels - outputs), 0.1 * (outputs - labels)), axis=-1)
