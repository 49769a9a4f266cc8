"""The shortest path from a NumPy batch to a model's output, on each backend."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_mmfusion.zoo.fusion_model import FusionModel

Runner = Callable[[dict[str, np.ndarray]], np.ndarray]


def runner(model: FusionModel) -> Runner:
    """A function that always reads the model's current weights. It is made once for each model.

    Unlike Keras's `predict_on_batch`, it hands over no state, and it sees static shapes, by which attention
    picks its groups and bounds its memory.
    """
    if not hasattr(model, "_runner"):
        model._runner = {"jax": _jax, "tensorflow": _tensorflow, "torch": _torch}[keras.backend.backend()](model)
    return model._runner


def _jax(model: FusionModel) -> Runner:
    import jax

    variables = model.weights

    @jax.jit
    def run(values: list[Any], batch: dict[str, Any]) -> Any:
        with keras.StatelessScope(state_mapping=list(zip(variables, values, strict=True))):
            return model.call(batch, training=False)

    return lambda batch: np.array(run([variable.value for variable in variables], batch), "float32")


def _tensorflow(model: FusionModel) -> Runner:
    import tensorflow as tf

    run = tf.function(lambda batch: model.call(batch, training=False), jit_compile=True, autograph=False)
    return lambda batch: np.array(run(batch), "float32")


def _torch(model: FusionModel) -> Runner:
    import torch

    def run(batch: dict[str, np.ndarray]) -> np.ndarray:
        with torch.inference_mode():
            tensors = {key: keras.ops.convert_to_tensor(value) for key, value in batch.items()}
            return model.call(tensors, training=False).float().cpu().numpy()

    return run
