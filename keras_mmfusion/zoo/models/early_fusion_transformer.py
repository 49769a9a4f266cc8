"""The early-fusion transformer of the MulT paper's ablations."""

from typing import Any

from keras import ops

from keras_mmfusion.layers.base import serializable
from keras_mmfusion.layers.crossmodal_transformer import CrossmodalTransformer
from keras_mmfusion.layers.transformer_base import mean_step, side_by_side
from keras_mmfusion.ops.masks import Stream, Tensor, full_mask, step_numbers
from keras_mmfusion.ops.packed import pack
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.building import Data, build
from keras_mmfusion.zoo.registry import Recipe, register
from keras_mmfusion.zoo.self_attention_model import CHOICES, SelfAttentionModel


@serializable
class EarlyFusionTransformer(SelfAttentionModel):
    """Every step of every stream in one self-attention. The head reads each stream's mean.

    A stream counts its own positions, and has a learned vector that tells it from the others.

    Args:
        **kwargs: See `TransformerModel` and `FusionModel`.
    """

    predicts_steps = True

    def __init__(self, spec: Spec, **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        self.encoder = self.build_stack(CrossmodalTransformer, 1)
        self.stream_vectors = self.add_weight((len(spec.streams), self.width), "zeros", name="stream_vectors")
        self.finish(len(spec.streams) * self.width, self.output_dropout)

    def fuse(self, streams: list[Stream], training: bool | None) -> Tensor:
        streams, vectors = self.project(streams), ops.unstack(self.encoder.read(self.stream_vectors))
        sizes, masks = [ops.shape(stream.values)[1] for stream in streams], [full_mask(stream) for stream in streams]
        values = ops.concatenate([x.values + vector for x, vector in zip(streams, vectors, strict=True)], axis=1)
        packed = pack(
            [Stream(values, None if all(x.mask is None for x in streams) else ops.concatenate(masks, axis=1))]
        )
        positions = ops.reshape(ops.concatenate([step_numbers(size) + 1 for size in sizes]), (1, 1, -1))
        encoded = self.encoder.encode(packed._replace(positions=positions), None, training)
        parts, start = [], 0
        for size, mask in zip(sizes, masks, strict=True):
            part, start = encoded[:, :, :, start : start + size], start + size
            parts.append(part if self.spec.per_step else mean_step(part, ops.expand_dims(mask, 0)))
        return side_by_side(ops.concatenate(parts))

    def activations(self, lengths: list[int]) -> int:
        return self.encoder.activations(sum(lengths), sum(lengths))


@register(Recipe(), CHOICES)
def early_fusion_transformer(data: Data = None, **options: Any) -> EarlyFusionTransformer:
    """Builds a compiled `EarlyFusionTransformer` for a dataset, or for a dict of stream widths."""
    return build(EarlyFusionTransformer, data, **options)
