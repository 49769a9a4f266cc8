"""MBT, the Multimodal Bottleneck Transformer (Nagrani et al., NeurIPS 2021)."""

from typing import Any

from keras_mmfusion import checks
from keras_mmfusion.layers.base import serializable
from keras_mmfusion.layers.bottleneck_transformer import BottleneckTransformer
from keras_mmfusion.ops.masks import Stream, Tensor
from keras_mmfusion.ops.packed import pack
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.building import Data, build
from keras_mmfusion.zoo.registry import Choices, Recipe, register
from keras_mmfusion.zoo.self_attention_model import CHOICES, SelfAttentionModel


@serializable
class MBT(SelfAttentionModel):
    """A transformer for each stream. In the last blocks they all read and write a few shared tokens.

    One linear map reads each stream's CLS token, and the results of the present streams are averaged.

    Args:
        bottlenecks: The number of shared tokens.
        fusion_depth: How many of the `depth` blocks see them. At least 2: one writes, and the next reads.
        **kwargs: See `TransformerModel` and `FusionModel`.
    """

    def __init__(self, spec: Spec, *, bottlenecks: int = 4, fusion_depth: int = 2, **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        self.bottlenecks = checks.positive("bottlenecks", bottlenecks)
        self.fusion_depth = checks.positive("fusion_depth", fusion_depth)
        if not 2 <= fusion_depth <= self.depth:
            raise ValueError(f"`fusion_depth` must be from 2 to `depth` ({self.depth}), but is {fusion_depth}.")
        self.encoder = self.build_stack(
            BottleneckTransformer, len(spec.streams), bottlenecks=bottlenecks, fusion_depth=fusion_depth
        )
        self.finish(self.width, self.output_dropout, 0)

    def fuse(self, streams: list[Stream], training: bool | None) -> Tensor:
        return self.encoder.summarize(pack(self.project(streams)), training)

    def activations(self, lengths: list[int]) -> int:
        tokens = self.bottlenecks + 1 + max(lengths)
        return len(lengths) * self.encoder.activations(tokens, tokens)


_CHOICES: Choices = {**CHOICES, "depth": (2, 3, 4), "bottlenecks": (4, 1, 8)}


@register(Recipe(), _CHOICES)
def mbt(data: Data = None, **options: Any) -> MBT:
    """Builds a compiled `MBT` for a dataset, or for a dict of stream widths."""
    return build(MBT, data, **options)
