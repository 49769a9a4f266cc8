"""One stream of many samples, stored without padding."""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from keras_mmfusion.spec import Frame

_RELEASE_AFTER_BYTES = 2**24
_MOST_SAMPLED_VALUES = 2**21


@dataclass(frozen=True, eq=False)
class Ragged:
    """Sample i is `values[starts[i] : starts[i] + lengths[i]]`. A missing stream has length 0.

    `real` is None unless the stream has holes, as aligned data and files with no clock may. `columns`, if set,
    picks and orders the features, so that `values` can stay on disk. With a `frame`, each step is a flat image,
    and `values` may be uint8. Samples are read as float32 all the same.
    """

    values: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray
    real: np.ndarray | None = None
    columns: np.ndarray | None = None
    frame: Frame | None = None

    @classmethod
    def from_lengths(
        cls, values: np.ndarray, lengths: np.ndarray, real: np.ndarray | None = None, frame: Frame | None = None
    ) -> "Ragged":
        return cls(values, np.cumsum(lengths) - lengths, lengths, real, frame=frame)

    @property
    def width(self) -> int:
        return self.values.shape[1] if self.columns is None else len(self.columns)

    def __len__(self) -> int:
        return len(self.lengths)

    def select(self, rows: np.ndarray) -> "Ragged":
        return replace(self, starts=self.starts[rows], lengths=self.lengths[rows])

    def select_columns(self, columns: np.ndarray) -> "Ragged":
        return replace(self, columns=columns if self.columns is None else self.columns[columns])

    def samples(self, rows: np.ndarray | slice = slice(None)) -> Iterator[tuple[np.ndarray, np.ndarray | None]]:
        """Each sample's steps, and which of them are real if the stream has holes."""
        values, read = np.asarray(self.values), 0
        for start, length in zip(self.starts[rows].tolist(), self.lengths[rows].tolist(), strict=True):
            steps = values[start : start + length]
            steps = steps.astype("float32") if steps.dtype == np.uint8 else steps
            real = None if self.real is None else self.real[start : start + length]
            yield steps if self.columns is None else steps.take(self.columns, axis=1), real
            # The system maps a sample's neighbours too, so even a short one counts for some pages.
            read += steps.nbytes + 2**16
            if read > _RELEASE_AFTER_BYTES:
                read = 0
                self.release()
        self.release()

    def _mapping(self) -> mmap.mmap | None:
        """The read-only file behind `values`, on a system that takes advice about it."""
        base = self.values.base
        return (
            base
            if isinstance(base, mmap.mmap) and not self.values.flags.writeable and hasattr(base, "madvise")
            else None
        )

    def release(self) -> None:
        """Takes a mapped file's pages out of this process. The system may still cache them."""
        if mapping := self._mapping():
            mapping.madvise(mmap.MADV_DONTNEED)

    def _request(self, rows: np.ndarray) -> None:
        """Asks for these samples all at once. Unasked, the system reads megabytes around each in turn."""
        if mapping := self._mapping():
            step, header = self.values.strides[0], len(mapping) - self.values.nbytes
            for start, length in zip(self.starts[rows].tolist(), self.lengths[rows].tolist(), strict=True):
                if length:
                    first = header + start * step
                    mapping.madvise(
                        mmap.MADV_WILLNEED, first - first % mmap.PAGESIZE, first % mmap.PAGESIZE + length * step
                    )

    def padded(self, rows: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
        """Some samples as float32 [rows, steps, width], padded on the right, and their int32 mask."""
        values = np.zeros((len(rows), steps, self.width), "float32")
        mask = np.zeros((len(rows), steps), "int32")
        self._request(rows)
        for row, (sample, real) in enumerate(self.samples(rows)):
            values[row, : len(sample)] = sample
            mask[row, : len(sample)] = 1 if real is None else real
        return values, mask

    def mask(self, steps: int) -> np.ndarray:
        """Which steps [samples, steps] are real."""
        mask = np.arange(steps) < self.lengths[:, None]
        if self.real is not None:
            mask[mask] = self.real[(self.starts[:, None] + np.arange(steps))[mask]]
        return mask

    def present(self) -> np.ndarray:
        """Which samples have a real step. It reads no values."""
        if self.real is None:
            return self.lengths > 0
        spans = zip(self.starts.tolist(), self.lengths.tolist(), strict=True)
        return np.array([self.real[start : start + length].any() for start, length in spans], bool)

    def real_steps(self) -> Iterator[np.ndarray]:
        """Each sample's real steps."""
        for steps, real in self.samples():
            yield steps if real is None else steps[real]

    def sampled(self, most: int = 512) -> "Ragged":
        """A fixed random choice of the samples that have the stream, few enough to hold in memory."""
        rows = np.random.default_rng(0).permutation(np.flatnonzero(self.lengths))[:most]
        enough = np.searchsorted(np.cumsum(self.lengths[rows]) * self.width, _MOST_SAMPLED_VALUES) + 1
        return self.select(np.sort(rows[:enough]))

    def finite_samples(self, fill: np.ndarray) -> Iterator[np.ndarray]:
        """The real steps of each sample that has any, in float64, with `fill` for non-finite values."""
        for steps in filter(len, self.real_steps()):
            yield np.where(np.isfinite(steps), steps, fill).astype("float64")

    def movement(self, mean: np.ndarray, run: int) -> np.ndarray:
        """Each feature's root-mean-square change between the averages of neighbouring runs of steps."""
        count, squares = 0, np.zeros(self.width)
        for steps in self.real_steps():
            finite = np.isfinite(steps)
            steps = steps.astype("float64") if finite.all() else np.where(finite, steps, mean)
            if run > 1:
                steps = np.einsum("srf->sf", steps[: len(steps) // run * run].reshape(-1, run, self.width)) / run
            change = steps[1:] - steps[:-1]
            count += len(change)
            squares += np.einsum("sf,sf->f", change, change)
        return np.sqrt(squares / max(count, 1))

    def moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's mean and standard deviation over its real, finite values; zeros if it has none."""
        count, origin, total, squares = np.zeros((4, self.width))
        for steps in filter(len, self.real_steps()):
            finite = np.isfinite(steps)
            # Sums are taken around each feature's first value, so that a large offset costs no precision.
            if not count.all():
                first = steps[finite.argmax(axis=0), np.arange(self.width)]
                origin = np.where((count == 0) & finite.any(axis=0), first, origin)
            shifted = steps - origin
            if finite.all():
                count += len(steps)
            else:
                count += finite.sum(axis=0)
                shifted[~finite] = 0
            total += np.einsum("sf->f", shifted)
            squares += np.einsum("sf,sf->f", shifted, shifted)
        offset = total / np.maximum(count, 1)
        return origin + offset, np.sqrt(np.maximum(squares / np.maximum(count, 1) - offset**2, 0))


def count_non_finite(values: np.ndarray) -> int:
    return values.size - int(np.count_nonzero(np.isfinite(values)))
