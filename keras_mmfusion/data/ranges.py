"""A few statistics of each sample, and the ranges that they had in a model's data."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_mmfusion.data.ragged import Ragged

# For each stream and statistic, the lowest and the highest value of each feature.
Ranges = dict[str, dict[str, list[list[float]]]]
_MOST_FEATURES = 32
_MOST_SAMPLES = 2048
_ROWS_AT_ONCE = 512
# Where a sample is read, as shares of its length: evenly, but in step with no rhythm.
_PLACES = (np.arange(64) + np.arange(64) * 0.618 % 1) / 64
_FEWEST_STEPS = 6
# The share of the samples at each end that a range leaves out, since training data has its faults too.
_TAIL = 0.003


def sample_statistics(streams: Mapping[str, Ragged]) -> dict[str, dict[str, np.ndarray]]:
    """By stream, arrays [samples, columns], with NaN where a sample has too few steps to tell.

    `steps` counts those with values. `level` is each feature's mean, `spread` the logarithm of its deviation, and
    `repeats` the share of its values that equal the one before. `balance` is the stream's spread less all streams'.
    """
    found = {}
    for name, stream in streams.items():
        parts = [_statistics(stream.select(rows)) for rows in _runs_of_rows(len(stream))]
        found[name] = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    spreads = np.stack([own["spread"].mean(axis=1, keepdims=True) for own in found.values()])
    for own, balance in zip(found.values(), spreads - spreads.mean(axis=0), strict=True):
        own["balance"] = balance
    return found


def widened(ranges: Ranges | None, streams: Mapping[str, Ragged]) -> Ranges:
    """The ranges of some of these samples, together with any earlier ones of the same streams."""
    rows = np.sort(np.random.default_rng(0).permutation(len(next(iter(streams.values()))))[:_MOST_SAMPLES])
    statistics = sample_statistics({name: stream.select(rows) for name, stream in streams.items()})
    return {
        name: {key: _range(values, (ranges or {}).get(name, {}).get(key)) for key, values in own.items()}
        for name, own in statistics.items()
    }


def _range(values: np.ndarray, earlier: list[Any] | None) -> list[Any]:
    """For a column with no value, both ends are None."""
    known = ~np.isnan(values).all(axis=0)
    low, high = ends = np.full((2, values.shape[1]), np.nan)
    if known.any():
        ends[:, known] = np.nanquantile(values[:, known], [_TAIL, 1 - _TAIL], axis=0)
    if earlier and len(earlier[0]) == len(low):
        low, high = np.fmin(low, np.array(earlier[0], float)), np.fmax(high, np.array(earlier[1], float))
    return [[None if np.isnan(x) else float(f"{x:.8g}") for x in end] for end in (low, high)]


def _runs_of_rows(count: int) -> list[np.ndarray]:
    return np.array_split(np.arange(count), count // _ROWS_AT_ONCE + 1)


def _statistics(stream: Ragged) -> dict[str, np.ndarray]:
    columns = np.arange(0, stream.width, -(-stream.width // _MOST_FEATURES))
    offsets = (_PLACES[:, None] * stream.lengths).astype("int64")
    # A short sample has a step at several places, and it counts once.
    taken = (np.diff(offsets, axis=0, prepend=-1) > 0) & (stream.lengths > 0)
    values = np.full((len(columns), *offsets.shape), np.nan)
    if (has := stream.lengths > 0).any():
        steps = stream.starts[has] + offsets[:, has]
        picked = columns if stream.columns is None else stream.columns[columns]
        values[:, :, has] = stream.values[steps, picked[:, None, None]]
        stream.release()
        if stream.real is not None:
            values[:, :, has] += np.where(stream.real[steps], 0, np.nan)
    finite = np.isfinite(values)
    pairs, real = finite[:, :-1] & finite[:, 1:] & taken[1:], finite & taken
    count, values = real.sum(axis=1), np.where(finite, values, 0)
    with np.errstate(divide="ignore", invalid="ignore"):
        level = np.sum(values, axis=1, where=real) / count
        spread = np.log(np.sum(np.square(values - level[:, None]), axis=1, where=real) / count) / 2
        repeats = np.sum(values[:, 1:] == values[:, :-1], axis=1, where=pairs) / pairs.sum(axis=1)
    few = count < _FEWEST_STEPS
    return {
        "steps": (stream.lengths * real.any(axis=0).sum(axis=0) / np.maximum(taken.sum(axis=0), 1))[:, None],
        "level": level.T,
        "spread": np.where(few | (repeats == 1) | np.isinf(spread), np.nan, spread).T,
        "repeats": np.where(few, np.nan, repeats).T,
    }
