"""Cuts one recording into windows while its parts arrive, and forgets the steps that it has used."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from keras_mmfusion.data.options import SECONDS
from keras_mmfusion.data.reading import RATE_TOLERANCE
from keras_mmfusion.data.recordings import check_clocks, rate_to_take, rate_without_times, steps_in
from keras_mmfusion.data.source import Cut, Findings, Notation, RawStream, Segment
from keras_mmfusion.data.timed_stream import EPSILON, TimedStream, steady_rate, usual_gap
from keras_mmfusion.inference.continuous.buffer import Buffer, starts_of
from keras_mmfusion.inference.continuous.settings import Settings
from keras_mmfusion.inference.continuous.shared_steps import on_shared_steps

_VALUES_AT_ONCE = 2**22
# Times that go back by more steps than this are not merely jitter.
_DISORDER = 5


class Block(NamedTuple):
    """Successive windows of a recording.

    Attributes:
        counts: For each of the model's streams, how many readings each window has.
        expected: How many a whole window has; 0 for a stream with no steady rate.
        new_from: Where each window stops overlapping the one before.
    """

    cut: Cut
    counts: dict[str, np.ndarray]
    expected: dict[str, int]
    new_from: np.ndarray


class _Pace(NamedTuple):
    """Each stream's usual gap, fastest first; the rates that some are brought to; the time needed around a window."""

    gaps: dict[str, float]
    rates: dict[str, float]
    margin: float


class Cutter:
    """Window k starts k hops after the recording's first step, however the steps are divided into parts."""

    def __init__(self, name: str, settings: Settings, notes: Findings) -> None:
        assert settings.options.like
        self.name, self.notes = name, notes
        self.options, self.window, self.hop, self.inferred = settings
        self.widths = settings.options.like.streams
        self.shares_steps = settings.options.like.aligned and not self.options.align_to
        self.buffers: dict[str, Buffer] = {}
        self.notation: Notation | None = None
        self.origin, self.passed = math.inf, 0

    def add(self, streams: Mapping[str, RawStream]) -> float:
        """Takes each stream's next steps. Returns the time up to which they are complete."""
        names = [name for name in self.widths if name in streams and len(streams[name].values)]
        timed = {name: self._timed(name, streams[name]) for name in names}
        for name, (raw, reach) in timed.items():
            self.notation = self.notation or raw.notation
            self.buffers.setdefault(name, Buffer()).append(raw, reach)
            if self.passed and starts_of(raw)[0] < self._start(self.passed - 1) + self.window - EPSILON:
                self.notes.say(f"Steps of stream {name!r} came after their window was scored. A longer `wait` helps.")
        if not self.passed:
            self.origin = min((buffer.first for buffer in self.buffers.values()), default=math.inf)
        return min((reach for _, reach in timed.values()), default=-math.inf)

    def _timed(self, name: str, raw: RawStream) -> tuple[RawStream, float]:
        """The part with times that go on from the last one, and its reach."""
        buffer, place = self.buffers.get(name, Buffer()), f"Stream {name!r} of recording '{self.name}'"
        if raw.times is None:
            if name in self.inferred or not (rate := rate_without_times(name, self.options, self.notes)):
                raise ValueError(f"{place} has no times. Give its `rate` (--rate), or name its times with `roles`.")
            times = (buffer.count + np.arange(len(raw.values) + 1)) / rate
            return raw._replace(times=times[:-1], clock="seconds"), times[-1]
        times, day = raw.times, SECONDS["days"]
        if raw.clock == "of day" and self.buffers:
            latest = buffer.end if buffer.count else self._start(self.passed)
            times = times + day * round((latest - times.flat[0]) / day)
        starts = starts_of(raw._replace(times=times))
        if times.ndim == 1 and (starts[0] < buffer.reach or (np.diff(starts) < 0).any()):
            times = np.maximum.accumulate(np.maximum(starts, buffer.reach))
            worst = (times - starts).argmax()
            if times[worst] - starts[worst] > _DISORDER * usual_gap(np.append(buffer.head, times)):
                raise ValueError(
                    f"{place} goes back from {times[worst]:.15g} to {starts[worst]:.15g} s. Times must rise."
                )
            self.notes.say(f"Some times of stream {name!r} go back a little. Its steps stay in the order given.")
        raw = raw._replace(times=times)
        return raw, starts_of(raw)[-1]

    def take(self, until: float = math.inf) -> Iterator[Block]:
        """The windows that are complete if no more steps come before `until`. By default the recording is over."""
        if not self.buffers or until + EPSILON < self._start(self.passed) + self.window:
            return
        pace = self._pace()
        if not self.passed:
            self._check_clocks()
        gap = min(pace.gaps.values())
        last = max(buffer.end + (0 if buffer.longest else pace.gaps[name]) for name, buffer in self.buffers.items())
        limit = last + gap / 100 if until == math.inf else until + EPSILON / 2 - pace.margin
        total = math.floor((limit - self.window - self.origin) / self.hop) + 1
        is_short = until == math.inf and total < 1
        at_once = max(int(_VALUES_AT_ONCE * gap / max(self.window, self.hop) / sum(self.widths.values())), 1)
        while (first := self._next_with_steps(pace, total := max(total, is_short))) < total:
            self.passed = min(first + at_once, total)
            numbers = np.arange(first, self.passed)
            starts = np.round(self._start(numbers), 9)
            spans = np.stack([starts, np.round(np.minimum(starts + self.window, last if is_short else math.inf), 9)])
            if block := self._block(spans, np.where(numbers > 0, starts + self.window - self.hop, -np.inf), pace):
                yield block
        self.passed = max(self.passed, total)
        for buffer in self.buffers.values():
            buffer.forget_before(self._start(self.passed) - pace.margin)

    def _check_clocks(self) -> None:
        """Where a rate confirms the unit, one stream may last far longer than another."""
        lines = {}
        for name, buffer in self.buffers.items():
            is_confirmed = buffer.steps.clock == "unknown" and name in self.options.trained.rates
            steps = buffer.steps._replace(clock="seconds") if is_confirmed else buffer.steps
            lines[name] = TimedStream(name, steps, self.name)
        check_clocks(lines, None, self.name)

    def _start(self, number: int | np.ndarray) -> Any:
        return self.origin + self.hop * number

    def _next_with_steps(self, pace: _Pace, total: int) -> int:
        """The number of the next window worth cutting. A pause may last for millions."""
        number = total
        for name, buffer in self.buffers.items():
            starts = starts_of(buffer.steps)
            lasting = pace.gaps[name] + buffer.longest + pace.margin
            for moment in starts[np.searchsorted(starts, self._start(self.passed) - lasting) :][:1]:
                number = min(number, math.floor((moment - pace.margin - self.window - self.origin) / self.hop))
        return max(number, self.passed)

    def _pace(self) -> _Pace:
        trained = self.options.trained.rates
        gaps = {
            name: usual_gap(buffer.head) if buffer.count > 1 or name not in trained else 1 / trained[name]
            for name in self.widths
            if (buffer := self.buffers.get(name))
        }
        finest = min(gaps.values())
        gaps = dict(sorted(gaps.items(), key=lambda item: round(math.log2(item[1] / finest))))
        fastest = next(iter(gaps))
        rates = {name: rate for name in ([fastest] if self.shares_steps else gaps) if (rate := self._new_rate(name))}
        if self.shares_steps:
            gaps = dict.fromkeys(gaps, gaps[fastest])
            rates = dict.fromkeys(gaps if rates else (), rates.get(fastest, 0.0))
        if self.hop < 0.99 * min(finest, *(1 / rate for rate in trained.values()), self.window / 2):
            raise ValueError(
                f"Recording '{self.name}' has a step every {finest:.6g} s, which does not suit a hop of {self.hop} s. "
                "If its times are in another unit, give `time_unit`."
            )
        around = [max(gaps[name], 1 / rate) for name, rate in rates.items()]
        lead = fastest if self.shares_steps and not self._in_step() else self.options.align_to
        around += [gaps[lead] + self.buffers[lead].longest] if lead in gaps else []
        return _Pace(gaps, rates, 2 * max(around, default=0.0))

    def _in_step(self) -> bool:
        """Whether the streams have had the same times so far."""
        first, *others = (buffer.head for buffer in self.buffers.values())
        return all(np.array_equal(first[: len(head)], head[: len(first)]) for head in others)

    def _new_rate(self, name: str) -> float | None:
        buffer = self.buffers[name]
        rate = None if buffer.longest else steady_rate(buffer.head)
        if name not in self.inferred:
            return rate_to_take(name, rate, self.name, self.options, self.notes)
        usual = self.options.trained.rates[name] * self.window
        if rate and abs(rate * self.window - usual) > max(RATE_TOLERANCE * usual, 1):
            raise ValueError(
                f"A window of {self.window} s has {rate * self.window:.4g} steps of stream {name!r}, but the model's "
                f"samples had about {usual:.0f}. Check `window`, and give the `rate` at which the model was trained."
            )
        return None

    def _block(self, spans: np.ndarray, new_from: np.ndarray, pace: _Pace) -> Block | None:
        def timed(streams: Mapping[str, RawStream]) -> dict[str, TimedStream]:
            return {name: TimedStream(name, raw, self.name, pace.gaps[name]) for name, raw in streams.items()}

        start, end = spans[0, 0] - pace.margin, spans[1, -1] + pace.margin
        streams = {name: self.buffers[name].around(start, end) for name in pace.gaps}
        lines = timed(streams)
        counts = {name: _readings(lines.get(name), spans) for name in self.widths}
        if self.shares_steps:
            lines = timed(on_shared_steps(streams, min(pace.gaps.values())))
        for name, rate in pace.rates.items():
            origin = self.origin if self.shares_steps else self.buffers[name].first
            lines[name] = TimedStream(name, lines[name].at_rate(rate, self.notes, origin), self.name, 1 / rate)
        streams, rows, filled = steps_in(spans, lines, self.options, self.notes)
        if not (kept := np.flatnonzero(filled & np.any(list(counts.values()), axis=0))).size:
            return None
        rows = {name: own[:, kept] for name, own in rows.items()}
        cut = Cut(streams, [Segment(self.name)], 0 * kept, rows, spans[:, kept])
        expected = {name: round(self.window * self._reading_rate(name)) for name in self.widths}
        return Block(cut, {name: own[kept] for name, own in counts.items()}, expected, new_from[kept])

    def _reading_rate(self, name: str) -> float:
        """The model's rate, unless the stream steadily has another. In a log, a slow sensor leaves most rows empty."""
        trained = self.options.trained.rates.get(name, 0.0)
        moments = self.buffers[name].real_head if name in self.buffers else np.zeros(0)
        rate = 1 / usual_gap(moments) if trained and 1 < len(moments) < 8 else steady_rate(moments)
        return rate if rate and abs(rate - trained) > RATE_TOLERANCE * trained else trained


def _readings(line: TimedStream | None, spans: np.ndarray) -> np.ndarray:
    if line is None:
        return np.zeros(spans.shape[1], "int64")
    rows = line.between(spans)
    first, stop = rows if line.stream.real is None else np.append(0, np.cumsum(line.stream.real))[rows]
    return stop - first
