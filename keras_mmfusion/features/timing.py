"""Puts steps on a fixed clock, so that a stream does not depend on how its file was timed."""

import math
from collections.abc import Iterable, Iterator
from numbers import Real
from typing import Any

import numpy as np

# Some containers round their timestamps to milliseconds.
_SLACK = 0.002


def check_rate(rate: Any, most: int) -> None:
    if isinstance(rate, bool) or not isinstance(rate, Real) or not 0 < float(rate) <= most:
        raise ValueError(f"`rate` must be above 0 and at most {most} steps a second, but is {rate!r}.")


def on_screen[Item](shown: Iterable[tuple[float, Item]], rate: float) -> Iterator[tuple[Item, int]]:
    """From items with the time at which each ends, to those that a clock's ticks meet, with how many ticks do."""
    done = 0
    for end, item in shown:
        if (ticks := math.ceil((end - _SLACK) * rate)) > done:
            yield item, ticks - done
            done = ticks


def resample(values: np.ndarray, times: np.ndarray, rate: float) -> np.ndarray:
    """Of frames that appear at `times`, in seconds, the one on screen at each tick: as the video extractors choose."""
    times = np.asarray(times, "float64")
    if times.shape != (len(values),) or not len(times) or not (np.diff(times) > 0).all():
        raise ValueError(f"`times` must hold a rising time for each of the {len(values)} frames.")
    last = np.median(np.diff(times)) if len(times) > 1 else 1 / rate
    ends = np.append(times[1:], times[-1] + last) - times[0]
    shown = on_screen(zip(ends.tolist(), range(len(ends)), strict=True), rate)
    return np.asarray(values)[[row for row, ticks in shown for _ in range(ticks)]]


def average_to(steps: np.ndarray, own_rate: int, rate: float) -> np.ndarray:
    """Averages runs of steps, to give `rate` a second. The last run may be shorter."""
    runs = np.floor(np.arange(len(steps)) * rate / own_rate + 1e-9)
    _, starts, counts = np.unique(runs, return_index=True, return_counts=True)
    return (np.add.reduceat(steps, starts) / counts[:, None]).astype("float32")
