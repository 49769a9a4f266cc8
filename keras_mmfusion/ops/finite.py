"""Replaces NaN and infinities."""

import keras
from keras import ops

from keras_mmfusion.ops.masks import Tensor


def finite_or(values: Tensor, fill: Tensor) -> Tensor:
    # Unlike `isfinite`, a comparison exports to every runtime. It is false for NaN too.
    return ops.where(ops.abs(values) < float("inf"), values, fill)


def standardized(values: Tensor, mean: Tensor, scale: Tensor) -> Tensor:
    """(values - mean) / scale, and 0 where a value is not finite."""
    if keras.backend.backend() == "torch":  # one new array in place of five
        return (values - mean).nan_to_num_(0, 0, 0).div_(scale)
    return (finite_or(values, mean) - mean) / scale
