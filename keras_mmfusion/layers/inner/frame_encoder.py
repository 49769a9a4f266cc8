"""The convolutional encoder of one stream's images."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_mmfusion.layers.base import MapLayer, dense, glorot
from keras_mmfusion.ops.masks import Tensor, step_numbers
from keras_mmfusion.ops.temporal import squash
from keras_mmfusion.spec import Frame

_FIRST_CHANNELS = 16
_MOST_CHANNELS = 32
# Frames are halved until no side is longer than this.
_LAST_SIDE = 4
# The first convolution leaves at most about this many pixels on a side, which bounds the cost of a large frame.
_FIRST_SIDE = 32
# Augmentation moves a picture by up to its side over this.
_SHIFTS = 8
# Keeps the size of a signal through a ReLU.
_GAIN = 2**0.5


class FrameEncoder(MapLayer):
    """Strided convolutions, then a linear map of all that is left, so that where a thing is still counts.

    Args:
        index: The stream's place, which names the weights.
        frame: The height, width and channels of a frame.
        width: The features that come out for each frame.
    """

    def __init__(self, index: int, frame: Frame, width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.index = index
        self.frame = frame
        self.width = width
        *sides, inputs = frame
        strides: list[int] = []
        self.activations = 3 * math.prod(frame)
        while not strides or max(sides) > _LAST_SIDE:
            stride = max(2, -(-max(sides) // _FIRST_SIDE))
            size, outputs = max(3, stride), _MOST_CHANNELS if strides else _FIRST_CHANNELS
            start = glorot(size * size * inputs, size * size * inputs, _GAIN)
            self.add_map(f"frame_{index}_{len(strides)}", (size, size, inputs, outputs), (outputs,), start)
            sides, inputs = [-(-side // stride) for side in sides], outputs
            strides.append(stride)
            self.activations += 3 * math.prod(sides) * outputs
        self.strides = tuple(strides)
        self.add_dense(f"frame_{index}", math.prod(sides) * inputs, width)
        self.built = True

    def shared_by_channel(self, deviation: np.ndarray) -> np.ndarray:
        """One deviation for all of a channel's pixels: a pixel that hardly varies must not be blown up."""
        by_channel = np.sqrt(np.mean(deviation.reshape(-1, self.frame[2]) ** 2, axis=0))
        return np.broadcast_to(by_channel, self.frame).ravel()

    def encode(self, values: Tensor) -> Tensor:
        """From standardised, flat frames [batch, steps, pixels] to float32 [batch, steps, width]."""
        maps = self.read_maps()
        x = ops.reshape(ops.cast(squash(values), self.compute_dtype), (-1, *self.frame))
        for depth, stride in enumerate(self.strides):
            kernel, bias = maps[f"frame_{self.index}_{depth}"]
            x = ops.relu(ops.conv(x, kernel, stride, "same", "channels_last") + bias)
        x = ops.cast(dense(ops.reshape(x, (-1, math.prod(x.shape[1:]))), maps[f"frame_{self.index}"]), "float32")
        # Bounded, since what follows is scaled once, before training.
        x = x * ops.rsqrt(1 + ops.mean(x * x, axis=-1, keepdims=True))
        return ops.reshape(x, (*ops.shape(values)[:2], self.width))

    def shifted(self, values: Tensor) -> Tensor:
        """Flat frames, with each sample's moved alike by a few pixels at random. The edges are repeated."""
        height, width, channels = self.frame
        places = []
        for side in (height, width):
            most = side // _SHIFTS
            move = keras.random.randint((ops.shape(values)[0], 1), -most, most + 1, seed=self.seed_generator)
            places.append(ops.clip(step_numbers(side) + move, 0, side - 1))
        pixels = ops.reshape(places[0], (-1, height, 1, 1)) * width + ops.reshape(places[1], (-1, 1, width, 1))
        index = ops.reshape(pixels * channels + step_numbers(channels), (-1, 1, math.prod(self.frame)))
        return ops.take_along_axis(values, ops.broadcast_to(index, ops.shape(values)), axis=2)

    def encode_samples(self, samples: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The same for arrays [steps, pixels] of any lengths."""
        if not samples:
            return []
        features = self.encode(ops.convert_to_tensor(np.concatenate(samples)[None], "float32"))
        return np.split(ops.convert_to_numpy(features)[0], np.cumsum([len(steps) for steps in samples])[:-1])
