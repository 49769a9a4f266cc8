"""MiniRocket's features of one stream."""

import math
import random
from collections.abc import Iterator
from typing import Any

import numpy as np
from keras import ops

from keras_mmfusion.layers.base import MapLayer
from keras_mmfusion.ops.masks import Stream, Tensor
from keras_mmfusion.ops.rocket import KERNEL_COUNT, TAPS, dilations, responses, share_above
from keras_mmfusion.ops.temporal import real_steps

_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
# A threshold is a ramp of this share of its kernel's usual response, and never narrower than rounding is.
_RAMP = 0.02
_NARROWEST = 1e-3
# A feature that hardly varies in training must not be blown up.
_SMALLEST_SCALE = 0.005


class RocketTransform(MapLayer):
    """Gives standardised features [batch, `count`], with zeros, the training means, for a missing stream.

    Its statistics are vectors, which quantisation leaves alone.

    Args:
        index: The stream's place, which names the weights.
        input_width: The stream's features.
        length: The steps that the widest kernel spans.
        budget: The most features, which come in multiples of 84.
    """

    def __init__(self, index: int, input_width: int, length: int, budget: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.index = index
        self.input_width = input_width
        self.length = length
        self.budget = budget
        self.plan = tuple(dilations(length, budget).items())
        self.count = KERNEL_COUNT * sum(count for _, count in self.plan)
        self.margin = TAPS // 2 * self.plan[-1][0]
        kernels = len(self.plan) * KERNEL_COUNT
        self.channels = self.add_statistic(f"channels_{index}", kernels * input_width, "zeros")
        self.sharpness = self.add_statistic(f"sharpness_{index}", kernels, "ones")
        self.thresholds = self.add_statistic(f"thresholds_{index}", self.count, "zeros")
        self.mean = self.add_statistic(f"mean_{index}", self.count, "zeros")
        self.scale = self.add_statistic(f"scale_{index}", self.count, "ones")
        self._seed = random.getrandbits(32)  # follows `keras.utils.set_random_seed`
        draws = np.random.default_rng(self._seed)
        sizes = (2 ** draws.uniform(0, math.log2(min(input_width, TAPS) + 1), (len(self.plan), 1, KERNEL_COUNT))) // 1
        ranks = draws.random((len(self.plan), input_width, KERNEL_COUNT)).argsort(axis=1)
        self.channels.assign((ranks < sizes).astype("float32").ravel())
        self.thresholds.assign(draws.normal(0, 4, self.count).astype("float32"))  # until there is data
        self.built = True

    def _responses(self, values: Tensor) -> Iterator[Tensor]:
        """For each dilation, [batch, steps, 84], in widths of the ramp."""
        padded = ops.pad(values, [[0, 0], [self.margin, self.margin], [0, 0]])
        channels = ops.unstack(ops.reshape(self.channels.value, (len(self.plan), -1, KERNEL_COUNT)))
        sharpness = ops.unstack(ops.reshape(self.sharpness.value, (len(self.plan), KERNEL_COUNT)))
        parts = zip(self.plan, channels, sharpness, strict=True)
        return (responses(padded, self.margin, dilation, own) * sharp for (dilation, _), own, sharp in parts)

    def transform(self, stream: Stream) -> Tensor:
        real, features, start = real_steps(stream), [], 0
        for (_, count), found in zip(self.plan, self._responses(stream.values), strict=True):
            biases = self.thresholds.value[start : (start := start + count * KERNEL_COUNT)]
            features.append(share_above(found, real, ops.reshape(biases, (count, 1, KERNEL_COUNT))))
        return (ops.concatenate(features, axis=-1) - self.mean.value) / self.scale.value * ops.max(real, axis=1)

    def adapt(self, stream: Stream) -> None:
        """Each kernel takes its biases from the quantiles of its response to one of these samples, all present."""
        draws, real = np.random.default_rng(self._seed), ops.convert_to_numpy(real_steps(stream))[:, :, 0] > 0
        self.sharpness.assign(np.ones(self.sharpness.shape, "float32"))
        sharpness, thresholds, features, made = [], [], [], 0
        for (_, count), found in zip(self.plan, self._responses(stream.values), strict=True):
            found = ops.convert_to_numpy(found)
            rows = draws.integers(len(found), size=KERNEL_COUNT)
            own = np.sort(np.where(real[rows], found[rows, :, np.arange(KERNEL_COUNT)], np.inf), axis=1)
            numbers = made + 1 + np.arange(KERNEL_COUNT * count).reshape(KERNEL_COUNT, count)
            place, made = numbers * _GOLDEN_RATIO % 1 * (real[rows].sum(axis=1, keepdims=True) - 1), numbers.max()
            low, high = (np.take_along_axis(own, end(place).astype(int), axis=1) for end in (np.floor, np.ceil))
            biases = (low + place % 1 * (high - low)).T
            steps = found[real][:: max(real.sum() // 500, 1)]
            sharpness.append(1 / np.maximum(_RAMP * np.subtract(*np.quantile(steps, [0.75, 0.25], axis=0)), _NARROWEST))
            thresholds.append((biases * sharpness[-1]).ravel())
            above = (found[:, None] > biases[:, None].astype("float32")) & real[:, None, :, None]
            features.append(np.count_nonzero(above, axis=2).reshape(len(found), -1) / real.sum(axis=1, keepdims=True))
        self.sharpness.assign(np.concatenate(sharpness).astype("float32"))
        self.thresholds.assign(np.concatenate(thresholds).astype("float32"))
        self.mean.assign(np.hstack(features).mean(axis=0).astype("float32"))
        self.scale.assign(np.maximum(np.hstack(features).std(axis=0), _SMALLEST_SCALE).astype("float32"))

    def restandardize(self, features: np.ndarray, present: np.ndarray) -> None:
        """Fits the scaling to all of `transform`'s features of the training split, and changes them to match."""
        if not present.any():
            return
        old, own = self.scale.numpy(), features if present.all() else features[present]
        shift, scale = own.mean(axis=0), np.maximum(own.std(axis=0) * old, _SMALLEST_SCALE)
        self.mean.assign(self.mean.numpy() + shift * old)
        self.scale.assign(scale)
        features -= shift
        features *= old / scale
        features[~present] = 0
