"""The baseline that fusion has to beat: one stream alone."""

from typing import Any

from keras_mmfusion import checks
from keras_mmfusion.layers.base import serializable
from keras_mmfusion.layers.crossmodal_transformer import CrossmodalTransformer
from keras_mmfusion.layers.transformer_base import side_by_side
from keras_mmfusion.ops.masks import Stream, Tensor
from keras_mmfusion.ops.packed import pack
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.building import Data, build
from keras_mmfusion.zoo.registry import Choices, Recipe, register
from keras_mmfusion.zoo.self_attention_model import CHOICES, SelfAttentionModel


@serializable
class SingleStream(SelfAttentionModel):
    """A self-attention stack over one stream. It takes the same inputs as the other models, and ignores the rest.

    Args:
        stream: The name of the stream to read. The default is the first.
        stream_dropout, **kwargs: See `SelfAttentionModel` and `FusionModel`.
    """

    fewest_streams = 1
    predicts_steps = True

    def __init__(self, spec: Spec, *, stream: str | None = None, stream_dropout: float = 0.0, **kwargs: Any) -> None:
        super().__init__(spec, stream_dropout=stream_dropout, **kwargs)
        self.stream = next(iter(spec.streams)) if stream is None else checks.one_of("stream", stream, spec.streams)
        self.encoder = self.build_stack(CrossmodalTransformer, 1)
        self.finish(self.width, self.output_dropout)

    @property
    def reads(self) -> tuple[str, ...]:
        return (self.stream,)

    def fuse(self, streams: list[Stream], training: bool | None) -> Tensor:
        pooling = None if self.spec.per_step else "mean"
        return side_by_side(self.encoder.encode(pack(self.project(streams)), None, training, pooling=pooling))

    def activations(self, lengths: list[int]) -> int:
        (steps,) = self.of_read_streams(lengths)
        return self.encoder.activations(steps, steps)


def _choices(spec: Spec) -> Choices:
    return {"stream": tuple(spec.streams), **CHOICES}


@register(Recipe(), _choices)
def single_stream(data: Data = None, **options: Any) -> SingleStream:
    """Builds a compiled `SingleStream` for a dataset, or for a dict of stream widths."""
    return build(SingleStream, data, **options)
