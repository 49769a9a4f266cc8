"""The baseline that attention and memory have to beat: the same encoders and heads, with nothing between them."""

from typing import Any

from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.layers.base import serializable
from keras_mmfusion.ops.masks import Stream, Tensor
from keras_mmfusion.ops.pooling import mean_of_steps
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.building import Data, build
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.registry import Choices, Recipe, register


@serializable
class Concatenation(FusionModel):
    """The head reads every stream's mean over its real steps, side by side.

    Args:
        hidden_units: The width of the head's hidden layer.
        dropout: The dropout rate in the head.
        **kwargs: See `FusionModel`.
    """

    fewest_streams = 1

    def __init__(self, spec: Spec, *, hidden_units: int = 64, dropout: float = 0.1, **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        self.hidden_units = checks.positive("hidden_units", hidden_units)
        self.dropout = checks.rate("dropout", dropout)
        self.finish(sum(self.stem.widths), dropout, hidden_units)

    def fuse(self, streams: list[Stream], training: bool | None) -> Tensor:
        return ops.concatenate([mean_of_steps(stream) for stream in streams], axis=-1)

    def activations(self, lengths: list[int]) -> int:
        return 2 * sum(length * width for length, width in zip(lengths, self.stem.widths, strict=True))


_CHOICES: Choices = {"hidden_units": (64, 32, 128), "dropout": (0.1, 0.0, 0.3)}


@register(Recipe(), _CHOICES)
def concatenation(data: Data = None, **options: Any) -> Concatenation:
    """Builds a compiled `Concatenation` for a dataset, or for a dict of stream widths."""
    return build(Concatenation, data, **options)
