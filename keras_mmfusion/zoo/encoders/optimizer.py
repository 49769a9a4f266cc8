"""Adam with a learning rate of its own for the encoders."""

from collections.abc import Iterable
from typing import Any

import keras

from keras_mmfusion.layers.base import serializable
from keras_mmfusion.ops.masks import Tensor
from keras_mmfusion.zoo.encoders.state import is_lora


def mark(weights: Iterable[keras.Variable]) -> None:
    """An optimiser sees only variables, and their paths do not tell whose they are."""
    for weight in weights:
        weight.in_encoder = True


def in_encoder(weight: keras.Variable) -> bool:
    return getattr(weight, "in_encoder", False)


@serializable
class FineTuningAdam(keras.optimizers.Adam):
    """The encoders' rates are shares of `learning_rate`, so that a schedule or a callback moves all of them.

    Args:
        learning_rate, **kwargs: As for Adam.
        encoder_share: The rate of an encoder's own weights, over `learning_rate`.
        lora_share: The same for its LoRA weights.
    """

    def __init__(
        self, learning_rate: Any = 1e-3, *, encoder_share: float = 1.0, lora_share: float = 1.0, **kwargs: Any
    ) -> None:
        super().__init__(learning_rate, **kwargs)
        self.encoder_share = encoder_share
        self.lora_share = lora_share

    def build(self, variables: list[keras.Variable]) -> None:
        if not self.built:
            super().build(variables)
            self._shares = [
                1.0 if not in_encoder(x) else self.lora_share if is_lora(x) else self.encoder_share for x in variables
            ]
            # Adam's last variables are a mean and a square for each weight. Saved files fix that order.
            plain = not self.amsgrad and not any(x.overwrite_with_gradient for x in variables)
            self._moments = self.variables[-2 * len(variables) :] if plain else []

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)  # as in Keras's own guide to subclassing `Optimizer`
        rate = learning_rate * self._shares[index]
        if keras.backend.backend() != "torch" or not self._moments:
            super().update_step(gradient, variable, rate)
            return
        # The same step in place. torch fuses nothing, and Keras's temporaries cost as much as the backward pass.
        count, mean, square = self.iterations + 1, self._moments[2 * index].value, self._moments[2 * index + 1].value
        rate = rate * (1 - self.beta_2**count) ** 0.5 / (1 - self.beta_1**count)
        mean.lerp_(gradient, 1 - self.beta_1)
        square.mul_(self.beta_2).addcmul_(gradient, gradient, value=1 - self.beta_2)
        variable.value.data.addcdiv_(mean, square.sqrt().add_(self.epsilon).div_(rate), value=-1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "encoder_share": self.encoder_share, "lora_share": self.lora_share}
