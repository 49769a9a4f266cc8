"""Finds where a sound could be speech, from its levels alone."""

import numpy as np

from keras_mmfusion.features.log_mel import LogMel
from keras_mmfusion.features.media import SAMPLE_RATE

FRAME_RATE = 50
FRAME = SAMPLE_RATE // FRAME_RATE
_BANDS = LogMel(bands=8, rate=FRAME_RATE)
# In decibels. The level of speech moves by far more from syllable to syllable, and that of a steady sound by less.
_LEAST_MOVEMENT = 6
# The softest sounds of a word lie about this far below the loudest.
_SPEECH_RANGE = 30
_SYLLABLE_FRAMES = 5


def levels(samples: np.ndarray) -> np.ndarray:
    """Decibels [frames, bands], with the recording's gain taken out."""
    scaled = (samples - samples.mean()) / max(np.ptp(samples), 1e-9)
    return _BANDS.from_samples(scaled) * (10 / np.log(10))


def is_steady(samples: np.ndarray) -> bool:
    """Whether it is silence, hiss or hum: no band rises above its usual low level for as long as a syllable."""
    found = levels(samples)[1:-1]  # the ends are half padding
    if len(found) < _SYLLABLE_FRAMES:
        return True
    held = np.lib.stride_tricks.sliding_window_view(found, _SYLLABLE_FRAMES, axis=0).min(axis=2)
    return bool((held.max(axis=0) - np.quantile(found, 0.1, axis=0)).max() < _LEAST_MOVEMENT)


def loud_frames(samples: np.ndarray) -> np.ndarray:
    """The numbers of the frames that stand out from the pauses."""
    level = levels(samples).max(axis=1)
    low, high = np.quantile(level, [0.02, 0.995])
    return np.flatnonzero(level >= max(low + 0.25 * (high - low), high - _SPEECH_RANGE))


def pieces(samples: np.ndarray, seconds: int) -> list[slice]:
    """Parts of at most that length, each cut at the quietest moment of its last third."""
    most, cuts = seconds * FRAME_RATE, [0]
    if len(samples) > most * FRAME:
        level = np.convolve(levels(samples).mean(axis=1), np.ones(2 * _SYLLABLE_FRAMES), "same")
        while len(level) - cuts[-1] > most:
            earliest = cuts[-1] + 2 * most // 3
            cuts.append(earliest + int(level[earliest : cuts[-1] + most].argmin()))
    ends = [*(cut * FRAME for cut in cuts[1:]), len(samples)]
    return [slice(cut * FRAME, end) for cut, end in zip(cuts, ends, strict=True)]
