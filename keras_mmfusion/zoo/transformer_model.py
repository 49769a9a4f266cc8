"""The options that the models built on transformers share."""

from typing import Any

from keras_mmfusion import checks
from keras_mmfusion.layers.attention_base import check_heads
from keras_mmfusion.layers.crossmodal_transformer import CrossmodalTransformer
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.long_stream_model import LongStreamModel


class TransformerModel(LongStreamModel):
    """Holds the sizes and dropout rates of a model's stacks.

    Args:
        width: The width that every stream is projected to.
        depth: The blocks of each stack.
        num_heads: The number of heads. It must divide `width`.
        dropout: The dropout rate after ReLUs and on residual branches.
        attention_dropout, embedding_dropout, output_dropout: The rates on the attention weights, on each
            stack's embedded inputs, and in the head.
    """

    plain_kernel_size = 3

    def __init__(
        self,
        spec: Spec,
        *,
        width: int = 32,
        depth: int = 2,
        num_heads: int = 4,
        dropout: float = 0.1,
        attention_dropout: float = 0.0,
        embedding_dropout: float = 0.1,
        output_dropout: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, **kwargs)
        check_heads(width, num_heads)
        self.width = width
        self.depth = checks.positive("depth", depth)
        self.num_heads = num_heads
        self.dropout = dropout
        self.attention_dropout = attention_dropout
        self.embedding_dropout = embedding_dropout
        self.output_dropout = checks.rate("output_dropout", output_dropout)

    def stack_options(self, name: str) -> dict[str, Any]:
        """The arguments of a stack of that name."""
        shared = ("num_heads", "depth", "dropout", "attention_dropout", "embedding_dropout")
        return {**{option: getattr(self, option) for option in shared}, **self.part(name)}

    def grouped_stack(self, name: str, groups: int, width: int, **changes: Any) -> CrossmodalTransformer:
        """Several of MulT's stacks, built, which run as one."""
        stack = CrossmodalTransformer(**self.stack_options(name) | changes)
        stack.groups = groups
        stack.build((None, None, width))
        return stack
