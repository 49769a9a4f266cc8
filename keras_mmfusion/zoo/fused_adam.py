"""The optimiser of every builder."""

from collections import defaultdict
from typing import Any

import keras

from keras_mmfusion.layers.base import in_numpy, serializable
from keras_mmfusion.ops.adam import clipped, fused_adam, has_fused_adam
from keras_mmfusion.ops.masks import Tensor


@serializable
class FusedAdam(keras.optimizers.Adam):
    """Keras's Adam, with the same steps and state. On torch, which fuses nothing by itself, it calls a fused kernel."""

    def add_variable(self, shape: Any, initializer: Any = "zeros", *args: Any, **kwargs: Any) -> keras.Variable:
        return super().add_variable(shape, in_numpy(initializer), *args, **kwargs)

    def share_of_rate(self, index: int) -> float:
        """For the weight at this place."""
        return 1.0

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        share = self.share_of_rate(self._get_variable_index(variable))
        super().update_step(gradient, variable, learning_rate if share == 1 else learning_rate * share)

    def _clip_gradients(self, grads: list[Tensor]) -> list[Tensor]:
        if self.global_clipnorm and has_fused_adam(grads):
            return clipped(grads, self.global_clipnorm)
        return super()._clip_gradients(grads)

    def _backend_update_step(self, grads: list[Tensor], trainable_variables: list[Any], learning_rate: Any) -> None:
        if self.amsgrad or not has_fused_adam(grads):
            super()._backend_update_step(grads, trainable_variables, learning_rate)
            return
        count = keras.ops.convert_to_tensor(self.iterations) + 1
        rate = keras.ops.convert_to_tensor(learning_rate) * (1 - self.beta_2**count) ** 0.5 / (1 - self.beta_1**count)
        by_share = defaultdict(list)
        for gradient, variable in zip(grads, trainable_variables, strict=True):
            index = self._get_variable_index(variable)
            moments = self._momentums[index].value, self._velocities[index].value
            by_share[self.share_of_rate(index)].append((variable.value, gradient, *moments))
        for share, rows in by_share.items():
            fused_adam(rows, rate * share, (self.beta_1, self.beta_2), self.epsilon)
