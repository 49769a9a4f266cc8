"""Inside a dataset, a frame [height, width, channels] is one flat step. Bytes stay bytes."""

import math

import numpy as np

from keras_mmfusion.spec import Frame

IMAGES = " A sample of images is [steps, height, width, channels], even with one step or one channel."
# A frame with no more rows than this, but with more channels, has its channels first.
_MOST_CHANNELS = 4


def flat_frames(what: str, frames: np.ndarray, ndim: int = 2) -> tuple[np.ndarray, Frame | None]:
    """The array with `ndim` axes, and the shape of its frames. One that does not hold images stays as it is."""
    if frames.ndim != ndim + 2:
        return frames, None
    height, width, channels = frame = frames.shape[-3:]
    if 0 in frame or (height <= _MOST_CHANNELS < channels and width > _MOST_CHANNELS):
        raise ValueError(
            f"{what} must have frames of shape [height, width, channels], but they are {list(frame)}. "
            "If the channels are first, move them last; `from_arrays` does so with channels_first=True."
        )
    return frames.reshape(*frames.shape[:-3], math.prod(frame)), (height, width, channels)
