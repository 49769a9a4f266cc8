"""Summary statistics of a stream whose real steps are in front, or of an aligned one with holes."""

import numpy as np
from keras import ops

from keras_mmfusion.ops.masks import Stream, Tensor, gather_steps, step_numbers
from keras_mmfusion.ops.temporal import changes, clock, count_of, extent_of, real_steps

_QUANTILES = np.array([[0, 0.05, 0.25, 0.5, 0.75, 0.95, 1]], "float32")
_PARTS = 6


def moments(stream: Stream) -> Tensor:
    """[batch, 2, features]: the mean and the standard deviation."""
    real = real_steps(stream)
    mean = ops.sum(stream.values, axis=1, keepdims=True) / count_of(real)
    variance = ops.sum(ops.square((stream.values - mean) * real), axis=1, keepdims=True) / count_of(real)
    return ops.concatenate([mean, ops.sqrt(variance + 1e-12)], axis=1)


def quantiles(values: Tensor, real: Tensor) -> Tensor:
    """[batch, 7, features]: from the minimum to the maximum, each the value of one step; zeros if there is none."""
    ordered = ops.sort(ops.transpose(values + (1 - real) * 1e30, (0, 2, 1)), axis=-1)
    places = ops.floor((count_of(real)[:, 0] - 1) * ops.convert_to_tensor(_QUANTILES) + 0.499)
    return gather_steps(ops.transpose(ordered, (0, 2, 1)), ops.cast(places, "int32")) * ops.max(real, 1, keepdims=True)


def statistics(stream: Stream) -> Tensor:
    """[batch, 30, features]: moments, the ends, quantiles of the values and their changes, and both in six parts."""
    real, values = real_steps(stream), stream.values
    change, extent = changes(values, real), extent_of(real[:, :, 0])
    ends = gather_steps(values, ops.cast(extent[:, 0] - 1, "int32") * step_numbers(2))
    # Overlapping triangles, so that a step on a border cannot fall to either side by rounding.
    centres = ops.convert_to_tensor(np.linspace(-1, 1, _PARTS, dtype="float32"))
    weights = ops.relu(1 - ops.abs(clock(real, extent) - centres) * (_PARTS - 1) / 2) * real
    weights = ops.transpose(weights / (ops.sum(weights, axis=1, keepdims=True) + 0.01), (0, 2, 1))
    overall = moments(stream)
    parts = [weights @ (values - overall[:, :1]), weights @ ops.abs(change)]
    return ops.concatenate([overall, ends, quantiles(values, real), quantiles(change, real), *parts], axis=1)


STATISTICS = 4 + 2 * _QUANTILES.size + 2 * _PARTS
