from typing import Any

import keras
from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.layers.attention_base import AttentionBase, check_heads
from keras_mmfusion.layers.base import Maps, Shape, check_sequence, serializable
from keras_mmfusion.ops.attention import Pairing, attend
from keras_mmfusion.ops.masks import Tensor, masked
from keras_mmfusion.ops.packed import linear, pack


@serializable
class CrossmodalAttention(AttentionBase):
    """Multi-head attention from a target stream to a source stream (Tsai et al., 2019, arXiv:1906.00295).

        output = W_o concat_heads(softmax(Q K^T / sqrt(head width)) V)

    Args:
        num_heads: The number of heads. It must divide the width.
        width: The width of the queries, keys, values and output. The default is the target's.
        dropout: The dropout rate on the attention weights.
        causal: If True, query i sees key j when j <= i + |source length - target length|, in real steps.

    Call arguments:
        target: [batch, target steps, features].
        source: [batch, source steps, features], of any width.
        target_mask, source_mask: [batch, steps], nonzero where a step is real. The default is the input's
            Keras mask. Padding may be anywhere and hold anything. A sample with no source gets zeros.
        return_attention_scores: Also return the weights, [batch, heads, target steps, source steps].

    Example:
        >>> words, voice = np.ones((2, 5, 16)), np.ones((2, 40, 7))
        >>> tuple(mmf.layers.CrossmodalAttention(num_heads=4)(words, voice).shape)
        (2, 5, 16)
    """

    def __init__(self, num_heads: int, *, causal: bool = False, **kwargs: Any) -> None:
        super().__init__(num_heads, **kwargs)
        self.causal = checks.flag("causal", causal)

    def build(self, target_shape: Shape, source_shape: Shape) -> None:
        check_sequence(self, "target", target_shape)
        check_sequence(self, "source", source_shape)
        width = self.width or target_shape[-1]
        check_heads(width, self.num_heads)
        self.add_stacked("query", self.stack, target_shape[-1], width, gain=0.5**0.5)
        self.add_stacked("key_value", self.stack, source_shape[-1], 2 * width)
        self.add_stacked("output", self.stack, width, width)

    def attend(self, maps: Maps, target: Tensor, source: Tensor, pairing: Pairing) -> Tensor:
        queries = pairing.split_heads(linear(target, maps["query"]), pairing.queries)
        keys, values = ops.split(linear(source, maps["key_value"]), 2, axis=1)
        keys = pairing.split_heads(keys * queries.shape[2] ** -0.5, pairing.keys, steps_first=True)
        values = pairing.split_heads(values, pairing.keys)
        context = attend(lambda part: keys @ part, queries, values, pairing, self.dropout)
        result = linear(pairing.merge_heads(context), maps["output"])
        return result if pairing.has_keys is None else result * pairing.has_keys

    def call(
        self,
        target: Tensor,
        source: Tensor,
        target_mask: Tensor | None = None,
        source_mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
    ) -> Tensor:
        target = pack([masked(target, target_mask)], count_real_steps=self.causal)
        source = pack([masked(source, source_mask)], count_real_steps=self.causal)
        return self.call_packed(target, source, self.causal, return_attention_scores, training)

    def compute_output_spec(self, target: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
        result, scores = self.output_shapes(target.shape, source.shape)
        result = keras.KerasTensor(result, self.compute_dtype)
        return (result, keras.KerasTensor(scores)) if kwargs.get("return_attention_scores") else result
