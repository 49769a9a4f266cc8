"""The steps of one stream that windows still need."""

import numpy as np

from keras_mmfusion.data.source import RawStream
from keras_mmfusion.data.timed_stream import ENOUGH_GAPS


class Buffer:
    """Takes a stream's parts in order of time.

    Attributes:
        count: How many steps have come in all.
        first: Where the first one started.
        reach: No step that is yet to come starts before this.
        end: Where the latest step starts or, if it is an interval, ends.
        longest: The longest interval, for steps that have a start and an end.
        head, real_head: The first moments, of all steps and of those with values. They tell the stream's rate.
    """

    def __init__(self) -> None:
        self.count, self.reach, self.end, self.longest = 0, -np.inf, -np.inf, 0.0
        self.first = np.inf
        self.head = self.real_head = np.zeros(0)
        self._parts: list[RawStream] = []

    def append(self, raw: RawStream, reach: float) -> None:
        assert raw.times is not None
        self._parts.append(raw)
        self.count += len(raw.values)
        self.first, self.end = min(self.first, starts_of(raw)[0]), max(self.end, raw.times.max())
        self.reach = reach
        moments = raw.times
        if raw.times.ndim == 2:
            self.longest, moments = max(self.longest, np.diff(raw.times).max()), np.sort(raw.times.mean(axis=1))
        if len(self.real_head) < ENOUGH_GAPS:
            real = moments if raw.real is None else moments[raw.real]
            self.head = np.append(self.head, moments[: ENOUGH_GAPS - len(self.head)])
            self.real_head = np.append(self.real_head, real[: ENOUGH_GAPS - len(self.real_head)])

    @property
    def steps(self) -> RawStream:
        if len(self._parts) > 1:
            real = [np.ones(len(x.values), bool) if x.real is None else x.real for x in self._parts]
            values, times = (np.concatenate([getattr(x, key) for x in self._parts]) for key in ("values", "times"))
            self._parts = [self._parts[0]._replace(values=values, times=times, real=np.concatenate(real))]
        return self._parts[0]

    def around(self, start: float, end: float = np.inf) -> RawStream:
        """The steps from `start` to `end`, and one more on each side."""
        first, stop = np.searchsorted(starts_of(self.steps), [start - self.longest, end])
        return self.steps.rows(slice(max(first - 1, 0), stop + 1))

    def forget_before(self, moment: float) -> None:
        kept = self.around(moment)
        # Copied, since a view would keep the whole array alive.
        self._parts = [kept.rows(np.arange(len(kept.values)))]


def starts_of(raw: RawStream) -> np.ndarray:
    assert raw.times is not None
    return raw.times if raw.times.ndim == 1 else raw.times[:, 0]
