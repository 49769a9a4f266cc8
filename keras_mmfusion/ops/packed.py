"""The layout in which transformers run: [groups, features, batch, steps].

Groups are parallel stacks with weights of their own, so that all of MulT's pairs are a few large matmuls.
Features come before tokens because widths are small: long rows of tokens are what vectorises.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from keras import ops

from keras_mmfusion.ops.masks import Stream, Tensor, full_mask, ranks, step_numbers
from keras_mmfusion.ops.timing import pad_together

NORM_EPSILON = 1e-5


class Packed(NamedTuple):
    """Values [groups, features, batch, steps] and a mask [groups, batch, steps], or None.

    `positions` [groups, batch, steps] numbers the real steps from 1. None means 1, 2, 3, ... in every row.
    """

    values: Tensor
    mask: Tensor | None = None
    positions: Tensor | None = None


class Affine(NamedTuple):
    kernel: Tensor
    bias: Tensor


def pack(streams: Sequence[Stream], *, count_real_steps: bool = False) -> Packed:
    """Stacks streams of one width as groups. `count_real_steps` is for padding that may be anywhere."""
    streams = pad_together(streams)
    values = ops.transpose(ops.stack([stream.values for stream in streams]), (0, 3, 1, 2))
    if all(stream.mask is None for stream in streams):
        return Packed(values)
    mask = ops.stack([full_mask(stream) for stream in streams])
    return Packed(values, mask, ranks(mask) if count_real_steps else None)


def select(packed: Packed, groups: Sequence[int]) -> Packed:
    """Some groups, which may repeat."""
    parts = [None if part is None else ops.unstack(part) for part in packed]
    return Packed(*(None if part is None else ops.stack([part[group] for group in groups]) for part in parts))


def unpack(values: Tensor) -> Tensor:
    """One group back to [batch, steps, features]."""
    return ops.transpose(ops.squeeze(values, 0), (1, 2, 0))


def tokens(values: Tensor) -> Tensor:
    """Merges batch and steps: [groups, features, batch * steps]."""
    return ops.reshape(values, (values.shape[0], values.shape[1], -1))


def positions(packed: Packed) -> Tensor:
    """[groups or 1, batch or 1, steps]"""
    if packed.positions is not None:
        return packed.positions
    return ops.reshape(step_numbers(ops.shape(packed.values)[3]) + 1, (1, 1, -1))


def embed(packed: Packed, add_positions: bool) -> Tensor:
    """sqrt(width) x + [sin(p w); cos(p w)], with w_i = 10000^(-i / (width/2 - 1)), as tokens."""
    width = packed.values.shape[1]
    x = packed.values * math.sqrt(width)
    if not add_positions:
        return tokens(x)
    half = width // 2
    frequency, phase = np.zeros((2, 1, width, 1, 1), "float32")
    frequency.flat[: 2 * half] = np.tile(1e4 ** (-np.arange(half) / max(half - 1, 1)), 2)
    phase.flat[half : 2 * half] = math.pi / 2
    position = ops.expand_dims(ops.cast(positions(packed), "float32"), 1)
    waves = ops.sin(position * ops.convert_to_tensor(frequency) + ops.convert_to_tensor(phase))
    return tokens(x + ops.cast(waves, x.dtype))


def linear(x: Tensor, weights: Affine) -> Tensor:
    """Tokens [groups, in, n] through kernels [groups, out, in] and biases [groups, out, 1]."""
    result = weights.kernel @ x
    result += weights.bias  # in place where the backend allows it
    return result


def normalize(x: Tensor) -> Tensor:
    """Layer normalisation of tokens in float32, without the affine part: see `after_norm`."""
    wide = ops.cast(x, "float32")
    centred = wide - ops.mean(wide, axis=1, keepdims=True)
    variance = ops.mean(centred * centred, axis=1, keepdims=True)
    return ops.cast(centred * ops.rsqrt(variance + NORM_EPSILON), x.dtype)


def after_norm(weights: Affine, norm: Affine) -> Affine:
    """Folds a norm's gain and bias [blocks, groups, in, 1] into the map that follows: W(g x + b) = (W g) x + W b."""
    gain, shift = (ops.transpose(part, (0, 1, 3, 2)) for part in norm)
    return Affine(weights.kernel * gain, weights.bias + ops.sum(weights.kernel * shift, axis=-1, keepdims=True))


def weighted_steps(values: Tensor, weights: Tensor) -> Tensor:
    """Sums [groups, features, batch, steps] over steps, with weights [groups, batch, steps]."""
    return ops.sum(values * ops.expand_dims(ops.cast(weights, values.dtype), 1), axis=3)
