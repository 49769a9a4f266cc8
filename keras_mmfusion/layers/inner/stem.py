"""The entry of every model: scaling, masks, augmentation, and each stream's encoder or plain windows."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_mmfusion.layers.base import MapLayer
from keras_mmfusion.layers.inner.frame_encoder import FrameEncoder
from keras_mmfusion.layers.inner.temporal_encoder import FEW_FEATURES, Summary, TemporalEncoder
from keras_mmfusion.ops.finite import finite_or, standardized
from keras_mmfusion.ops.masks import Stream, Tensor, full_mask, gather_steps, masked, ranks, real_first, reorder, union
from keras_mmfusion.ops.temporal import count_of, extent_of, real_steps, zoom
from keras_mmfusion.ops.timing import pool, spread_in_runs, windows, with_movement
from keras_mmfusion.spec import Spec, mask_key

# A stream that is wider than this is taken for an encoder's features, in which changes and offsets are mostly noise.
LEARNED_WIDTH = 256
# Movement below this, in standard deviations, is rounding noise that must not be scaled up.
_STILL = 1e-3
# With `balance`, a stream that is wider than this is scaled down in proportion.
_NARROW = 64
# The most of a sample that augmentation cuts off.
_CROP = 0.3
_LEVEL_SAMPLES = 1024
# The share of the samples that are augmented, until `mmf.train` adapts it.
USUAL_AUGMENTED = 0.5


def safe_scale(mean: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """The deviation, or 1 for a feature that is constant as far as float32 can tell."""
    return np.where(deviation > np.maximum(1e-7 * np.abs(mean), 1e-30), deviation, 1)


def raw_streams(spec: Spec) -> list[str]:
    """Those that are images, or too narrow to be a pretrained encoder's features."""
    return [name for name, width in spec.streams.items() if width <= LEARNED_WIDTH or name in spec.frames]


class Prepared(NamedTuple):
    """The streams for `fuse`; by place, the summaries for their own heads; and [streams, batch, 1], 0 where hidden."""

    streams: list[Stream]
    summaries: dict[int, Summary]
    kept: Tensor | None


class Stem(MapLayer):
    """Gives streams with their real steps in front: encoded, or else scaled and cut into windows.

    Args:
        convolved: The streams that get a `TemporalEncoder`.
        summarized: The streams that have a head of their own.
        The others are `FusionModel`'s.
    """

    def __init__(
        self,
        spec: Spec,
        convolved: Sequence[str],
        summarized: Sequence[str],
        stem_width: int,
        frame_width: int,
        kernel_size: Sequence[int],
        strides: Sequence[int],
        conv_padding: str,
        movement: bool,
        spread: bool,
        balance: bool,
        augment: bool,
        stream_dropout: float,
        offset_noise: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.spec = spec
        self.convolved = convolved
        self.summarized = summarized
        self.stem_width = stem_width
        self.frame_width = frame_width
        self.kernel_size = kernel_size
        self.strides = strides
        self.conv_padding = conv_padding
        self.movement = movement
        self.spread = spread
        self.balance = balance
        # Aligned streams would fall out of step if only some were cropped.
        self.augment = augment and bool(convolved) and not (spec.aligned and len(convolved) < len(spec.streams))
        self.stream_dropout = stream_dropout
        self.offset_noise = offset_noise
        widths = list(enumerate(spec.streams.values()))
        self.means = [self.add_statistic(f"mean_{index}", width, "zeros") for index, width in widths]
        self.scales = [self.add_statistic(f"scale_{index}", width, "ones") for index, width in widths]
        self.framewise = {
            f"stream_{i}": FrameEncoder(i, spec.frames[name], frame_width, dtype=self.dtype_policy)
            for i, name in enumerate(spec.streams)
            if name in spec.frames and frame_width
        }
        self.step_widths = tuple(frame_width if self.frame_encoder(index) else width for index, width in widths)
        if movement:
            self.movement_scales = [
                self.add_statistic(f"movement_{index}", width, "ones") for index, width in enumerate(self.step_widths)
            ]
        # Until the scaling is fitted, the inputs' units are unknown, and noise could drown them.
        self.fitted = self.add_statistic("fitted", 1, "zeros")
        if summarized or convolved:
            self.longest = self.add_statistic("longest", 1, "zeros")
        if self.augment:
            self.augmented = self.add_statistic("augmented", 1, keras.initializers.Constant(USUAL_AUGMENTED))
        self.temporal = {
            f"stream_{i}": TemporalEncoder(i, width, stem_width, kernel_size[i], strides[i], dtype=self.dtype_policy)
            for i, (name, width) in enumerate(zip(spec.streams, self.step_widths, strict=True))
            if name in convolved
        }
        self.built = True

    def encoder(self, index: int) -> TemporalEncoder | None:
        return self.temporal.get(f"stream_{index}")

    def frame_encoder(self, index: int) -> FrameEncoder | None:
        return self.framewise.get(f"stream_{index}")

    @property
    def widths(self) -> list[int]:
        """The widths of the streams that come out."""
        return [
            self.stem_width if self.encoder(i) else width * size * (1 + self._has_movement(i) + self._has_spread(i))
            for i, (width, size) in enumerate(zip(self.step_widths, self.kernel_size, strict=True))
        ]

    @property
    def summary_widths(self) -> dict[int, tuple[int, int]]:
        return {
            index: encoder.summary_widths if (encoder := self.encoder(index)) else (width, 0)
            for index, (name, width) in enumerate(zip(self.spec.streams, self.widths, strict=True))
            if name in self.summarized
        }

    @property
    def level_widths(self) -> dict[int, int]:
        """By place, the widths of the streams whose levels are compared: the narrow ones, if there are several."""
        sensors = [x for x in self.temporal.values() if not self.frame_encoder(x.index)]
        narrow = {x.index: x.input_width for x in sensors if x.input_width <= FEW_FEATURES}
        return narrow if self.summarized and len(narrow) > 1 else {}

    def levels(self, streams: Mapping[str, Any]) -> list[np.ndarray]:
        """Those streams' levels, in some of a split's samples that have them all."""
        names = list(self.spec.streams)
        chosen = {index: streams[names[index]] for index in self.level_widths}
        whole = np.all([stream.present() for stream in chosen.values()], axis=0)
        rows = np.sort(np.random.default_rng(0).permutation(np.flatnonzero(whole))[:_LEVEL_SAMPLES])
        return [
            self.temporal[f"stream_{index}"].levels(stream.select(rows).finite_samples(self.means[index].numpy()))
            for index, stream in chosen.items()
        ]

    def activations(self, lengths: Sequence[int]) -> int:
        """About how many numbers the encoders keep for one sample in training, given its raw lengths."""
        return sum(lengths[x.index] * x.activations for x in self.framewise.values()) + sum(
            lengths[x.index] * (20 * x.input_width + 16 * x.width // (x.own_stride * x.poolings[0]))
            for x in self.temporal.values()
        )

    def adapt(self, streams: Mapping[str, Any]) -> None:
        """Fits the scaling to a split's ragged streams."""
        self.fitted.assign(np.ones(1))
        for index, name in enumerate(self.spec.streams):
            mean, deviation = streams[name].moments()
            images = self.frame_encoder(index)
            scale = safe_scale(mean, images.shared_by_channel(deviation) if images else deviation)
            self.means[index].assign(mean.astype("float32"))
            self.scales[index].assign(scale.astype("float32"))
            if encoder := self.encoder(index):
                samples = list(streams[name].sampled().finite_samples(mean))
                encoder.adapt(images.encode_samples([(x - mean) / scale for x in samples]) if images else samples)
            elif self._has_movement(index) and not images:
                usual = streams[name].movement(mean, self._pooling(index)) / scale
                self.movement_scales[index].assign(np.where(usual > _STILL, usual, 1).astype("float32"))
        if self.summarized or self.convolved:
            self.longest.assign(np.full(1, max(stream.lengths.max(initial=0) for stream in streams.values())))

    def prepare(self, inputs: Mapping[str, Tensor], training: bool | None) -> Prepared:
        streams = [
            masked(self._finite(index, inputs[name], training), inputs.get(mask_key(name)))
            for index, name in enumerate(self.spec.streams)
        ]
        if not self.spec.aligned:
            streams = [s if s.mask is None else reorder(s, real_first(s.mask)) for s in streams]
        elif (anywhere := self.real_steps(inputs)) is not None:
            order = real_first(anywhere)
            streams = [reorder(stream, order) for stream in streams]
        streams, summaries = self._encode(streams, training)
        if not (training and self.stream_dropout):
            return Prepared(streams, summaries, None)
        kept = self._kept_streams(streams)
        streams = [masked(x.values, full_mask(x) & keep) for x, keep in zip(streams, ops.unstack(kept), strict=True)]
        return Prepared(streams, summaries, ops.cast(kept, "float32"))

    def real_steps(self, inputs: Mapping[str, Tensor]) -> Tensor | None:
        """Where any of some aligned streams is real, at the inputs' own positions. None if that is everywhere."""
        masks = [inputs.get(mask_key(name)) for name in self.spec.streams]
        return union([None if mask is None else ops.cast(mask, "bool") for mask in masks])

    def put_back(self, values: Tensor, inputs: Mapping[str, Tensor]) -> Tensor:
        """Returns a result for each of `prepare`'s steps to the inputs' positions, with zeros in the padding."""
        if (real := self.real_steps(inputs)) is None:
            return values
        return masked(gather_steps(values, ops.maximum(ranks(real) - 1, 0)), real).values

    def _encode(self, streams: list[Stream], training: bool | None) -> tuple[list[Stream], dict[int, Summary]]:
        noisy = None
        if training and self.augment:
            shape = (3, ops.shape(streams[0].values)[0], 1)
            chosen, cut, place = ops.unstack(keras.random.uniform(shape, dtype="float32", seed=self.seed_generator))
            chosen = ops.cast(chosen < self.augmented.value, "float32")
            cut, noisy = _CROP * cut * chosen, ops.expand_dims(chosen, -1)
        shared = union([full_mask(stream) for stream in streams]) if self.spec.aligned and self.convolved else None
        encoded, summaries = [], {}
        for index, (name, stream) in enumerate(zip(self.spec.streams, streams, strict=True)):
            if encoder := self.encoder(index):
                extent = extent_of(full_mask(stream) if shared is None else shared)
                if noisy is not None:  # every stream loses the same shares of its time
                    stream = zoom(stream, place * cut, 1 - cut, extent)
                stream, summaries[index] = encoder.encode(stream, extent, noisy)
            else:
                stream = self._windows(index, stream)
                if name in self.summarized:
                    real = real_steps(stream)
                    mean = ops.sum(ops.cast(stream.values, "float32"), axis=1) / count_of(real)[:, 0]
                    summaries[index] = Summary(ops.cast(mean, self.compute_dtype), ops.max(real, axis=1))
            encoded.append(stream)
        return encoded, summaries

    def _pooling(self, index: int) -> int:
        """A window shorter than the stride would skip steps, so the stride is then taken by averaging."""
        # Aligned streams always are: a stride could otherwise land on nothing but a sparse stream's holes.
        return self.strides[index] if self.spec.aligned or self.kernel_size[index] < self.strides[index] else 1

    def _is_learned(self, index: int) -> bool:
        return self.balance and self.step_widths[index] > LEARNED_WIDTH

    def _has_movement(self, index: int) -> bool:
        return self.movement and not self._is_learned(index)

    def _has_spread(self, index: int) -> bool:
        return self.spread and self._pooling(index) > 1 and not self._is_learned(index)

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

    def _finite(self, index: int, values: Tensor, training: bool | None) -> Tensor:
        """Standardised, unless the stream's encoder scales it. A frame becomes its features."""
        values, mean, scale = ops.cast(values, "float32"), self.means[index].value, self.scales[index].value
        images = self.frame_encoder(index)
        is_raw = self.encoder(index) and not images
        values = finite_or(values, mean) if is_raw else standardized(values, mean, scale)
        if training and self.offset_noise and not self._is_learned(index):
            shape = (ops.shape(values)[0], 1, values.shape[2])
            offset = keras.random.normal(shape, 0, self.offset_noise, "float32", self.seed_generator)
            values = values - self.fitted.value * (offset * scale if is_raw else offset)
        if images:
            return images.encode(images.shifted(values) if training and self.augment else values)
        return values

    def _kept_streams(self, streams: list[Stream]) -> Tensor:
        """Boolean [streams, batch, 1]. Streams are hidden at random, but never all that a sample has."""
        present = ops.stack([ops.any(full_mask(stream), axis=1, keepdims=True) for stream in streams])
        draws = keras.random.uniform(ops.shape(present), dtype="float32", seed=self.seed_generator)
        kept = draws >= self.stream_dropout
        return kept | ~reduce(ops.logical_or, ops.unstack(present & kept))
