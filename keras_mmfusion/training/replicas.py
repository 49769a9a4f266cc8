"""A model and batches whose losses and metrics stay exact when each batch is cut into equal shares."""

import math
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_mmfusion.data.batches import Batches
from keras_mmfusion.ops.masks import Tensor
from keras_mmfusion.zoo.copying import copy_of, copy_values
from keras_mmfusion.zoo.fusion_model import FusionModel


class EvenBatches(keras.utils.PyDataset):
    """Yields ((inputs, growth), labels, weights), with rows repeated until every device gets as many.

    The copies of a row share its weight. `growth` is the new number of rows over the old.

    Args:
        batches: The global batches.
        count: The number of devices.
        whole: Whether to repeat all rows equally often, so that even an unweighted mean is right.
        rank: The device whose share to yield, or None for all.
    """

    def __init__(self, batches: Batches, count: int, whole: bool, rank: int | None) -> None:
        super().__init__()
        self.batches = batches
        self.count = count
        self.whole = whole
        self.rank = rank
        self.epoch = 0

    def __len__(self) -> int:
        return len(self.batches)

    def __getitem__(self, index: int) -> tuple[Any, np.ndarray, np.ndarray]:
        inputs, labels, *given = self.batches[index]
        real = len(labels)
        size = math.lcm(real, self.count) if self.whole else real + -real % self.count
        rows = np.arange(size) % real
        weights = ((given[0] if given else 1) / np.bincount(rows)).astype("float32")
        rows = rows if self.rank is None else np.split(rows, self.count)[self.rank]
        growth = np.full(len(rows), size / real, "float32")
        return ({key: value[rows] for key, value in inputs.items()}, growth), labels[rows], weights[rows]

    def on_epoch_begin(self) -> None:
        self.batches.epoch = self.epoch
        self.batches.on_epoch_begin()


class Replica(keras.Model):
    """A copy of a compiled model that trains on `EvenBatches`. Make it in the scope of the devices.

    Args:
        original: The model to copy.
        summed: The number of replicas whose gradients the engine adds up, where it does not average them.
    """

    def __init__(self, original: FusionModel, summed: int = 1) -> None:
        super().__init__(dtype=original.dtype_policy, autocast=False)
        self.summed = summed
        self.copy = copy_of(original)
        # It hides Keras's tracker of the same name, which counts every copy of a row.
        self.weighted_loss = keras.metrics.Mean(name="loss")
        self.built = True
        compiled = keras.saving.deserialize_keras_object(original.get_compile_config())
        self.copy.compile(None, original.loss, auto_scale_loss=False)
        self.compile(compiled["optimizer"], weighted_metrics=compiled["metrics"])
        self.optimizer.build(self.trainable_variables)

    def call(self, inputs: tuple[Mapping[str, Tensor], Tensor], training: bool | None = None) -> Tensor:
        return self.copy(inputs[0], training=training)

    def compute_output_spec(self, inputs: tuple[Mapping[str, Any], Any], **kwargs: Any) -> keras.KerasTensor:
        return self.copy.compute_output_spec(inputs[0])

    def compute_loss(self, x: Any, y: Tensor, y_pred: Tensor, sample_weight: Tensor, training: bool = True) -> Tensor:
        # Keras has divided this by the number of replicas that are summed. On JAX it lacks the added losses.
        total = self.copy.compute_loss(x[0], y, y_pred, sample_weight, training) * self.summed
        mean = (total - _added_losses(self.copy)) / ops.mean(sample_weight) + _added_losses(self)
        self.weighted_loss.update_state(ops.stop_gradient(mean), sample_weight=ops.sum(sample_weight))
        return mean * ops.mean(sample_weight * x[1]) / self.summed

    def seed_states(self) -> list[keras.Variable]:
        return [variable for variable in self.variables if variable.name == "seed_generator_state"]

    def copy_to(self, original: FusionModel) -> None:
        copy_values(self.copy.variables, original.variables)
        copy_values(self.optimizer.variables, original.optimizer.variables)


class MirroredReplica(Replica):
    """On TensorFlow, Keras clips each replica's gradient and then sums them.

    If each holds the mean, and clips it to its share of the norm, that sum is the whole gradient, clipped.
    """

    def __init__(self, original: FusionModel, count: int) -> None:
        super().__init__(original, summed=count)
        inner_optimizer(self).global_clipnorm /= count

    def train_step(self, data: tuple[Any, Tensor, Tensor]) -> dict[str, Tensor]:
        import tensorflow as tf

        x, y, weights = data
        with tf.GradientTape() as tape:
            outputs = self(x, training=True)
            loss = self.optimizer.scale_loss(self.compute_loss(x, y, outputs, weights))
        gradients = [tf.convert_to_tensor(gradient) for gradient in tape.gradient(loss, self.trainable_weights)]
        self.optimizer.apply(tf.distribute.get_replica_context().all_reduce("MEAN", gradients), self.trainable_weights)
        return self.compute_metrics(x, y, outputs, weights)


def inner_optimizer(model: keras.Model) -> keras.Optimizer:
    """Mixed float16 wraps the optimiser in another."""
    return getattr(model.optimizer, "inner_optimizer", model.optimizer)


def adds_losses(model: FusionModel, batches: Batches) -> bool:
    """Whether the model calls `add_loss`, whose scalars cannot be weighted by row."""
    inputs = {key: value[:1] for key, value in batches[0][0].items()}
    found: list[Any] = []

    def call() -> None:
        with keras.StatelessScope(collect_losses=True) as scope:
            model(inputs, training=True)
            found.extend(scope.losses)

    if keras.backend.backend() == "jax":
        import jax

        jax.eval_shape(call)  # running it would compile every operation
    else:
        call()
    return bool(found)


def _added_losses(model: keras.Model) -> Tensor:
    return sum(ops.cast(ops.sum(loss), "float32") for loss in model.losses)
