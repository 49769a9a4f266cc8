"""The late-fusion transformer of the MulT paper's ablations."""

from typing import Any

from keras_mmfusion.layers.base import serializable
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.building import Data, build
from keras_mmfusion.zoo.registry import Recipe, register
from keras_mmfusion.zoo.self_attention_model import CHOICES, SeparateStacks


@serializable
class LateFusionTransformer(SeparateStacks):
    """A self-attention stack for each stream. The head reads their means over real steps.

    Args:
        **kwargs: See `TransformerModel` and `FusionModel`.
    """

    def __init__(self, spec: Spec, **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        self.build_stacks()


@register(Recipe(), CHOICES)
def late_fusion_transformer(data: Data = None, **options: Any) -> LateFusionTransformer:
    """Builds a compiled `LateFusionTransformer` for a dataset, or for a dict of stream widths."""
    return build(LateFusionTransformer, data, **options)
