"""The entry of every model: scaling, masks, strides and augmentation."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_mmfusion.layers.base import MapLayer
from keras_mmfusion.ops.masks import Stream, Tensor, full_mask, gather_steps, masked, ranks, real_first, reorder, union
from keras_mmfusion.ops.timing import pool, spread_in_runs, windows, with_movement
from keras_mmfusion.spec import Spec, mask_key

# Movement below this, in standard deviations, is rounding noise that must not be scaled up.
_STILL = 1e-3
# With `balance`, a stream that is wider than this is scaled down in proportion.
_NARROW = 64
# One that is wider than this is taken for an encoder's features, in which changes and offsets are mostly noise.
_LEARNED = 256


def safe_scale(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """The deviation, or 1 for a feature that is constant as far as float32 can tell."""
    return np.where(deviation > np.maximum(1e-7 * np.abs(mean), 1e-30), deviation, 1)


class Stem(MapLayer):
    """Gives scaled streams with their real steps in front, cut into windows for a convolution."""

    def __init__(
        self,
        spec: Spec,
        kernel_size: Sequence[int],
        strides: Sequence[int],
        conv_padding: str,
        movement: bool,
        spread: bool,
        balance: bool,
        stream_dropout: float,
        offset_noise: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.spec = spec
        self.kernel_size = kernel_size
        self.strides = strides
        self.conv_padding = conv_padding
        self.movement = movement
        self.spread = spread
        self.balance = balance
        self.stream_dropout = stream_dropout
        self.offset_noise = offset_noise
        widths = list(enumerate(spec.streams.values()))
        self.means = [self.add_statistic(f"mean_{index}", width, "zeros") for index, width in widths]
        self.scales = [self.add_statistic(f"scale_{index}", width, "ones") for index, width in widths]
        if movement:
            self.movement_scales = [self.add_statistic(f"movement_{i}", width, "ones") for i, width in widths]
        # Until the scaling is fitted, the inputs' units are unknown, and noise could drown them.
        self.fitted = self.add_statistic("fitted", 1, "zeros")
        self.built = True

    @property
    def widths(self) -> list[int]:
        """The widths of the streams that come out."""
        sizes = enumerate(zip(self.spec.streams.values(), self.kernel_size, strict=True))
        return [
            width * size * (1 + self._has_movement(index) + self._has_spread(index)) for index, (width, size) in sizes
        ]

    def adapt(self, streams: Mapping[str, Any]) -> None:
        self.fitted.assign(np.ones(1))
        for index, name in enumerate(self.spec.streams):
            mean, deviation = streams[name].moments()
            scale = safe_scale(mean, deviation)
            self.means[index].assign(mean.astype("float32"))
            self.scales[index].assign(scale.astype("float32"))
            if self._has_movement(index):
                usual = streams[name].movement(mean, self._pooling(index)) / scale
                self.movement_scales[index].assign(np.where(usual > _STILL, usual, 1).astype("float32"))

    def prepare(self, inputs: Mapping[str, Tensor], training: bool | None) -> list[Stream]:
        streams = [
            masked(self._scaled(inputs[name], mean.value, scale.value, training), inputs.get(mask_key(name)))
            for name, mean, scale in zip(self.spec.streams, self.means, self.scales, strict=True)
        ]
        if not self.spec.aligned:
            streams = [s if s.mask is None else reorder(s, real_first(s.mask)) for s in streams]
        elif (anywhere := self.real_steps(inputs)) is not None:
            order = real_first(anywhere)
            streams = [reorder(stream, order) for stream in streams]
        if training and self.stream_dropout:
            streams = self._drop_streams(streams)
        return [self._windows(index, stream) for index, stream in enumerate(streams)]

    def real_steps(self, inputs: Mapping[str, Tensor]) -> Tensor | None:
        """Where any of some aligned streams is real, at the inputs' own positions. None if that is everywhere."""
        masks = [inputs.get(mask_key(name)) for name in self.spec.streams]
        return union([None if mask is None else ops.cast(mask, "bool") for mask in masks])

    def put_back(self, values: Tensor, inputs: Mapping[str, Tensor]) -> Tensor:
        """Returns a result for each of `prepare`'s steps to the inputs' positions, with zeros in the padding."""
        if (real := self.real_steps(inputs)) is None:
            return values
        return masked(gather_steps(values, ops.maximum(ranks(real) - 1, 0)), real).values

    def _pooling(self, index: int) -> int:
        """A window shorter than the stride would skip steps, so the stride is then taken by averaging."""
        # Aligned streams always are: a stride could otherwise land on nothing but a sparse stream's holes.
        return self.strides[index] if self.spec.aligned or self.kernel_size[index] < self.strides[index] else 1

    def _is_learned(self, width: int) -> bool:
        return self.balance and width > _LEARNED

    def _has_movement(self, index: int) -> bool:
        return self.movement and not self._is_learned(self.means[index].shape[0])

    def _has_spread(self, index: int) -> bool:
        return self.spread and self._pooling(index) > 1 and not self._is_learned(self.means[index].shape[0])

    def _windows(self, index: int, steps: Stream) -> Stream:
        run, width = self._pooling(index), steps.values.shape[-1]
        means = pool(steps, run) if run > 1 else steps
        scale = self.movement_scales[index].value if self.movement else 1.0
        values = with_movement(means, scale).values if self._has_movement(index) else means.values
        if self._has_spread(index):
            values = ops.concatenate([values, spread_in_runs(steps, means.values, run) / scale], axis=-1)
        if self.balance and width > _NARROW:
            values = values * (_NARROW / width)
        stream = Stream(ops.cast(values, self.compute_dtype), means.mask)
        return windows(stream, self.kernel_size[index], self.strides[index] // run, self.conv_padding)

    def _scaled(self, values: Tensor, mean: Tensor, scale: Tensor, training: bool | None) -> Tensor:
        values = ops.cast(values, "float32")
        # Unlike `isfinite`, a comparison exports to every runtime. It is false for NaN too.
        values = ops.where(ops.abs(values) < float("inf"), values, mean)
        if training and self.offset_noise and not self._is_learned(values.shape[2]):
            shape = (ops.shape(values)[0], 1, values.shape[2])
            offset = keras.random.normal(shape, 0, self.offset_noise, "float32", self.seed_generator)
            mean = mean + scale * self.fitted.value * offset
        return (values - mean) / scale

    def _drop_streams(self, streams: list[Stream]) -> list[Stream]:
        """Hides whole streams at random, but never all that a sample has."""
        masks = [full_mask(stream) for stream in streams]
        shape = (len(streams), ops.shape(masks[0])[0], 1)
        kept = ops.unstack(
            keras.random.uniform(shape, dtype="float32", seed=self.seed_generator) >= self.stream_dropout
        )
        left = [ops.any(mask & keep, axis=1, keepdims=True) for mask, keep in zip(masks, kept, strict=True)]
        nothing_left = ~reduce(ops.logical_or, left)
        return [
            masked(stream.values, mask & (keep | nothing_left))
            for stream, mask, keep in zip(streams, masks, kept, strict=True)
        ]
