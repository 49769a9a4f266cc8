"""The convolutional encoder of one raw stream."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_mmfusion.layers.base import MapLayer, glorot
from keras_mmfusion.ops.masks import Stream, Tensor
from keras_mmfusion.ops.temporal import changes, clock, convolve, count_of, peak_of_runs, read_out, real_steps, squash
from keras_mmfusion.ops.timing import pad_steps

_VIEWS = 3
_STATISTICS = 5
_BLOCK_KERNEL = 5
# A stream of up to this many features is taken for the axes of a sensor, and not for a picture.
FEW_FEATURES = 16
# The size of the noise that scales and mixes those axes in training.
_MIXING = 0.15
# Variation below this share of a feature's scale is rounding noise, which must not be scaled up.
_STILL = 1e-3


class Summary(NamedTuple):
    """What the heads read of a stream. `present` is [batch, 1]. Only an encoder gives `statistics` and `level`."""

    features: Tensor
    present: Tensor
    statistics: Tensor | None = None
    level: Tensor | None = None


def share_out_stride(stride: int) -> tuple[int, int, int, int]:
    """Four factors of a stride: the first convolution's own, and the pooling after it and after each block."""
    last = 2 if stride % 4 == 0 else 1
    middle = next(factor for factor in (2, 3, 1) if stride % factor == 0)
    rest = stride // (middle * last)
    first = 4 if rest % 4 == 0 and rest > 8 else 2 if rest % 2 == 0 else 1
    return rest // first, first, middle, last


def robust_scale(distances: np.ndarray) -> np.ndarray:
    """Each column's usual distance from its centre, which outliers do not move. 0 for a constant."""
    if not len(distances):
        return np.zeros(distances.shape[1])
    median, high = np.quantile(np.abs(distances), [0.5, 0.95], axis=0)
    # A feature that mostly rests at one value is measured by its departures.
    return np.where(median > 0, np.maximum(1.48 * median, 0.1 * high), np.sqrt(np.mean(distances**2, axis=0)))


class TemporalEncoder(MapLayer):
    """Three views of a stream, through a convolution and two residual ones, each at a coarser scale than the last.

    The views are the level, the distance from the sample's own mean, and the change from the step before. Each is
    divided by its usual size and squashed. Pooling takes the maximum, so that a brief event survives it.

    Args:
        index: The stream's place, which names the weights.
        input_width, width: The stream's features, and those that come out.
        kernel_size: The steps that the first convolution sees. It is widened so as to cover its stride twice.
        stride: The steps of the stream for each that comes out.
    """

    def __init__(self, index: int, input_width: int, width: int, kernel_size: int, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.index = index
        self.input_width = input_width
        self.width = width
        self.kernel_size = kernel_size
        self.stride = stride
        self.own_stride, *self.poolings = share_out_stride(stride)
        size = kernel_size if self.own_stride == 1 else max(kernel_size, 2 * self.own_stride + 1)
        self._add_convolution("first", size, _VIEWS * input_width)
        self._add_convolution("fine", _BLOCK_KERNEL, width)
        self._add_convolution("coarse", _BLOCK_KERNEL, width)
        self.time_kernel = self.add_weight((2, width), glorot(2, width), name=f"time_{index}_kernel")
        self.centre = self.add_statistic(f"centre_{index}", input_width, "zeros")
        self.view_scales = self.add_statistic(f"views_{index}", _VIEWS * input_width, "ones")
        self.built = True

    def _add_convolution(self, name: str, size: int, inputs: int) -> None:
        start = glorot(size * inputs, size * inputs, gain=0.6)
        self.add_map(f"{name}_{self.index}", (size, inputs, self.width), (self.width,), start)

    @property
    def summary_widths(self) -> tuple[int, int]:
        return 6 * self.width, _STATISTICS * self.input_width

    def adapt(self, samples: Sequence[np.ndarray]) -> None:
        """Fits the scaling to some samples' real steps, all finite."""
        if not samples:
            return
        centre = np.median(np.concatenate(samples), axis=0)
        level = robust_scale(np.concatenate(samples) - centre)
        level = np.where(level > np.maximum(1e-7 * np.abs(centre), 1e-30), level, 1)
        within = robust_scale(np.concatenate([x - x.mean(axis=0) for x in samples]))
        change = robust_scale(np.concatenate([np.diff(x, axis=0) for x in samples]))
        shares = [np.where(x > 0, np.maximum(x / level, _STILL), 1) for x in (within, change)]
        self.centre.assign(centre.astype("float32"))
        self.view_scales.assign(np.concatenate([level, *shares]).astype("float32"))

    def levels(self, samples: Iterable[np.ndarray]) -> np.ndarray:
        """What `Summary.level` is for these samples."""
        means = np.reshape([x.mean(axis=0) for x in samples], (-1, self.input_width))
        scaled = (means - self.centre.numpy()) / self.view_scales.numpy()[: self.input_width]
        return ops.convert_to_numpy(squash(ops.convert_to_tensor(scaled, "float32")))

    def encode(self, stream: Stream, extent: Tensor, noisy: Tensor | None) -> tuple[Stream, Summary]:
        """Takes raw values. `extent` [batch, 1, 1] is each sample's steps, and `noisy` is 1 for those to augment."""
        padded = pad_steps(stream, (ops.shape(stream.values)[1] + self.stride - 1) // self.stride * self.stride)
        real, maps = real_steps(padded), self.read_maps()
        first, fine, coarse = (maps[f"{name}_{self.index}"] for name in ("first", "fine", "coarse"))
        # Padding by an amount known only at run time hides the width, which TFLite's convolution needs.
        values = ops.reshape(padded.values, (ops.shape(real)[0], -1, self.input_width))
        views, statistics = self._views(values, real, noisy)
        present = ops.max(real, axis=1)

        real = peak_of_runs(real, self.own_stride)
        x = ops.relu(convolve(ops.cast(views, self.compute_dtype), first, self.own_stride)) * self._cast(real)
        x, real = (peak_of_runs(y, self.poolings[0]) for y in (x, real))
        extent = extent / (self.own_stride * self.poolings[0])
        # Time is a share of the sample, so it means the same in streams of different rates.
        time = clock(real, ops.maximum(extent, 1))
        early = read_out(x, real, time)
        x = x + self._cast(ops.concatenate([time, 2 * time * time - real], axis=-1)) @ self.read(self.time_kernel)

        x = ops.relu(x + convolve(x, fine)) * self._cast(real)
        x, real = (peak_of_runs(y, self.poolings[1]) for y in (x, real))
        x = ops.relu(x + convolve(x, coarse)) * self._cast(real)
        late = read_out(x, real, clock(real, ops.maximum(extent / self.poolings[1], 1)))
        x, real = (peak_of_runs(y, self.poolings[2]) for y in (x, real))
        features = ops.concatenate([early, late], axis=-1)
        summary = Summary(features, present, self._cast(statistics), statistics[:, : self.input_width])
        return Stream(x, None if stream.mask is None else real[:, :, 0] > 0), summary

    def _cast(self, x: Tensor) -> Tensor:
        return x if self.compute_dtype == "float32" else ops.cast(x, self.compute_dtype)

    def _views(self, values: Tensor, real: Tensor, noisy: Tensor | None) -> tuple[Tensor, Tensor]:
        """The views side by side, and statistics of the whole sample, in float32."""
        level_scale, within_scale, change_scale = ops.split(self.view_scales.value, _VIEWS)
        level = ops.clip((values - self.centre.value) / level_scale, -1e9, 1e9) * real
        share = ops.transpose(real / count_of(real), (0, 2, 1))
        mean = share @ level
        within = (level - mean) * real / within_scale
        if noisy is not None and self.input_width <= FEW_FEATURES:
            within = within + within @ (self._mixing(ops.shape(values)[0]) * noisy)
            level = (mean + within * within_scale) * real
        views = squash(ops.concatenate([level, within, changes(level, real) / change_scale], axis=-1))
        sizes = ops.log(share @ ops.abs(views[:, :, self.input_width :]) + 0.05)[:, 0]
        # With the steps last, which is several times as fast for a few features.
        levels = ops.reshape(
            ops.transpose(views[:, :, self.input_width : 2 * self.input_width], (0, 2, 1)), (-1, ops.shape(views)[1])
        )
        extremes = [ops.reshape(extreme(levels, axis=1), (-1, self.input_width)) for extreme in (ops.max, ops.min)]
        return views, ops.concatenate([squash(mean[:, 0]), sizes, *extremes], axis=-1)

    def _mixing(self, batch: Tensor) -> Tensor:
        """Stands for a sensor that is worn at another angle, or has another gain."""
        width = self.input_width
        size = _MIXING * (np.eye(width) * 0.4 + width**-0.5).astype("float32")
        noise = keras.random.normal((batch, width, width), dtype="float32", seed=self.seed_generator)
        return noise * ops.convert_to_tensor(size)
