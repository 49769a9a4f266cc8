"""What the models that are built on LSTMs share."""

from collections.abc import Sequence
from typing import Any

import keras

from keras_mmfusion import checks
from keras_mmfusion.zoo.fusion_model import FusionModel


class RecurrentModel(FusionModel):
    # An LSTM learns best from fewer steps than attention can take.
    strided_lengths = (12, 20)

    def choose_sequential(self, stated: Sequence[str] | None) -> None:
        """For a model that gives only some streams an LSTM: by default, all but those of pretrained encoders."""
        names = list(self.spec.streams)
        chosen = filter(self._is_raw, names) if stated is None else [stated] if isinstance(stated, str) else stated
        self.sequential = tuple(checks.one_of("sequential", name, names) for name in chosen)

    @property
    def sequential_places(self) -> list[int]:
        return [index for index, name in enumerate(self.spec.streams) if name in self.sequential]

    def of_sequential(self, items: Sequence[Any]) -> list[Any]:
        return [items[index] for index in self.sequential_places]

    def activations(self, lengths: list[int]) -> int:
        units = sum(weight.shape[0] for weight in self.weights if weight.name.startswith("recurrent_"))
        return max(lengths) * (3 * sum(self.stem.widths) + 40 * units)

    def default_jit_compile(self) -> bool | str:
        # Without XLA, TensorFlow spends its time dispatching the loops' small operations.
        return keras.backend.backend() != "torch"
