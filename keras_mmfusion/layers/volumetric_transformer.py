from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_mmfusion.layers.base import Shape, check_sequence, serializable
from keras_mmfusion.layers.transformer_base import TransformerBase
from keras_mmfusion.layers.volumetric_attention import VolumetricAttention, check_sources, source_streams
from keras_mmfusion.ops.masks import Tensor, masked, ranks
from keras_mmfusion.ops.packed import pack


@serializable
class VolumetricTransformer(TransformerBase):
    """GRAMformer's encoder: `CrossmodalTransformer`'s embedding and blocks, with `VolumetricAttention`.

    Args:
        num_heads, depth, dropout, attention_dropout, embedding_dropout, add_positions: As for
            `CrossmodalTransformer`.
        beta, method: As for `VolumetricAttention`.

    Call arguments:
        query, source, query_mask, source_mask: As for `VolumetricAttention`, but all of one width.
        return_attention_scores: Also return the weights, [batch, depth, heads, query steps, source steps].

    Example:
        >>> words, voice, face = np.ones((2, 5, 16)), np.ones((2, 40, 16)), np.ones((2, 40, 16))
        >>> tuple(mmf.layers.VolumetricTransformer(num_heads=4)(words, [voice, face]).shape)
        (2, 5, 16)
    """

    def __init__(self, num_heads: int, *, beta: float = 1.5, method: str = "factored", **kwargs: Any) -> None:
        super().__init__(num_heads, **kwargs)
        self.beta = beta
        self.method = method
        self.attention = VolumetricAttention(
            num_heads, beta=beta, method=method, dropout=self.attention_dropout, dtype=self.dtype_policy
        )

    def build(self, query_shape: Shape, source_shape: Sequence[Shape]) -> None:
        check_sequence(self, "query", query_shape)
        check_sources(self, source_shape)
        self.build_blocks(query_shape, source_shape, [shape[-1] for shape in source_shape])

    def call(
        self,
        query: Tensor,
        source: Sequence[Tensor],
        query_mask: Tensor | None = None,
        source_mask: Any = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
    ) -> Tensor:
        target = pack([masked(query, query_mask)], count_real_steps=True)
        sources = pack(source_streams(source, source_mask))
        if sources.mask is not None:
            # The sources share their steps, so a hole in one of them must not shift its positions.
            sources = sources._replace(positions=ranks(ops.any(sources.mask, axis=0, keepdims=True)))
        return self.call_packed(target, sources, return_attention_scores, training)

    def compute_output_spec(self, query: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
        return self.output_spec(query.shape, source[0].shape, kwargs.get("return_attention_scores"))
