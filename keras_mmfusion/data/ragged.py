"""One stream of many samples, stored without padding."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np


@dataclass(frozen=True, eq=False)
class Ragged:
    """Sample i is `values[starts[i] : starts[i] + lengths[i]]`. A missing stream has length 0.

    `real` is None unless the stream has holes, which only aligned data keeps.
    """

    values: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    real: np.ndarray | None = None

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: np.ndarray, real: np.ndarray | None = None) -> "Ragged":
        return cls(values, np.cumsum(lengths) - lengths, lengths, real)

    @property
    def width(self) -> int:
        return self.values.shape[1]

    def __len__(self) -> int:
        return len(self.lengths)

    def select(self, rows: np.ndarray) -> "Ragged":
        return replace(self, starts=self.starts[rows], lengths=self.lengths[rows])

    def padded(self, rows: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Some samples as float32 [rows, steps, width], padded on the right, and their int32 mask."""
        values = np.zeros((len(rows), steps, self.width), "float32")
        mask = np.zeros((len(rows), steps), "int32")
        for row, (start, length) in enumerate(zip(self.starts[rows], self.lengths[rows], strict=True)):
            values[row, :length] = self.values[start : start + length]
            mask[row, :length] = 1 if self.real is None else self.real[start : start + length]
        return values, mask

    def real_steps(self) -> Iterator[np.ndarray]:
        """Each sample's real steps."""
        for start, length in zip(self.starts, self.lengths, strict=True):
            steps = self.values[start : start + length]
            yield steps if self.real is None else steps[self.real[start : start + length]]

    def movement(self, mean: np.ndarray, run: int) -> np.ndarray:
        """Each feature's root-mean-square change between the averages of neighbouring runs of steps."""
        count, squares = 0, np.zeros(self.width)
        for steps in self.real_steps():
            steps = np.where(np.isfinite(steps), steps, mean)[: len(steps) // run * run]
            change = np.diff(steps.reshape(-1, run, self.width).mean(axis=1), axis=0)
            count += len(change)
            squares += np.square(change).sum(axis=0)
        return np.sqrt(squares / max(count, 1))

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's mean and standard deviation over its real, finite values; zeros if it has none."""
        count, total, squares = np.zeros((3, self.width))
        for steps in self.real_steps():
            finite = np.isfinite(steps)
            count += finite.sum(axis=0)
            total += steps.sum(axis=0, dtype="float64", where=finite)
        mean = total / np.maximum(count, 1)
        for steps in self.real_steps():
            squares += np.square(steps - mean).sum(axis=0, where=np.isfinite(steps))
        return mean, np.sqrt(squares / np.maximum(count, 1))
