"""Convolutions and summaries along the step axis.

Values are [batch, steps, features] with zeros in the padding, and `real` [batch, steps, 1] is 1 at the real steps.
"""

from keras import ops

from keras_mmfusion.ops.masks import Stream, Tensor, full_mask, gather_steps, masked, step_numbers
from keras_mmfusion.ops.packed import Affine

# In robust deviations. Beyond it, only float32's range would matter.
_FARTHEST = 1e6


def real_steps(stream: Stream) -> Tensor:
    return ops.expand_dims(ops.cast(full_mask(stream), "float32"), -1)


def count_of(real: Tensor) -> Tensor:
    """The number of real steps [batch, 1, 1], and 1 for a missing stream."""
    return ops.maximum(ops.sum(real, axis=1, keepdims=True), 1)


def squash(x: Tensor) -> Tensor:
    """sign(x) log(1 + |x|): about x near 0, and gentle on outliers."""
    return ops.sign(x) * ops.log(1 + ops.minimum(ops.abs(x), _FARTHEST))  # ONNX has no log1p


def changes(x: Tensor, real: Tensor) -> Tensor:
    """x_t - x_(t-1), and zero unless both steps are real."""
    before, was_real = (ops.concatenate([y[:, :1], y[:, :-1]], axis=1) for y in (x, real))
    return (x - before) * (real * was_real)


def convolve(x: Tensor, weights: Affine, stride: int = 1) -> Tensor:
    """With a kernel [size, in, out]. The steps must be a multiple of `stride`, or their number would shift it."""
    # As a picture of one row, which torch convolves without changing its layout.
    rows = ops.conv(ops.expand_dims(x, 1), ops.expand_dims(weights.kernel, 0), (1, stride), "same", "channels_last")
    return ops.squeeze(rows, 1) + weights.bias


def peak_of_runs(x: Tensor, size: int) -> Tensor:
    """The maximum over each run of `size` steps, of which there must be a whole number."""
    return x if size == 1 else ops.max(ops.reshape(x, (ops.shape(x)[0], -1, size, x.shape[-1])), axis=2)


def clock(real: Tensor, extent: Tensor) -> Tensor:
    """Each step's time [batch, steps, 1], from -1 at the start to 1 after `extent` [batch, 1, 1] steps."""
    middles = ops.reshape(ops.cast(step_numbers(ops.shape(real)[1]), "float32") + 0.5, (1, -1, 1))
    return (middles * (2 / extent) - 1) * real


def read_out(x: Tensor, real: Tensor, time: Tensor) -> Tensor:
    """[batch, 3 width]: the mean, the trend over time, and the peak, of values that are never negative."""
    weights = ops.transpose(ops.concatenate([real, 2 * time], axis=-1) / count_of(real), (0, 2, 1))
    means = ops.reshape(ops.cast(weights, x.dtype) @ x, (-1, 2 * x.shape[-1]))
    return ops.concatenate([means, ops.max(x, axis=1)], axis=-1)


def extent_of(mask: Tensor) -> Tensor:
    """[batch, 1, 1]: the steps up to the last real one, and 1 for a missing stream."""
    ends = ops.cast(mask, "float32") * (ops.cast(step_numbers(ops.shape(mask)[1]), "float32") + 1)
    return ops.reshape(ops.maximum(ops.max(ends, axis=1), 1), (-1, 1, 1))


def zoom(stream: Stream, start: Tensor, share: Tensor, extent: Tensor) -> Stream:
    """The part from `start` to `start + share` [batch, 1] of the first `extent` steps, stretched linearly to them."""
    last, mask = extent[:, 0] - 1, full_mask(stream)
    step = ops.cast(step_numbers(ops.shape(mask)[1]), "float32")
    position = ops.minimum(start * last + share * step, last)
    floor = ops.floor(position)
    with_mask = ops.concatenate([stream.values, real_steps(stream)], axis=-1)
    below, above = (gather_steps(with_mask, ops.cast(at, "int32")) for at in (floor, ops.minimum(floor + 1, last)))
    blend = below + ops.expand_dims(position - floor, -1) * above[:, :, -1:] * (above - below)
    return masked(blend[:, :, :-1], (below[:, :, -1] > 0) & (step <= last))
