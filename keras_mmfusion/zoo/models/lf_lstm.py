"""LF-LSTM: late fusion, a baseline of the MulT paper."""

from typing import Any

from keras_mmfusion import checks
from keras_mmfusion.layers.base import serializable
from keras_mmfusion.layers.parallel_lstms import built_lstms
from keras_mmfusion.ops.masks import Stream, Tensor
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.building import Data, build
from keras_mmfusion.zoo.fusion_model import PerStream
from keras_mmfusion.zoo.recurrent_model import RecurrentModel
from keras_mmfusion.zoo.registry import Choices, Recipe, register


@serializable
class LateFusionLSTM(RecurrentModel):
    """An LSTM for each stream, at its own rate. The head reads their last real states.

    Args:
        width: The units of each LSTM: one number, or a dict by stream.
        hidden_units: The width of the head's hidden layer.
        dropout: The dropout rate in the head.
        **kwargs: See `FusionModel`.
    """

    predicts_steps = True

    def __init__(
        self, spec: Spec, *, width: PerStream = 32, hidden_units: int = 64, dropout: float = 0.2, **kwargs: Any
    ) -> None:
        super().__init__(spec, **kwargs)
        self.width = spec.per_stream("width", width, default=32)
        self.hidden_units = checks.positive("hidden_units", hidden_units)
        self.dropout = checks.rate("dropout", dropout)
        self.lstms = built_lstms(self.stem.widths, self.width, **self.part("lstms"))
        self.finish(sum(self.width), dropout, hidden_units)

    def fuse(self, streams: list[Stream], training: bool | None) -> Tensor:
        return self.lstms.summarize(streams, self.spec.per_step)


_CHOICES: Choices = {"width": (32, 16, 64), "hidden_units": (64, 32, 128), "dropout": (0.2, 0.0, 0.1, 0.4)}


@register(Recipe(learning_rate=6e-3), _CHOICES)
def lf_lstm(data: Data = None, **options: Any) -> LateFusionLSTM:
    """Builds a compiled `LateFusionLSTM` for a dataset, or for a dict of stream widths."""
    return build(LateFusionLSTM, data, **options)
