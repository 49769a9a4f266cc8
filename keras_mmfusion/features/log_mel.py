"""Sound as a log-mel spectrogram."""

import math
from dataclasses import dataclass

import numpy as np

from keras_mmfusion import checks
from keras_mmfusion.features.extractor import Extractor
from keras_mmfusion.features.media import SAMPLE_RATE, Clip, read_sound
from keras_mmfusion.features.timing import average_to, check_rate

WINDOW, FFT, OWN_RATE = 400, 512, 100
HOP = SAMPLE_RATE // OWN_RATE
TAPER = np.hanning(WINDOW + 1)[:-1]
# Resamplers differ above 7 kHz.
_LOWEST, _HIGHEST = 20, 7000
# Above the rounding noise of 16-bit sound, so that the sample format does not show.
FLOOR = 1e-6
_MAX_BANDS = 128
_WINDOWS_AT_ONCE = 4096


@dataclass(frozen=True)
class LogMel(Extractor):
    """The natural log of the power in mel bands from 20 Hz to 7 kHz, in 25 ms Hann windows 10 ms apart.

    Args:
        bands: The number of bands, which is the stream's width.
        rate: Steps a second. Below 100, runs of windows are averaged.
    """

    kind = "log_mel"
    reads = "sound"

    bands: int = 40
    rate: float = OWN_RATE

    def __post_init__(self) -> None:
        if checks.positive("bands", self.bands) > _MAX_BANDS:
            raise ValueError(f"`bands` must be at most {_MAX_BANDS}, but is {self.bands}.")
        check_rate(self.rate, OWN_RATE)

    def from_clip(self, clip: Clip) -> np.ndarray | None:
        return None if (samples := read_sound(clip)) is None else self.from_samples(samples)

    def from_samples(self, samples: np.ndarray) -> np.ndarray:
        """The features [steps, bands] of one channel at 16 kHz, with values from -1 to 1."""
        padded = np.pad(samples, (WINDOW // 2, WINDOW // 2 - 1))
        windows = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[::HOP]
        filters = self.filters()
        blocks = np.split(windows, range(_WINDOWS_AT_ONCE, len(windows), _WINDOWS_AT_ONCE))
        power = np.concatenate([np.abs(np.fft.rfft(block * TAPER, FFT)) ** 2 @ filters for block in blocks])
        return average_to(np.log(power + FLOOR), OWN_RATE, self.rate)

    def samples_for(self, steps: int) -> int:
        """The most samples that give this many steps."""
        return math.ceil(steps * OWN_RATE / self.rate - 1e-6) * HOP

    def filters(self) -> np.ndarray:
        """Triangles [frequencies, bands], evenly spaced on the mel scale: in log(700 + f)."""
        edges = np.geomspace(700 + _LOWEST, 700 + _HIGHEST, self.bands + 2) - 700
        frequencies = np.fft.rfftfreq(FFT, 1 / SAMPLE_RATE)
        return np.stack([np.interp(frequencies, edges[i : i + 3], [0, 1, 0]) for i in range(self.bands)], axis=1)
