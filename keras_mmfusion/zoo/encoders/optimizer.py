"""Adam with a learning rate of its own for the encoders."""

from collections.abc import Iterable
from typing import Any

import keras

from keras_mmfusion.layers.base import serializable
from keras_mmfusion.zoo.encoders.state import is_lora
from keras_mmfusion.zoo.fused_adam import FusedAdam


def mark(weights: Iterable[keras.Variable]) -> None:
    """An optimiser sees only variables, and their paths do not tell whose they are."""
    for weight in weights:
        weight.in_encoder = True


def in_encoder(weight: keras.Variable) -> bool:
    return getattr(weight, "in_encoder", False)


@serializable
class FineTuningAdam(FusedAdam):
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

    def share_of_rate(self, index: int) -> float:
        return self._shares[index]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "encoder_share": self.encoder_share, "lora_share": self.lora_share}
