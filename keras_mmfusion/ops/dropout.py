"""Dropout that draws its random numbers once for a whole stack of blocks."""

import math
from typing import Any

import keras
from keras import ops

from keras_mmfusion.ops.masks import Tensor

_SHIFT = 67


class SharedDropout:
    """Element-wise dropout for many tensors from one draw.

    Drawing a number for every activation costs more than the matmuls. Here each use reads its own window of
    one pool, and parallel groups (the first axis) share a mask. Within one tensor of one group, elements are
    dropped independently, at exactly the rate asked for.

    Args:
        size: The most elements that one group of a tensor has.
        uses: The most calls that will be made.
        seed: A `keras.random.SeedGenerator`.
    """

    def __init__(self, size: Tensor, uses: int, seed: Any) -> None:
        self.pool = keras.random.uniform((size + uses * _SHIFT,), dtype="float32", seed=seed)
        self.masks: dict[float, Tensor] = {}
        self.offset = 0

    def __call__(self, x: Tensor, rate: float) -> Tensor:
        if not rate:
            return x
        if rate not in self.masks:
            self.masks[rate] = ops.cast(self.pool >= rate, x.dtype) / (1 - rate)
        shape = ops.shape(x)[1:]
        self.offset += _SHIFT
        return x * ops.reshape(self.masks[rate][self.offset : self.offset + math.prod(shape)], (1, *shape))


def no_dropout(x: Tensor, rate: float) -> Tensor:
    return x


def keep_mask(shape: Any, rate: float, seed: Any, dtype: Any) -> Tensor:
    """Zeros at the given rate, and 1 / (1 - rate) elsewhere."""
    return ops.cast(keras.random.uniform(shape, dtype="float32", seed=seed) >= rate, dtype) / (1 - rate)
