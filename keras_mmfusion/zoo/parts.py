"""A training step that takes a heavy batch in equal parts and sums their gradients, which gives the same update."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_mmfusion.ops.loops import scan
from keras_mmfusion.ops.masks import Tensor

# On JAX, the values of the trainable, the other, the optimiser's and the metrics' variables. Elsewhere None.
State = Sequence[list[Tensor]] | None
# A part's outputs, loss and gradients; and on JAX, the new values of the variables that are not trained.
_Found = tuple[Tensor, Tensor, Sequence[Tensor], Sequence[Tensor]]


def count_parts(rows: Tensor, most: Tensor) -> Tensor:
    """The fewest equal parts of at most `most` rows, or else of one. On TensorFlow these may be tensors."""
    arrays: Any = ops if ops.is_tensor(rows) or ops.is_tensor(most) else np
    sizes = arrays.arange(1, rows + 1, dtype="int32")
    return rows // arrays.max(arrays.where(arrays.equal(rows % sizes, 0) & (sizes <= most), sizes, 1))


def step_in_parts(model: keras.Model, state: State, data: Any, count: Tensor, output_shape: Sequence[Tensor]) -> Any:
    """What `model.train_step` returns. The loss must be a mean over independent rows, each of `output_shape`."""
    if state is None:
        return _step(model, None, data, count, output_shape)
    kinds = model.trainable_variables, model.non_trainable_variables, model.optimizer.variables, model.metrics_variables
    pairs = [pair for kind in zip(kinds, state, strict=True) for pair in zip(*kind, strict=True)]
    with keras.StatelessScope(pairs) as scope:
        logs = _step(model, state, data, count, output_shape)
    return logs, tuple(list(map(scope.get_current_value, variables)) for variables in kinds)


def _step(model: keras.Model, state: State, data: Any, count: Tensor, output_shape: Sequence[Tensor]) -> Any:
    leaves = keras.tree.flatten(data)
    rows, weights = ops.shape(leaves[0])[0], model.trainable_weights
    parts = [ops.reshape(x, (count, rows // count, *ops.shape(x)[1:])) for x in leaves]
    # A loop on JAX must hand on what a call changes, such as the seeds.
    changing = [] if state is None else model.non_trainable_variables
    find = {"jax": _on_jax, "tensorflow": _on_tensorflow, "torch": _on_torch}[keras.backend.backend()]

    def add_part(before: list[Tensor], part: Sequence[Tensor]) -> list[Tensor]:
        sums, carried = before[1 : 2 + len(weights)], before[2 + len(weights) :]
        batch = keras.utils.unpack_x_y_sample_weight(keras.tree.pack_sequence_as(data, list(part)))
        outputs, loss, gradients, changed = find(model, state and [state[0], carried, *state[2:]], *batch)
        return [outputs, *(total + x for total, x in zip(sums, [loss, *gradients], strict=True)), *changed]

    zeros = [ops.zeros(shape, "float32") for shape in [(rows // count, *output_shape), (), *(x.shape for x in weights)]]
    last, outputs = scan(add_part, [*zeros, *(variable.value for variable in changing)], parts, history=True)
    loss, *gradients = (total / ops.cast(count, "float32") for total in last[1 : len(zeros)])
    for variable, value in zip(changing, last[len(zeros) :], strict=True):
        variable.assign(value)
    model.optimizer.apply(gradients, weights)
    next(metric for metric in model.metrics if metric.name == "loss").update_state(loss, sample_weight=rows)
    x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    return model.compute_metrics(x, y, ops.reshape(outputs, (rows, *output_shape)), sample_weight)


def _on_jax(model: keras.Model, state: Any, x: Any, y: Tensor, sample_weight: Tensor) -> _Found:
    import jax

    trainable, others, of_optimizer, of_metrics = state
    gradients, (loss, outputs, changed, _) = jax.grad(model.compute_loss_and_updates, has_aux=True)(
        trainable, others, of_metrics, x, y, sample_weight, training=True, optimizer_variables=of_optimizer
    )
    return outputs, loss, gradients, changed


def _on_tensorflow(model: keras.Model, state: Any, x: Any, y: Tensor, sample_weight: Tensor) -> _Found:
    import tensorflow as tf

    with tf.GradientTape() as tape:
        outputs = model(x, training=True)
        loss = model.compute_loss(x, y, outputs, sample_weight)
        scaled = model.optimizer.scale_loss(loss)
    gradients = tape.gradient(scaled, model.trainable_weights, unconnected_gradients="zero")
    return outputs, loss, list(map(tf.convert_to_tensor, gradients)), []


def _on_torch(model: keras.Model, state: Any, x: Any, y: Tensor, sample_weight: Tensor) -> _Found:
    import torch

    outputs = model(x, training=True)
    loss = model.compute_loss(x, y, outputs, sample_weight)
    values = [weight.value for weight in model.trainable_weights]
    gradients = torch.autograd.grad(model.optimizer.scale_loss(loss), values, materialize_grads=True)
    return outputs.detach(), loss.detach(), gradients, []
