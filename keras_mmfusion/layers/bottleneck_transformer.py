"""MBT's encoder: a stack for each stream, joined only by a few shared tokens."""

from dataclasses import replace
from typing import Any

import keras
from keras import ops

from keras_mmfusion.layers.attention_base import per_block
from keras_mmfusion.layers.base import Shape, serializable
from keras_mmfusion.layers.crossmodal_transformer import CrossmodalTransformer
from keras_mmfusion.ops.attention import pair
from keras_mmfusion.ops.masks import Tensor
from keras_mmfusion.ops.packed import Packed, embed, normalize, tokens


@serializable
class BottleneckTransformer(CrossmodalTransformer):
    """Each group is a stream, whose tokens are [bottlenecks; CLS; steps]."""

    def __init__(self, num_heads: int, *, bottlenecks: int, fusion_depth: int, **kwargs: Any) -> None:
        super().__init__(num_heads, **kwargs)
        self.bottlenecks = bottlenecks
        self.fusion_depth = fusion_depth

    def build(self, target_shape: Shape, source_shape: Shape | None = None) -> None:
        super().build(target_shape)
        small = keras.initializers.RandomNormal(stddev=0.02)
        self.shared_tokens = self.add_weight((1, target_shape[-1], 1, self.bottlenecks), small, name="bottlenecks")
        self.class_tokens = self.add_weight((self.groups, target_shape[-1], 1, 1), "zeros", name="class_tokens")

    def activate(self, x: Tensor) -> Tensor:
        return ops.gelu(x, approximate=True)

    def summarize(self, streams: Packed, training: bool | None) -> Tensor:
        """The mean of the present streams' CLS tokens, [batch, width]."""
        groups, width, batch, steps = ops.shape(streams.values)
        real = ops.ones((groups, batch, steps), "int32") if streams.mask is None else ops.cast(streams.mask, "int32")
        present = ops.cast(ops.max(real, axis=2, keepdims=True), self.compute_dtype)
        shares = ops.expand_dims(present / ops.maximum(ops.sum(present, axis=0, keepdims=True), 1), 1)

        def joined(shared: Tensor, own: Tensor) -> Tensor:
            return ops.concatenate([ops.broadcast_to(shared, (groups, width, batch, self.bottlenecks)), own], axis=3)

        class_tokens = ops.broadcast_to(self.read(self.class_tokens), (groups, width, batch, 1))
        embedded = ops.reshape(embed(streams, self.add_positions), (groups, width, batch, steps))
        shared, own = self.read(self.shared_tokens), ops.concatenate([class_tokens, embedded], axis=3)

        # Every block has the same tokens, and those before the fusion do not see the bottlenecks.
        real = ops.pad(real, [[0, 0], [0, 0], [1, 0]], constant_values=1)
        masks = [ops.pad(real, [[0, 0], [0, 0], [self.bottlenecks, 0]], constant_values=seen) > 0 for seen in (0, 1)]
        whole = [Packed(joined(shared, own), mask) for mask in masks]
        apart, together = (replace(pair(x, x, self.num_heads), training=bool(training)) for x in whole)
        apart.drop = together.drop = self.dropout_for(together, width)
        own = apart.drop(own, self.embedding_dropout)

        maps = self.folded_maps()
        (final,) = per_block({"norm": maps.pop("final_norm")})
        for index, block in enumerate(per_block(maps)):
            fusing = index >= self.depth - self.fusion_depth
            x = tokens(joined(shared, own))
            normed = normalize(x)
            x = self.run_block(block, x, normed, normed, together if fusing else apart)
            x = ops.reshape(x, (groups, width, batch, -1))
            own = x[:, :, :, self.bottlenecks :]
            if fusing:
                shared = ops.sum(x[:, :, :, : self.bottlenecks] * shares, axis=0, keepdims=True)
        summaries = normalize(own[:, :, :, 0]) * final["norm"].kernel + final["norm"].bias
        return ops.transpose(ops.sum(summaries * ops.squeeze(shares, 3), axis=0), (1, 0))
