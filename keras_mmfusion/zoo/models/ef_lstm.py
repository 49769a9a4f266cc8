"""EF-LSTM: early fusion, a baseline of the MFN and MulT papers."""

from typing import Any

from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.layers.base import serializable
from keras_mmfusion.layers.parallel_lstms import built_lstms
from keras_mmfusion.ops.masks import Stream, Tensor, union
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.building import Data, build
from keras_mmfusion.zoo.recurrent_model import RecurrentModel
from keras_mmfusion.zoo.registry import Choices, Recipe, register


@serializable
class EarlyFusionLSTM(RecurrentModel):
    """One LSTM over the streams side by side, on a common step axis.

    Args:
        width: The LSTM's units.
        depth: The number of stacked LSTMs.
        hidden_units: The width of the head's hidden layer.
        dropout: The dropout rate after each LSTM, and in the head.
        **kwargs: See `FusionModel`.
    """

    predicts_steps = True

    def __init__(
        self,
        spec: Spec,
        *,
        width: int = 64,
        depth: int = 1,
        hidden_units: int = 64,
        dropout: float = 0.2,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, **kwargs)
        self.width = checks.positive("width", width)
        self.depth = checks.positive("depth", depth)
        self.hidden_units = checks.positive("hidden_units", hidden_units)
        self.dropout = checks.rate("dropout", dropout)

        self.add_aligner(self.stem.widths)
        inputs = [sum(self.stem.widths), *[width] * (depth - 1)]
        self.lstms = [built_lstms([size], width, **self.part(f"lstm_{i}")) for i, size in enumerate(inputs)]
        self.finish(width, dropout, hidden_units)

    def fuse(self, streams: list[Stream], training: bool | None) -> Tensor:
        values, masks = zip(*self.common_steps(streams, training), strict=True)
        x, real = ops.concatenate(values, axis=-1), union(masks)
        for layer, lstm in enumerate(self.lstms, start=1):
            x = lstm.summarize([Stream(x, real)], per_step=layer < self.depth or self.spec.per_step)
            x = lstm.drop(x, self.dropout, training)
        return x


_CHOICES: Choices = {"width": (64, 32, 128), "depth": (1, 2), "dropout": (0.2, 0.0, 0.1, 0.4)}


@register(Recipe(learning_rate=6e-3), _CHOICES)
def ef_lstm(data: Data = None, **options: Any) -> EarlyFusionLSTM:
    """Builds a compiled `EarlyFusionLSTM` for a dataset, or for a dict of stream widths."""
    return build(EarlyFusionLSTM, data, **options)
