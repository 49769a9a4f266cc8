"""The base of the models that are one stack of self-attention."""

from typing import Any, TypeVar

from keras_mmfusion import checks
from keras_mmfusion.layers.attention_base import check_heads
from keras_mmfusion.layers.crossmodal_transformer import CrossmodalTransformer
from keras_mmfusion.layers.inner.projection import Projection
from keras_mmfusion.layers.transformer_base import side_by_side
from keras_mmfusion.ops.masks import Stream, Tensor
from keras_mmfusion.ops.packed import pack
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.fusion_model import FusionModel, PerStream
from keras_mmfusion.zoo.registry import Choices

CHOICES: Choices = {
    "width": (32, 16, 64),
    "depth": (2, 1, 3),
    "num_heads": (4, 2),
    "kernel_size": (3, 1, 5),
    "dropout": (0.1, 0.0, 0.2, 0.3),
}
_Stack = TypeVar("_Stack", bound=CrossmodalTransformer)


class SelfAttentionModel(FusionModel):
    """Holds the options of the stack, which a subclass builds with `build_stack`.

    Args:
        width, depth, num_heads, dropout, attention_dropout, embedding_dropout, output_dropout: As for `MulT`.
    """

    def __init__(
        self,
        spec: Spec,
        *,
        width: int = 32,
        depth: int = 2,
        num_heads: int = 4,
        kernel_size: PerStream = 3,
        dropout: float = 0.1,
        attention_dropout: float = 0.0,
        embedding_dropout: float = 0.1,
        output_dropout: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, kernel_size=spec.per_stream("kernel_size", kernel_size, 3), **kwargs)
        check_heads(width, num_heads)
        self.width = width
        self.depth = checks.positive("depth", depth)
        self.num_heads = num_heads
        self.dropout = dropout
        self.attention_dropout = attention_dropout
        self.embedding_dropout = embedding_dropout
        self.output_dropout = checks.rate("output_dropout", output_dropout)

    def build_stack(self, cls: type[_Stack], groups: int, **options: Any) -> _Stack:
        """Adds the convolutions of the streams that are read, and returns a stack with that many groups."""
        self.projection = Projection(self.of_read_streams(self.stem.widths), self.width, **self.part("projection"))
        names = ("depth", "dropout", "attention_dropout", "embedding_dropout")
        stack = cls(self.num_heads, **{name: getattr(self, name) for name in names}, **options, **self.part("encoder"))
        stack.groups = groups
        stack.build((None, None, self.width))
        return stack

    def of_read_streams(self, items: list[Any]) -> list[Any]:
        return [item for name, item in zip(self.spec.streams, items, strict=True) if name in self.reads]

    def project(self, streams: list[Stream]) -> list[Stream]:
        return self.projection.project(self.of_read_streams(streams))


class SeparateStacks(SelfAttentionModel):
    """A stack for each stream that is read, with the head on their means over real steps."""

    predicts_steps = True

    def build_stacks(self) -> None:
        """Ends the constructor, once `reads` is known."""
        self.encoder = self.build_stack(CrossmodalTransformer, len(self.reads))
        self.finish(len(self.reads) * self.width, self.output_dropout)

    def fuse(self, streams: list[Stream], training: bool | None) -> Tensor:
        pooling = None if self.spec.per_step else "mean"
        return side_by_side(self.encoder.encode(pack(self.project(streams)), None, training, pooling=pooling))

    def activations(self, lengths: list[int]) -> int:
        steps = max(self.of_read_streams(lengths))
        return len(self.reads) * self.encoder.activations(steps, steps)
