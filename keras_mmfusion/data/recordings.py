"""Cuts one recording's timed streams into samples, at their own rates or averaged onto one stream's steps."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from keras_mmfusion.data.limits import MAX_SAMPLES
from keras_mmfusion.data.options import Options
from keras_mmfusion.data.reading import RATE_TOLERANCE
from keras_mmfusion.data.source import TARGET, Cut, Findings, RawStream, Segment, Source
from keras_mmfusion.data.timed_stream import TimedStream, steady_rate

_DAY = 86400.0
# Lengths this many times apart are in different units.
_OTHER_UNIT = 300
_Lines = Mapping[str, TimedStream]


def by_recording(segments: Iterable[Segment]) -> dict[Any, list[Segment]]:
    found = defaultdict(list)
    for segment in segments:
        found[segment.recording].append(segment)
    return found


def cut(
    streams: Mapping[str, RawStream], segments: Sequence[Segment], options: Options, source: Source, strict: bool = True
) -> Iterator[Cut]:
    """The samples of one recording. A segment with no data is an error if `strict`, and is otherwise counted."""
    recording, notes = segments[0].recording, source.notes
    streams = {k: _at_trained_rate(k, raw, recording, options, source) for k, raw in streams.items() if len(raw.values)}
    has_clock = any(stream.times is not None for stream in streams.values())
    source.reading.timed |= has_clock
    asked = [name for name in ("window", "align_to") if getattr(options, name)]
    parts = any(np.isfinite(segment.start) for segment in segments)
    if not parts and not any(has_clock or not options.is_inherited(name) for name in asked):
        words = " ".join(next((s.values.ravel() for s in streams.values() if s.values.dtype.kind == "U"), ()))
        yield Cut.whole(_numeric(streams), [segment._replace(text=words or None) for segment in segments])
        return
    lines = {name: TimedStream(name, stream, recording) for name, stream in streams.items()}
    if strict and options.align_to not in (None, *lines):
        raise ValueError(f"Recording '{recording}' lacks {options.align_to!r}, which the others are aligned to.")
    bounds = _bounds(segments, lines, notes, strict)
    owners, spans = _windows(bounds, lines, recording, options, notes) if options.window else (None, bounds)
    owners = np.arange(len(segments)) if owners is None else owners
    streams, rows, filled = steps_in(spans, lines, options, notes)
    numeric = _numeric(streams)
    empty = np.setdiff1d(np.flatnonzero(bounds[1] > bounds[0]), owners[filled])
    if strict and len(empty):
        extents = {name: (float(line.starts.min()), float(line.ends.max())) for name, line in lines.items()}
        raise ValueError(
            f"Recording '{recording}' has no data from {segments[empty[0]].start} to {segments[empty[0]].end}: "
            f"its streams span {extents}. If the units differ, give `time_unit`."
        )
    notes.count("Labelled segments with no data, left out", len(empty))
    notes.count("Windows with no data, left out", np.sum(~filled) if options.window else 0)
    if not filled.any():
        return
    owners, spans, rows = owners[filled], spans[:, filled], {name: own[:, filled] for name, own in rows.items()}
    for name in streams.keys() - numeric.keys():
        texts = [" ".join(streams[name].values[first:stop].ravel()) for first, stop in rows[name].T]
        segments = [segments[owner]._replace(text=text) for owner, text in zip(owners.tolist(), texts, strict=True)]
        owners = np.arange(len(owners))
    yield Cut(numeric, segments, owners, rows, spans if parts or options.window else None)


def steps_in(
    spans: np.ndarray, lines: _Lines, options: Options, notes: Findings
) -> tuple[dict[str, RawStream], dict[str, np.ndarray], np.ndarray]:
    """The streams as `align_to` asks, each one's rows [2, spans], and which spans have any steps."""
    rows = {name: line.between(spans) for name, line in lines.items()}
    streams = {name: line.stream for name, line in lines.items()}
    numeric = _numeric(streams).keys()
    filled = np.zeros(spans.shape[1], bool)
    for name in rows.keys() & ({options.align_to} if options.align_to else numeric - {TARGET}):
        filled |= (rows[name][1] > rows[name][0]) & (spans[1] > spans[0])
    if lead := lines.get(options.align_to or ""):
        for name in numeric - {lead.name}:
            streams[name], rows[name] = lines[name].averaged(lead.starts, lead.ends, notes), rows[lead.name]
    return streams, rows, filled


def _numeric(streams: Mapping[str, RawStream]) -> dict[str, RawStream]:
    return {name: stream for name, stream in streams.items() if stream.values.dtype.kind != "U"}


def _at_trained_rate(name: str, stream: RawStream, recording: Any, options: Options, source: Source) -> RawStream:
    if stream.times is None and (stated := rate_without_times(name, options, source.notes)):
        stream = stream._replace(times=np.arange(len(stream.values)) / stated, clock="seconds")
    if stream.clock is None or stream.times is None or np.shape(stream.times) != (len(stream.values),):
        return stream
    rate = steady_rate(stream.times)
    if trained := rate_to_take(name, rate, recording, options, source.notes):
        stream, rate = TimedStream(name, stream, recording).at_rate(trained, source.notes), trained
    if len(stream.values) > 7:
        source.rates[name].append(rate)
    return stream


def rate_without_times(name: str, options: Options, notes: Findings) -> float | None:
    stated = options.for_stream("rate", name)
    if not stated and options.window and (stated := options.trained.rates.get(name)):
        notes.say(f"Stream {name!r} has no times, so it is taken to have the model's {stated:.3g} Hz.")
    return stated


def rate_to_take(name: str, rate: float | None, recording: Any, options: Options, notes: Findings) -> float | None:
    """The model's rate, if a stream of this rate has to be brought to it."""
    trained = options.trained.rates.get(name)
    if name == TARGET and not trained:
        trained = next(iter(options.trained.rates.values()), None)
    if not rate or not trained or abs(rate / trained - 1) <= RATE_TOLERANCE:
        return None
    if not 1 / _OTHER_UNIT < rate / trained < _OTHER_UNIT / 6:
        raise ValueError(
            f"Stream {name!r} of recording '{recording}' has {rate:.4g} steps a second, but the model was "
            f"trained on {trained:.4g}. If its times are in another unit, give `time_unit`."
        )
    notes.say(f"Stream {name!r} is brought from {rate:.3g} Hz to the model's {trained:.3g} Hz.")
    return trained


def _bounds(segments: Sequence[Segment], lines: _Lines, notes: Findings, strict: bool) -> np.ndarray:
    """The segments' starts and ends [2, segments] on the streams' clock."""
    recording, clock = segments[0].recording, segments[0].clock
    bounds = np.array([(segment.start, segment.end) for segment in segments], "float64").T
    if clock == "of day":
        bounds[1] += _DAY * (bounds[1] < bounds[0] - _DAY / 2)
    backward = np.flatnonzero(~(bounds[0] < bounds[1]))
    if strict and len(backward):
        start, end = bounds[:, backward[0]]
        raise ValueError(
            f"A segment of recording '{recording}' must end after it starts, but is from {start} to {end}."
        )
    notes.count("Labelled segments of no length, left out", len(backward))
    if not lines:
        return bounds
    check_clocks(lines, clock, recording)
    first, last = min(line.starts[0] for line in lines.values()), max(line.ends[-1] for line in lines.values())
    clocks, stated = {line.stream.clock for line in lines.values()}, bounds[np.isfinite(bounds)]
    if not clock or not len(stated):
        return bounds
    dated = clocks <= {"utc", "local"}
    if clock == "of day" and clocks <= {"of day", "local"} and (not dated or stated.max() > last - first):
        bounds += _DAY * np.ceil((first - np.where(np.isfinite(bounds[1]), bounds[1], bounds[0])) / _DAY)
    elif dated and stated.max() < min(first / 10, 2 * (last - first)):
        notes.say("The streams have dates and the labels do not, so the labels count from each recording's start.")
        bounds += first
    elif clocks == {"unknown"} and (
        (_OTHER_UNIT * stated.max() < last < 3000 * stated.max() and min(x.gap for x in lines.values()) >= 1)
        or _OTHER_UNIT * last < stated.max() < 1500 * last
    ):
        raise ValueError(
            f"Recording '{recording}' runs to {last:.6g}, but its labels end at {stated.max():.6g}. "
            "Are the units the same? Give `time_unit`, such as {'imu': 'ms', 'labels': 's'}."
        )
    return bounds


def check_clocks(lines: _Lines, labels_clock: str | None, recording: Any) -> None:
    clocks = {line.stream.clock: f"stream {name!r}" for name, line in lines.items()} | {labels_clock: "the labels"}
    if "utc" in clocks and "local" in clocks:
        raise ValueError(
            f"In recording '{recording}', the times of {clocks['utc']} have a time zone, but those of "
            f"{clocks['local']} have none. Give theirs as `time_zone`, such as 'UTC' or 'Europe/Oslo'."
        )
    long = [line for line in lines.values() if line.stream.clock and len(line.starts) > 2]
    for a, b in ((a, b) for a in long for b in long):
        ratio = (a.ends[-1] - a.starts[0]) / (b.ends[-1] - b.starts[0])
        other_unit = (ratio > _OTHER_UNIT or 57 < ratio < 63) and "unknown" in (a.stream.clock, b.stream.clock)
        if other_unit or a.starts[0] - b.ends[-1] > 10 * _DAY:
            raise ValueError(
                f"In recording '{recording}', stream {a.name!r} runs from {a.starts[0]:.10g} to {a.ends[-1]:.10g}, "
                f"but {b.name!r} from {b.starts[0]:.10g} to {b.ends[-1]:.10g}. They need one clock and unit: "
                f"give `time_unit`, such as {{{a.name!r}: 'ms', {b.name!r}: 's'}}."
            )


def _windows(
    bounds: np.ndarray, lines: _Lines, recording: Any, options: Options, notes: Findings
) -> tuple[np.ndarray, np.ndarray]:
    """Whole windows inside each segment and the data, and their segments. A shorter segment is one sample."""
    assert options.window
    if not lines:
        return np.zeros(0, "int64"), np.zeros((2, 0))
    window, hop, gap = options.window, options.hop or options.window, min(line.gap for line in lines.values())
    first, last = min(line.starts[0] for line in lines.values()), max(line.ends[-1] for line in lines.values())
    starts = np.where(bounds[0] > first - gap, bounds[0], first)
    ends = np.where(bounds[1] < last + gap, bounds[1], last)
    fitting = np.floor((ends - starts - window + gap / 100) / hop) + 1
    counts = np.where(starts < ends, np.maximum(fitting, 1), 0)
    if (min(window, hop) < 0.99 * gap and last - first > 1.5 * gap) or counts.sum() > MAX_SAMPLES:
        raise ValueError(
            f"Recording '{recording}' has a step every {gap:.6g} from {first:.15g} to {last:.15g}, which does not "
            f"suit a window of {window} and a hop of {hop}, with a limit of {MAX_SAMPLES:,} samples. Are they in "
            "the units of its times? `time_unit` names those."
        )
    notes.count("Segments shorter than a window, which stay whole", np.sum((fitting < 1) & (counts > 0)))
    left_over = (fitting >= 1) & (ends - starts - hop * (fitting - 1) - window > 1.5 * gap)
    notes.count("Segments whose end does not fill a window, and is left out", left_over.sum())
    owners = np.repeat(np.arange(len(starts)), counts.astype("int64"))
    begins = np.round(starts[owners] + hop * (np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]), 9)
    return owners, np.stack([begins, np.round(np.minimum(begins + window, ends[owners]), 9)])
