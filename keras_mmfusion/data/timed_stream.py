"""One timed stream: the order of its steps, its rate, and its steps between two moments."""

import numpy as np

from keras_mmfusion.data.ragged import count_non_finite
from keras_mmfusion.data.source import Findings, RawStream

# Times closer than this are one moment, whatever their rounding.
EPSILON = 1e-6
ENOUGH_GAPS = 5000


def usual_gap(moments: np.ndarray) -> float:
    gaps = np.diff(moments[:ENOUGH_GAPS])
    return float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 10 * EPSILON


def steady_rate(moments: np.ndarray) -> float | None:
    """Steps per second, if nine gaps in ten are near the usual one."""
    gaps, usual = np.diff(moments[:ENOUGH_GAPS]), usual_gap(moments)
    near = np.abs(gaps - usual) < 0.7 * usual
    return float(1 / gaps[near].mean()) if len(gaps) > 6 and near.mean() > 0.9 else None


def in_order(moments: np.ndarray) -> list[np.ndarray | slice]:
    """The rows in order of time, as several parts if the clock starts again and would interleave them."""
    if (moments[1:] >= moments[:-1]).all():
        return [slice(None)]
    gaps = np.diff(moments)
    if (gaps <= 0).all():
        return [slice(None, None, -1)]
    order, repeats = np.argsort(moments, kind="stable"), len(np.unique(moments)) < len(moments)
    back = np.flatnonzero(gaps < -(3 if len(gaps) > 20 else 0) * usual_gap(moments)) + 1
    shuffled = np.mean(gaps < 0) > (0.4 if repeats else 0.25) and not (repeats and len(gaps) <= 20)
    # Rows that were merely sorted in another way come back in long stretches. Two passes over a time alternate.
    part = np.searchsorted(back, order, side="right")
    alternations = np.sum((part[2:] != part[1:-1]) & (part[1:-1] != part[:-2]))
    stretches = 1 + np.sum(part[1:] != part[:-1])
    if shuffled or not len(back) or (alternations < 2 and not (repeats and stretches > len(back) + 1)):
        return [order]
    return [rows[np.argsort(moments[rows], kind="stable")] for rows in np.split(np.arange(len(moments)), back)]


def spread_ties(moments: np.ndarray) -> np.ndarray:
    """Gives rows that share a coarse stamp moments of their own, evenly spaced, in the rows' order."""
    new = moments[1:] > moments[:-1]
    if new.all() or not new.any():
        return moments
    firsts = np.flatnonzero(np.append(True, new))
    stamps, counts = moments[firsts], np.diff(firsts, append=len(moments))
    slots = np.maximum(counts, np.median(counts))
    tick = np.minimum(np.diff(stamps, append=np.inf), usual_gap(stamps))
    stamps[0] += tick[0] * (1 - counts[0] / slots[0])  # the recording began during its first tick
    within = np.arange(len(moments)) - np.repeat(firsts, counts)
    return np.repeat(stamps, counts) + within * np.repeat(tick / slots, counts)


class TimedStream:
    """A stream in order of time. A step that has only a moment lasts for the stream's usual gap."""

    def __init__(self, name: str, stream: RawStream, recording: object, gap: float | None = None) -> None:
        place = f"Stream {name!r} of recording '{recording}'" + (f" in '{stream.file}'" if stream.file else "")
        if stream.times is None:
            raise ValueError(
                f"{place} has no time column, so it cannot be cut or aligned. Name one with `roles`, or give `rate`."
            )
        times, count = np.asarray(stream.times, "float64"), len(stream.values)
        if times.shape not in ((count,), (count, 2)) or not np.isfinite(times).all():
            raise ValueError(f"{place} needs a finite time, or start and end, for each of its {count} steps.")
        moments = times if times.ndim == 1 else times.mean(axis=1)
        order = np.argsort(moments, kind="stable") if (moments[1:] < moments[:-1]).any() else slice(None)
        self.name, self.stream, self.moments, times = name, stream.rows(order), moments[order], times[order]
        self.gap = gap or usual_gap(self.moments)
        if times.ndim == 1:
            self.starts = self._onset = times
            self.ends = self._reach = times + self.gap
        else:
            self.starts, self.ends = times[:, 0], np.maximum(times[:, 1], times[:, 0] + 10 * EPSILON)
            # Intervals may overlap, so these, unlike the starts and ends themselves, are sorted.
            self._reach = np.maximum.accumulate(self.ends)
            self._onset = np.minimum.accumulate(self.starts[::-1])[::-1]

    def between(self, spans: np.ndarray) -> np.ndarray:
        """For spans [2, n], the rows [2, n] of the steps whose middle is inside; or of one that lasts through."""
        rows = np.searchsorted(self.moments, spans - EPSILON)
        lasting = np.minimum(np.searchsorted(self._reach, spans[1] - EPSILON), len(self.starts) - 1)
        through = (self.starts[lasting] <= spans[0] + EPSILON) & (self.ends[lasting] >= spans[1] - EPSILON)
        return np.where((rows[0] == rows[1]) & through, [lasting, lasting + 1], rows)

    def averaged(self, starts: np.ndarray, ends: np.ndarray, notes: Findings) -> RawStream:
        """Each span's mean, weighted by overlap. A span that no real step overlaps is masked."""
        first = np.searchsorted(self._reach, starts + EPSILON)
        counts = np.maximum(np.searchsorted(self._onset, ends - EPSILON) - first, 0)
        offsets, spans = np.cumsum(counts) - counts, np.repeat(np.arange(len(starts)), counts)
        rows = np.arange(counts.sum()) + (first - offsets)[spans]
        overlap = np.maximum(np.minimum(self.ends[rows], ends[spans]) - np.maximum(self.starts[rows], starts[spans]), 0)
        overlap *= True if self.stream.real is None else self.stream.real[rows]
        values = self.stream.values[rows]
        left_out = count_non_finite(self.stream.values[np.unique(rows[overlap > 0])])
        notes.count(f"Non-finite values of stream {self.name!r}, left out of its averages", left_out)
        weights = overlap[:, None] * np.isfinite(values)
        means = np.full((len(starts), *values.shape[1:]), np.nan)
        if len(rows):
            total, weight = (
                np.add.reduceat(x, offsets[counts > 0]) for x in (np.where(weights, values, 0) * weights, weights)
            )
            means[counts > 0] = np.divide(total, weight, out=np.full_like(total, np.nan), where=weight > 0)
        real = np.bincount(spans, overlap, len(starts)) > 0
        return self.stream._replace(values=np.where(real[:, None], means, 0), real=real, times=starts)

    def at_rate(self, rate: float, notes: Findings, origin: float | None = None) -> RawStream:
        """Averaged to a lower rate, or interpolated to a higher one. A pause in the recording stays one.

        The new steps count from `origin`, so that a part of a stream gets the same ones as the whole.
        """
        origin = self.starts[0] if origin is None else origin
        pauses = np.flatnonzero(np.diff(self.moments) > 5 * max(self.gap, 1 / rate)) + 1
        edges = np.stack([self.starts[np.append(0, pauses)], self.ends[np.append(pauses - 1, -1)]], axis=1)
        # An edge that is half way between two steps must not be left to rounding errors.
        stretches = np.floor((edges - origin) * rate + 0.501)
        times = origin + np.concatenate([np.arange(a, max(b, a + 1)) for a, b in stretches]) / rate
        if rate * self.gap < 1:
            return self.averaged(times, times + 1 / rate, notes)
        real = np.ones(len(self.moments), bool) if self.stream.real is None else self.stream.real
        known = np.where(real[:, None], self.stream.values, 0)
        weight, *sums = (np.interp(times, self.moments, column) for column in (real, *known.T))
        latest = np.maximum(np.searchsorted(self.moments, times + EPSILON) - 1, 0)
        values = np.stack(sums, axis=1) / np.maximum(weight, 1e-12)[:, None]
        return self.stream._replace(values=values, real=real[latest], times=times)
