"""What crossmodal and volumetric attention share."""

from typing import Any

from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.layers.base import MapLayer, Maps, Shape
from keras_mmfusion.ops.attention import Pairing, pair
from keras_mmfusion.ops.dropout import SharedDropout
from keras_mmfusion.ops.masks import Tensor
from keras_mmfusion.ops.packed import Affine, Packed, tokens, unpack


def check_heads(width: int, num_heads: int) -> None:
    if checks.positive("width", width) % checks.positive("num_heads", num_heads):
        raise ValueError(f"`num_heads` ({num_heads}) must divide the width ({width}).")


def per_block(maps: Maps) -> list[Maps]:
    """Splits stacked maps along their first axis."""
    parts = {name: list(map(Affine, ops.unstack(kernel), ops.unstack(bias))) for name, (kernel, bias) in maps.items()}
    return [dict(zip(parts, block, strict=True)) for block in zip(*parts.values(), strict=True)]


class AttentionBase(MapLayer):
    """Multi-head attention whose weights have a leading (blocks, groups) `stack`, which a transformer sets."""

    def __init__(self, num_heads: int, *, width: int | None = None, dropout: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.num_heads = checks.positive("num_heads", num_heads)
        self.width = width
        self.dropout = checks.rate("dropout", dropout)
        self.stack = (1, 1)
        if width is not None:
            check_heads(width, num_heads)

    def attend(self, maps: Maps, target: Tensor, source: Tensor, pairing: Pairing) -> Tensor:
        """One block's attention, from tokens to tokens."""
        raise NotImplementedError

    def call_packed(
        self, target: Packed, source: Packed, causal: bool, return_scores: bool, training: bool | None
    ) -> Tensor:
        pairing = pair(target, source, self.num_heads, causal)
        pairing.training = bool(training)
        pairing.seen = {} if return_scores else None
        if training and self.dropout:
            size = self.num_heads * pairing.keys * pairing.queries
            pairing.drop = SharedDropout(size, 1, self.seed_generator)
        (maps,) = per_block(self.read_maps())
        result = self.attend(maps, tokens(target.values), tokens(source.values), pairing)
        result = unpack(ops.reshape(result, (1, result.shape[1], pairing.batch, pairing.queries)))
        return (result, pairing.seen["attention"][0][0]) if pairing.seen else result

    def output_shapes(self, target_shape: Shape, source_shape: Shape) -> tuple[Shape, Shape]:
        """The shapes of the result and of the attention scores."""
        batch, steps, width = target_shape
        return (batch, steps, self.width or width), (batch, self.num_heads, steps, source_shape[1])
