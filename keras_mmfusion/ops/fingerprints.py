"""Tells samples apart by their values, inside a training step, which is not told their indices."""

import math
from collections.abc import Sequence

from keras import ops

from keras_mmfusion.ops.masks import Stream, Tensor, full_mask, ranks, step_numbers

_MULTIPLIER = 0x2545F491  # odd, so that a product modulo 2^32 loses nothing
# Of a wider stream, evenly spaced features stand for all, whose hash would cost more than the model.
_MOST_FEATURES = 64


def fingerprints(streams: Sequence[Stream]) -> Tensor:
    """A 32-bit hash of each sample's real steps, as two whole numbers in float32: [batch, 2].

    Integers wrap around and add up exactly in any order, so neither padding nor the other rows can change it.
    """
    total = 0
    for stream in streams:
        width = math.prod(stream.values.shape[2:])
        values = ops.reshape(stream.values, (*ops.shape(stream.values)[:2], width))
        bits = ops.view(ops.cast(values[:, :, :: -(-width // _MOST_FEATURES)], "float32"), "int32")
        real = ops.cast(full_mask(stream), "bool")
        of_steps = ops.sum(_mixed(bits + step_numbers(bits.shape[2])), axis=2)
        total = _mixed(total + ops.sum(ops.where(real, _mixed(of_steps + ranks(real)), 0), axis=1))
    return ops.cast(ops.stack([ops.right_shift(total, 16), ops.bitwise_and(total, 0xFFFF)], axis=1), "float32")


def _mixed(x: Tensor) -> Tensor:
    """Spreads every bit over the others. Sums of the raw bits would often agree for counts and flags."""
    x = x * _MULTIPLIER
    return ops.bitwise_xor(x, ops.right_shift(x, 15)) * _MULTIPLIER
