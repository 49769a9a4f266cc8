"""The late-fusion transformer of the MulT paper's ablations."""

from typing import Any

from keras_mmfusion.layers.base import serializable
from keras_mmfusion.layers.crossmodal_transformer import CrossmodalTransformer
from keras_mmfusion.layers.transformer_base import side_by_side
from keras_mmfusion.ops.masks import Stream, Tensor
from keras_mmfusion.ops.packed import pack
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.building import Data, build
from keras_mmfusion.zoo.registry import Recipe, register
from keras_mmfusion.zoo.self_attention_model import CHOICES, SelfAttentionModel


@serializable
class LateFusionTransformer(SelfAttentionModel):
    """A self-attention stack for each stream. The head reads their means over real steps.

    Args:
        **kwargs: See `SelfAttentionModel` and `FusionModel`.
    """

    predicts_steps = True

    def __init__(self, spec: Spec, **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        self.encoder = self.build_stack(CrossmodalTransformer, len(self.reads))
        self.finish(len(self.reads) * self.width, self.output_dropout)

    def fuse(self, streams: list[Stream], training: bool | None) -> Tensor:
        pooling = None if self.spec.per_step else "mean"
        return side_by_side(self.encoder.encode(pack(self.project(streams)), None, training, pooling=pooling))

    def activations(self, lengths: list[int]) -> int:
        steps = max(self.of_read_streams(lengths))
        return len(self.reads) * self.encoder.activations(steps, steps)


@register(Recipe(), CHOICES)
def late_fusion_transformer(data: Data = None, **options: Any) -> LateFusionTransformer:
    """Builds a compiled `LateFusionTransformer` for a dataset, or for a dict of stream widths."""
    return build(LateFusionTransformer, data, **options)
