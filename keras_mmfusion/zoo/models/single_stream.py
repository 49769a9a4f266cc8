"""The baseline that fusion has to beat: one stream alone."""

from typing import Any

from keras_mmfusion.layers.base import serializable
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.building import Data, build
from keras_mmfusion.zoo.registry import Choices, Recipe, register
from keras_mmfusion.zoo.self_attention_model import CHOICES, SeparateStacks


@serializable
class SingleStream(SeparateStacks):
    """A self-attention stack over one stream. It takes the same inputs as the other models, and ignores the rest.

    Args:
        stream: The name of the stream to read. The default is the first.
        stream_dropout, **kwargs: See `TransformerModel` and `FusionModel`.
    """

    fewest_streams = 1
    stream_options = ("stream",)

    def __init__(self, spec: Spec, *, stream: str | None = None, stream_dropout: float = 0.0, **kwargs: Any) -> None:
        stream = spec.one_stream("stream", stream)
        super().__init__(spec, stream_dropout=stream_dropout, reads=[stream], **kwargs)
        self.stream = stream
        self.build_stacks()


def _choices(spec: Spec) -> Choices:
    return {"stream": tuple(spec.streams), **CHOICES}


@register(Recipe(), _choices)
def single_stream(data: Data = None, **options: Any) -> SingleStream:
    """Builds a compiled `SingleStream` for a dataset, or for a dict of stream widths."""
    return build(SingleStream, data, **options)
