"""MiniRocket's transform (Dempster et al., KDD 2021, arXiv:2012.08791). Streams have zeros in the padding."""

from itertools import combinations

import numpy as np
from keras import ops

from keras_mmfusion.ops.masks import Tensor, step_numbers
from keras_mmfusion.ops.temporal import count_of

TAPS = 9
# [9, 84]: every weight is -1, but for three that are 2.
KERNELS = np.array([[2 if tap in three else -1 for three in combinations(range(TAPS), 3)] for tap in range(TAPS)])
KERNEL_COUNT = KERNELS.shape[1]
_MOST_DILATIONS = 32


def dilations(length: int, budget: int) -> dict[int, int]:
    """Each dilation, with the number of features that each kernel gets at it."""
    features = max(budget // KERNEL_COUNT, 1)
    slots = min(features, _MOST_DILATIONS)
    spread = np.geomspace(1, (max(length, TAPS) - 1) / (TAPS - 1), slots)
    values, counts = np.unique(np.floor(spread + 1e-9).astype(int), return_counts=True)
    counts = counts * features // slots
    np.add.at(counts, np.arange(features - counts.sum()) % len(counts), 1)
    return dict(zip(values.tolist(), counts.tolist(), strict=True))


def responses(padded: Tensor, margin: int, dilation: int, channels: Tensor) -> Tensor:
    """[batch, steps, 84]: each kernel over the sum of its `channels` [features, 84], weighted.

    `padded` is [batch, margin + steps + margin, features].
    """
    batch, steps, width = ops.shape(padded)
    offsets = ops.convert_to_tensor((margin + dilation * (np.arange(TAPS) - TAPS // 2)).astype("int32"))
    taps = ops.take(padded, ops.expand_dims(step_numbers(steps - 2 * margin), 1) + offsets, axis=1)
    kernel = ops.convert_to_tensor(KERNELS[:, None].astype("float32")) * channels
    result = ops.reshape(taps, (-1, TAPS * width)) @ ops.reshape(kernel, (TAPS * width, KERNEL_COUNT))
    return ops.reshape(result, (batch, -1, KERNEL_COUNT))


def share_above(found: Tensor, real: Tensor, biases: Tensor) -> Tensor:
    """[batch, biases * 84]: the share of the real steps at which `found` is above each of `biases` [biases, 1, 84].

    A step counts in part while it is less than 1 above. A hard threshold would let rounding flip a tie, so that
    padding, a backend or an export could change the result.
    """
    above = ops.clip(ops.expand_dims(found + (real - 1) * 1e30, 1) - biases, 0, 1)
    return ops.reshape(ops.sum(above, axis=2) / count_of(real), (-1, biases.shape[0] * KERNEL_COUNT))
