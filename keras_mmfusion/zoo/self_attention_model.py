"""The base of the models that are one stack of self-attention."""

from typing import Any

from keras_mmfusion.layers.crossmodal_transformer import CrossmodalTransformer
from keras_mmfusion.layers.inner.projection import Projection
from keras_mmfusion.layers.transformer_base import side_by_side
from keras_mmfusion.ops.masks import Stream, Tensor
from keras_mmfusion.ops.packed import pack
from keras_mmfusion.zoo.registry import Choices
from keras_mmfusion.zoo.transformer_model import TransformerModel

CHOICES: Choices = {"width": (32, 16, 64), "depth": (2, 1, 3), "num_heads": (4, 2), "dropout": (0.1, 0.0, 0.2, 0.3)}


class SelfAttentionModel(TransformerModel):
    """A subclass builds its stack with `build_stack`."""

    def build_stack[Stack: CrossmodalTransformer](self, cls: type[Stack], groups: int, **options: Any) -> Stack:
        """Adds the convolutions of the streams that are read, and returns a stack with that many groups."""
        self.projection = Projection(self.of_read_streams(self.stem.widths), self.width, **self.part("projection"))
        stack = cls(**options, **self.stack_options("encoder"))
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
