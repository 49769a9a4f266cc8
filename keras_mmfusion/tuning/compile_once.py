"""Saves JAX from compiling one model again for each fold and seed."""

from typing import Any

import keras
import numpy as np

from keras_mmfusion.inference.runners import runner, set_runner
from keras_mmfusion.zoo.own_model import OwnModel
from keras_mmfusion.zoo.registry import is_built_in


class CompileOnce(keras.callbacks.Callback):
    """Gives each model that trains with it the compiled functions of the first one that was built alike.

    On JAX they take every variable as an argument. A model with a user's code or with starting weights is left alone,
    since it may hold a constant that depends on its data or its seed.
    """

    def __init__(self) -> None:
        super().__init__()
        self._first: dict[str, tuple[Any, ...]] = {}

    def on_train_begin(self, logs: Any = None) -> None:
        model = self.model
        if not is_built_in(type(model)) or isinstance(model, OwnModel) or model.front or model.transfer:
            return
        model.make_train_function()
        model.make_test_function()
        own = model, model.train_function, model.test_function
        first, model.train_function, model.test_function = self._first.setdefault(_structure(model), own)
        if first is not model:
            set_runner(model, _with_weights_of(model.weights, first))


def _structure(model: keras.Model) -> str:
    config = {key: x for key, x in model.get_config().items() if key not in ("name", "training_record", "provenance")}
    variables = [*model.variables, *model.optimizer.variables, *model.metrics_variables]
    return repr((type(model), config, [(variable.shape, variable.dtype) for variable in variables]))


def _with_weights_of(weights: list[keras.Variable], first: Any) -> Any:
    run, replaced = runner(first), first.weights

    def predict(batch: dict[str, np.ndarray]) -> np.ndarray:
        with keras.StatelessScope(list(zip(replaced, [weight.value for weight in weights], strict=True))):
            return run(batch)

    return predict
