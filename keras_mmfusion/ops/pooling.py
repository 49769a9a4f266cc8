"""From a stream's real steps to one vector, which is zero if the stream is missing."""

from keras import ops

from keras_mmfusion.ops.masks import Stream, Tensor, full_mask
from keras_mmfusion.ops.temporal import count_of, real_steps


def presence(stream: Stream) -> Tensor:
    """[batch, 1] in the stream's dtype: 1 where a sample has any real step."""
    return ops.cast(ops.max(real_steps(stream), axis=1), stream.values.dtype)


def mean_of_steps(stream: Stream) -> Tensor:
    """The padding must hold zeros."""
    total = ops.sum(ops.cast(stream.values, "float32"), axis=1)
    return ops.cast(total / count_of(real_steps(stream))[:, 0], stream.values.dtype)


def peak_of_steps(stream: Stream) -> Tensor:
    # Finite, unlike the usual filler, so that a missing stream gives zeros.
    lowest = ops.min(stream.values, axis=1, keepdims=True) - 1
    return ops.max(ops.where(ops.expand_dims(full_mask(stream), -1), stream.values, lowest), axis=1) * presence(stream)
