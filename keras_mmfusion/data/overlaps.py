"""Finds out which samples were cut from one recording, and where."""

import re
from itertools import pairwise

import numpy as np

from keras_mmfusion.data.split import Split
from keras_mmfusion.data.splitting import Spans

_NUMBER = r"-?(?:\d+\.?\d*(?:e[+-]\d+)?|inf)"
_WINDOW_ID = re.compile(rf"(.*)@({_NUMBER})-({_NUMBER})", re.DOTALL)
# A shared stretch with fewer different values could be chance: a level, or a sensor with few states.
_FEWEST_VALUES = 6


def spans_of(split: Split) -> Spans | None:
    """From the ids that `load` gives to windows, or else from the values. None if the samples stand alone."""
    ids = split.ids.astype(str).tolist()
    matches = list(map(_WINDOW_ID.fullmatch, ids))
    if not any(matches):
        return _spans_from_values(split)
    parts = [match.groups() if match else (name, "0", "inf") for name, match in zip(ids, matches, strict=True)]
    recordings, starts, ends = map(np.array, zip(*parts, strict=True))
    return Spans(recordings, starts.astype("float64"), ends.astype("float64"))


def _spans_from_values(split: Split) -> Spans | None:
    """For windows that a user cut: a sample that begins with the end of the one before continues its recording."""
    stream = max(split.streams.values(), key=lambda stream: stream.lengths.sum())
    hops = np.array([0, *(_hop(before, after) for (before, _), (after, _) in pairwise(stream.samples()))])
    if not hops.any():
        return None
    starts = np.cumsum(hops, dtype="float64")
    return Spans(np.cumsum(hops == 0), starts, starts + stream.lengths)


def _hop(before: np.ndarray, after: np.ndarray) -> int:
    """The step of `before` at which `after` begins, or 0."""
    for hop in (1 + np.flatnonzero(before[1:, 0] == after[0, 0])[:64]).tolist() if len(after) else ():
        shared = before[hop : hop + len(after)]
        if len(shared) > 1 and np.array_equal(shared, after[: len(shared)], equal_nan=True):
            return hop if len(np.unique(shared)) >= _FEWEST_VALUES else 0
    return 0
