"""Inside a dataset, a frame [height, width, channels] is one flat step. Bytes stay bytes."""

import math

import numpy as np

from keras_mmfusion.spec import Frame

# A frame with no more rows than this, but with more channels, has its channels first.
_MOST_CHANNELS = 4


def flat_frames(what: str, frames: np.ndarray) -> tuple[np.ndarray, Frame]:
    """From [..., height, width, channels] to [..., height * width * channels], and the shape of a frame."""
    height, width, channels = frame = frames.shape[-3:]
    if 0 in frame or (height <= _MOST_CHANNELS < channels and width > _MOST_CHANNELS):
        raise ValueError(
            f"{what} must have frames of shape [height, width, channels], but they are {list(frame)}. "
            "If the channels are first, move them last; `from_arrays` does so with channels_first=True."
        )
    return frames.reshape(*frames.shape[:-3], math.prod(frame)), (height, width, channels)


def size_text(frame: Frame | None, width: int | None = None) -> str:
    """Such as "32x32x3"; for a stream that has no frames, its width."""
    return "x".join(map(str, frame or [width]))
