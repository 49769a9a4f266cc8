"""Streams that are spoilt as they are read, so that the data is neither changed nor copied."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from keras_mmfusion.data.ragged import Ragged

Samples = Iterator[tuple[np.ndarray, np.ndarray | None]]


@dataclass(frozen=True, eq=False, kw_only=True)
class Noisy(Ragged):
    """With Gaussian noise of each feature's `deviation`. A sample's draw depends only on `seed` and its row."""

    deviation: np.ndarray
    seed: tuple[int, ...]

    def samples(self, rows: np.ndarray | slice = slice(None)) -> Samples:
        for row, (steps, real) in zip(np.arange(len(self))[rows].tolist(), super().samples(rows), strict=True):
            noise = np.random.default_rng([*self.seed, row]).standard_normal(steps.shape, "float32")
            yield steps + self.deviation.astype("float32") * noise, real


@dataclass(frozen=True, eq=False, kw_only=True)
class Interrupted(Ragged):
    """Each sample loses `share` of its steps in one stretch. They are masked or, with `as_zeros`, set to 0."""

    share: float
    seed: tuple[int, ...]
    as_zeros: bool = False

    def _kept(self, row: int) -> np.ndarray:
        length, (place, rounding) = self.lengths[row], np.random.default_rng([*self.seed, row]).random(2)
        # Rounded at random, so that short samples too lose that share on average.
        lost = int(self.share * length + rounding)
        first = int(place * (length - lost + 1))
        return (np.arange(length) < first) | (np.arange(length) >= first + lost)

    def samples(self, rows: np.ndarray | slice = slice(None)) -> Samples:
        for row, (steps, real) in zip(np.arange(len(self))[rows].tolist(), super().samples(rows), strict=True):
            kept = self._kept(row)
            if self.as_zeros:
                yield np.where(kept[:, None], steps, 0), real
            else:
                yield steps, kept if real is None else kept & real

    def mask(self, steps: int) -> np.ndarray:
        mask = super().mask(steps)
        for row in () if self.as_zeros else range(len(self)):
            mask[row, : self.lengths[row]] &= self._kept(row)
        return mask
