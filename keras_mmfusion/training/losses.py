"""The loss that one run minimises, where it is not the task's own."""

from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_mmfusion.layers.base import serializable
from keras_mmfusion.ops.masks import Tensor
from keras_mmfusion.spec import Spec
from keras_mmfusion.tasks import task_of
from keras_mmfusion.zoo.code_hash import code_hash

_TINY = 1e-30


@serializable
class LossOfTheRun(keras.losses.Loss):
    """A function of labels and outputs. It is saved as the task's own loss, so that the file opens anywhere."""

    def __init__(self, function: Callable[[Tensor, Tensor], Tensor], spec: Spec, one_hot: bool = False) -> None:
        super().__init__(name="loss")
        self.function = function
        self.task = task_of(spec)
        self.one_hot = one_hot

    def call(self, y_true: Tensor, y_pred: Tensor) -> Tensor:
        if self.one_hot:
            y_true = ops.one_hot(ops.reshape(ops.cast(y_true, "int32"), (-1,)), y_pred.shape[-1], dtype="float32")
        return self.function(y_true if self.task.exclusive else ops.reshape(y_true, ops.shape(y_pred)), y_pred)

    def get_config(self) -> dict[str, Any]:
        return {"usual": self.task.loss}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> str:
        return config["usual"]


def stated_loss(loss: Any, spec: Spec) -> Any:
    """What to compile with, for `loss=`."""
    try:
        function = keras.losses.get(loss)
    except (ValueError, TypeError):
        function = None
    if not callable(function):
        raise ValueError(
            f"`loss` must be a Keras loss, its name, or a function of labels and outputs, but is {loss!r}."
        )
    if isinstance(function, keras.losses.Loss) and function.get_config().get("from_logits"):
        raise ValueError("The loss gets probabilities, even if your own model gives logits: leave out from_logits.")
    name = getattr(function, "__name__", type(function).__name__).lower()
    one_hot = _is_from_keras(function) and task_of(spec).exclusive and "sparse" not in name
    if _is_from_keras(function) and not one_hot:
        return loss
    return LossOfTheRun(function.call if isinstance(function, keras.losses.Loss) else function, spec, one_hot)


def describe_loss(loss: Any) -> Any:
    """For a run's record: the same in every process, and different after an edit."""
    if isinstance(loss, str):
        return loss
    is_function = hasattr(loss, "__name__") or isinstance(loss, partial)
    code = None if _is_from_keras(loss) else code_hash(loss if is_function else type(loss))
    settings = (
        {} if is_function else {key: x for key, x in vars(loss).items() if isinstance(x, str | int | float | list)}
    )
    settings |= loss.get_config() if isinstance(loss, keras.losses.Loss) else {}
    return [getattr(loss, "__name__", type(loss).__name__), {**settings, "name": None}, code]


def _is_from_keras(loss: Any) -> bool:
    return str(getattr(loss, "__module__", "")).startswith("keras.")


def loss_among(shown: np.ndarray, spec: Spec) -> LossOfTheRun:
    """Compares only the `shown` classes or labels, so that the model is not taught that the others never occur."""
    shown = shown.astype("float32")

    def of_classes(truth: Tensor, outputs: Tensor) -> Tensor:
        among, own = (ops.sum(outputs * kept, axis=-1) for kept in (ops.maximum(truth, shown), truth))
        return ops.log(among + _TINY) - ops.log(own + _TINY)

    def of_labels(truth: Tensor, outputs: Tensor) -> Tensor:
        return ops.mean(ops.binary_crossentropy(truth, outputs) * ops.convert_to_tensor(shown), axis=-1)

    return LossOfTheRun(of_classes, spec, one_hot=True) if task_of(spec).exclusive else LossOfTheRun(of_labels, spec)
