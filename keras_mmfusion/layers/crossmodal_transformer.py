from typing import Any

from keras_mmfusion import checks
from keras_mmfusion.layers.base import Shape, check_sequence, serializable
from keras_mmfusion.layers.crossmodal_attention import CrossmodalAttention
from keras_mmfusion.layers.transformer_base import TransformerBase
from keras_mmfusion.ops.masks import Tensor, masked
from keras_mmfusion.ops.packed import pack


@serializable
class CrossmodalTransformer(TransformerBase):
    """MulT's stack of crossmodal blocks (Tsai et al., 2019, arXiv:1906.00295).

    Both inputs are embedded as sqrt(width) x + positions. Every block attends to that embedded source:

        x += CrossmodalAttention(norm_1(x), norm_1(source));  x += W_2 relu(W_1 norm_2(x))

    Args:
        num_heads: The number of heads. It must divide the inputs' width.
        depth: The number of blocks.
        dropout: The dropout rate after the ReLU and on both residual branches.
        attention_dropout: The dropout rate on the attention weights.
        embedding_dropout: The dropout rate on the embedded inputs.
        add_positions: Whether to add sinusoidal positions. They count real steps only.
        causal: See `CrossmodalAttention`.

    Call arguments:
        target: [batch, target steps, width].
        source: [batch, source steps, width], or None for self-attention.
        target_mask, source_mask: As for `CrossmodalAttention`.
        return_attention_scores: Also return the weights, [batch, depth, heads, target steps, source steps].

    Example:
        >>> words, voice = np.ones((2, 5, 16)), np.ones((2, 40, 16))
        >>> tuple(mmf.layers.CrossmodalTransformer(num_heads=4, depth=2)(words, voice).shape)
        (2, 5, 16)
    """

    def __init__(self, num_heads: int, *, causal: bool = False, **kwargs: Any) -> None:
        super().__init__(num_heads, **kwargs)
        self.causal = checks.flag("causal", causal)
        self.attention = CrossmodalAttention(num_heads, dropout=self.attention_dropout, dtype=self.dtype_policy)

    def build(self, target_shape: Shape, source_shape: Shape | None = None) -> None:
        source_shape = source_shape or target_shape
        check_sequence(self, "target", target_shape)
        check_sequence(self, "source", source_shape)
        self.build_blocks(target_shape, source_shape, [source_shape[-1]])

    def call(
        self,
        target: Tensor,
        source: Tensor | None = None,
        target_mask: Tensor | None = None,
        source_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        # Keras hands the mask of a lone input to an argument named `mask`.
        target = pack([masked(target, mask if target_mask is None else target_mask)], count_real_steps=True)
        if source is not None:
            source = pack([masked(source, source_mask)], count_real_steps=True)
        return self.call_packed(target, source, return_attention_scores, training)

    def compute_output_spec(self, target: Any, source: Any = None, *args: Any, **kwargs: Any) -> Any:
        source = target if source is None else source
        return self.output_spec(target.shape, source.shape, kwargs.get("return_attention_scores"))
