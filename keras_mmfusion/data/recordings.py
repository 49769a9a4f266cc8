"""Cuts one recording's timed streams into samples, at their own rates or averaged onto one stream's steps."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_mmfusion.data.ragged import count_non_finite
from keras_mmfusion.data.source import TARGET, Findings, Options, RawSample, RawStream

TIMED_OPTIONS = ("align_to", "window", "hop")
# Times closer than this are one moment, whatever their rounding.
_EPSILON = 1e-6
_MAX_WINDOWS = 10**7


class Segment(NamedTuple):
    """A labelled part of a recording. With no start and end it is the whole."""

    recording: Any
    start: float = -np.inf
    end: float = np.inf
    label: Any = None
    split: str | None = None
    group: Any = None
    id: Any = None
    file: str | None = None


def by_recording(segments: Iterable[Segment]) -> dict[Any, list[Segment]]:
    found = defaultdict(list)
    for segment in segments:
        found[segment.recording].append(segment)
    return found


def usual_gap(moments: np.ndarray) -> float:
    gaps = np.diff(moments)
    return float(np.median(gaps[gaps > 0])) if (gaps > 0).any() else 10 * _EPSILON


class _Timeline:
    """A stream in order of time. A step that has only a moment lasts for the stream's usual gap."""

    def __init__(self, name: str, steps: RawStream, recording: Any) -> None:
        place = f"Stream {name!r} of recording '{recording}'" + (f" in '{steps.file}'" if steps.file else "")
        if steps.times is None:
            raise ValueError(f"{place} has no time column, so it cannot be cut or aligned.")
        times = np.asarray(steps.times, "float64")
        if times.shape not in ((len(steps.values),), (len(steps.values), 2)) or not np.isfinite(times).all():
            raise ValueError(
                f"{place} needs a finite time, or start and end, for each of its {len(steps.values)} steps."
            )
        moments = times if times.ndim == 1 else times.mean(axis=1)
        order = np.argsort(moments, kind="stable") if (np.diff(moments) < 0).any() else slice(None)
        self.name, self.steps, self.moments, times = name, steps.rows(order), moments[order], times[order]
        self.gap = usual_gap(self.moments)
        self.starts = times if times.ndim == 1 else times[:, 0]
        self.ends = np.maximum(times + self.gap if times.ndim == 1 else times[:, 1], self.starts + 10 * _EPSILON)
        # Intervals may overlap, so these, unlike the starts and ends themselves, are sorted.
        self._reach = np.maximum.accumulate(self.ends)
        self._onset = np.minimum.accumulate(self.starts[::-1])[::-1]

    def between(self, start: float, end: float) -> slice:
        """The steps whose middle is in the span; or else, a step that lasts through it."""
        low, high = np.searchsorted(self.moments, [start - _EPSILON, end - _EPSILON])
        if low == high and (found := np.searchsorted(self._reach, end - _EPSILON)) < len(self.starts):
            return slice(found, found + (self.starts[found] <= start + _EPSILON))
        return slice(low, high)

    def overlapping(self, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each span, the first step that may overlap it, and their number."""
        first = np.searchsorted(self._reach, starts + _EPSILON)
        return first, np.maximum(np.searchsorted(self._onset, ends - _EPSILON) - first, 0)

    def averaged(self, starts: np.ndarray, ends: np.ndarray, notes: Findings) -> RawStream:
        """Each span's mean, weighted by overlap. A span that no real step overlaps is masked."""
        first, counts = self.overlapping(starts, ends)
        offsets, spans = np.cumsum(counts) - counts, np.repeat(np.arange(len(starts)), counts)
        rows = np.arange(counts.sum()) + (first - offsets)[spans]
        overlap = np.maximum(np.minimum(self.ends[rows], ends[spans]) - np.maximum(self.starts[rows], starts[spans]), 0)
        overlap *= True if self.steps.real is None else self.steps.real[rows]
        values = self.steps.values[rows]
        left_out = count_non_finite(self.steps.values[np.unique(rows[overlap > 0])])
        notes.count(f"Non-finite values of stream {self.name!r}, left out of its averages", left_out)
        weights = overlap[:, None] * np.isfinite(values)
        means = np.full((len(starts), *values.shape[1:]), np.nan)
        if len(rows):
            total, weight = (
                np.add.reduceat(x, offsets[counts > 0]) for x in (np.where(weights, values, 0) * weights, weights)
            )
            means[counts > 0] = np.divide(total, weight, out=np.full_like(total, np.nan), where=weight > 0)
        real = np.bincount(spans, overlap, len(starts)) > 0
        return self.steps._replace(values=np.where(real[:, None], means, 0), real=real, times=None)


def cut(
    streams: Mapping[str, RawStream],
    segments: Sequence[Segment],
    options: Options,
    notes: Findings,
    strict: bool = True,
) -> Iterator[RawSample]:
    """The samples of one recording. A segment with no data is an error if `strict`, and is otherwise counted."""
    timed = options.window or options.align_to or any(np.isfinite(segment.start) for segment in segments)
    streams = {name: steps for name, steps in streams.items() if len(steps.values)}
    lines = {name: _Timeline(name, steps, segments[0].recording) for name, steps in streams.items() if timed}
    for segment in segments:
        if not segment.start < segment.end:
            raise ValueError(
                f"A segment of recording '{segment.recording}' must end after it starts, "
                f"but is from {segment.start} to {segment.end}."
            )
        found = False
        for start, end in (
            _windows(segment, lines, options, notes) if options.window else [(segment.start, segment.end)]
        ):
            parts = _between(lines, start, end, options.align_to, notes) if timed else dict(streams)
            words = [parts.pop(name).values.ravel() for name in list(parts) if parts[name].values.dtype.kind == "U"]
            if timed and not parts.keys() - {TARGET}:
                continue
            found = True
            name = (
                f"{segment.recording}@{start:.15g}-{end:.15g}" if options.window or segment.id is None else segment.id
            )
            text, window = " ".join(words[0]) if words else None, (str(segment.recording), start, end)
            yield RawSample(
                name,
                parts,
                segment.label,
                segment.split,
                segment.group,
                text,
                segment.file,
                window if options.window else None,
            )
        if not found and strict:
            spans = {name: (float(line.starts.min()), float(line.ends.max())) for name, line in lines.items()}
            raise ValueError(
                f"Recording '{segment.recording}' has no data from {segment.start} to {segment.end}: "
                f"its streams span {spans}."
            )
        notes.count("Labelled segments with no data, left out", not found)


def _between(
    lines: dict[str, _Timeline], start: float, end: float, align_to: str | None, notes: Findings
) -> dict[str, RawStream]:
    rows = {name: line.between(start, end) for name, line in lines.items()}
    parts = {name: lines[name].steps.rows(part) for name, part in rows.items() if part.stop > part.start}
    if align_to is None:
        return parts
    if align_to not in parts:
        return {}
    starts, ends = lines[align_to].starts[rows[align_to]], lines[align_to].ends[rows[align_to]]
    others = [name for name, line in lines.items() if name != align_to and line.steps.values.dtype.kind != "U"]
    return parts | {name: lines[name].averaged(starts, ends, notes) for name in others}


def _windows(
    segment: Segment, lines: dict[str, _Timeline], options: Options, notes: Findings
) -> list[tuple[float, float]]:
    """Whole windows inside the segment and the data. A segment shorter than a window is one sample."""
    assert options.window
    if not lines:
        return []
    window, hop, gap = options.window, options.hop or options.window, min(line.gap for line in lines.values())
    first, last = min(line.starts[0] for line in lines.values()), max(line.ends[-1] for line in lines.values())
    start = segment.start if segment.start > first - gap else first
    end = segment.end if segment.end < last + gap else last
    count = int((end - start - window + gap / 100) // hop) + 1
    if min(window, hop) < 0.99 * gap or count > _MAX_WINDOWS:
        raise ValueError(
            f"Recording '{segment.recording}' has a step every {gap:.6g} from {start:.15g} to {end:.15g}, which does "
            f"not suit a window of {window} and a hop of {hop}. Are they in the units of its times?"
        )
    if count < 1:
        return [(start, end)] if start < end else []
    starts = np.round(start + hop * np.arange(count), 9)
    filled = np.any([line.overlapping(starts, starts + window)[1] > 0 for line in lines.values()], axis=0)
    notes.count("Windows with no data, left out", np.sum(~filled))
    notes.count("Segments whose end does not fill a window, and is left out", end - starts[-1] - window > gap)
    return [(start, round(start + window, 9)) for start in starts[filled].tolist()]
