"""The measure by which training picks an epoch of a classifier. Unlike accuracy, it notices a rare class."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import keras
from keras import ops

from keras_mmfusion.layers.base import serializable
from keras_mmfusion.ops.masks import Tensor
from keras_mmfusion.tasks import task_of
from keras_mmfusion.training.losses import LossOfTheRun
from keras_mmfusion.zoo.fusion_model import FusionModel


@serializable
class MacroF1(keras.Metric):
    """`f1_macro` of `mmf.evaluate`, for class indices if `exclusive`, and otherwise for rows of labels."""

    def __init__(self, outputs: int, exclusive: bool, name: str = "f1_macro", **kwargs: Any) -> None:
        super().__init__(name=name, **kwargs)
        self.outputs = outputs
        self.exclusive = exclusive
        self.hits = self.add_variable((outputs,), "zeros", name="hits")
        self.mentions = self.add_variable((outputs,), "zeros", name="mentions")

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> None:
        if self.exclusive:
            indices = ops.reshape(ops.cast(y_true, "int32"), (-1,)), ops.argmax(y_pred, axis=-1)
            truth, predicted = (ops.one_hot(x, self.outputs, dtype="float32") for x in indices)
        else:
            truth, predicted = (ops.cast(ops.reshape(x, (-1, self.outputs)) > 0.5, "float32") for x in (y_true, y_pred))
            unknown = ops.isnan(ops.reshape(ops.cast(y_true, "float32"), (-1, self.outputs)))
            predicted = ops.where(unknown, 0.0, predicted)
        weights = 1.0 if sample_weight is None else ops.reshape(ops.cast(sample_weight, "float32"), (-1, 1))
        self.hits.assign_add(ops.sum(truth * predicted * weights, axis=0))
        self.mentions.assign_add(ops.sum((truth + predicted) * weights, axis=0))

    def result(self) -> Tensor:
        each = 2 * self.hits / ops.maximum(self.mentions, 1e-9)
        return ops.sum(each) / ops.maximum(ops.sum(ops.sign(self.mentions)), 1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "outputs": self.outputs, "exclusive": self.exclusive}


@contextmanager
def with_macro_f1(model: FusionModel, loss: Any = None) -> Iterator[None]:
    """Only for a while, so that the model's own `evaluate` goes on returning its loss and accuracy.

    `loss` takes the place of the model's. It stays afterwards if it is one that a saved file can hold.
    """
    task, usual = task_of(model.spec), model.loss

    def compile_with(loss: Any, extra: list[keras.Metric]) -> None:
        own = keras.saving.deserialize_keras_object(metrics) or []
        model.compile(model.optimizer, loss or usual, metrics=[*own, *extra], jit_compile=model.jit_compile)

    metrics = model.get_compile_config()["metrics"]
    compile_with(loss, [] if task.has_units else [MacroF1(model.spec.num_outputs, task.exclusive)])
    yield
    compile_with(None if isinstance(loss, LossOfTheRun) else loss, [])
