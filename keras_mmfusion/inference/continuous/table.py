"""A timeline as a table: a prediction for each window or episode, at times in the recording's own clock."""

import json
from collections import Counter
from decimal import Decimal
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from keras_mmfusion.data.options import SECONDS
from keras_mmfusion.data.source import Notation
from keras_mmfusion.data.timed_stream import EPSILON
from keras_mmfusion.inference.continuous.windows import Windows
from keras_mmfusion.spec import Spec
from keras_mmfusion.tables import frame_csv
from keras_mmfusion.tasks import task_of


class Row(NamedTuple):
    """A row of a timeline."""

    recording: str
    start: Any
    end: Any
    prediction: Any
    confidence: float
    coverage: float
    flags: str


def chosen(spec: Spec, outputs: np.ndarray) -> np.ndarray:
    """Which classes or labels [rows, outputs] are predicted."""
    return outputs.argmax(axis=1)[:, None] == np.arange(spec.num_outputs) if task_of(spec).exclusive else outputs > 0.5


def confidence_of(spec: Spec, outputs: np.ndarray) -> np.ndarray:
    task = task_of(spec)
    if task.has_units:
        return np.full(len(outputs), np.nan)
    found = outputs.max(axis=1) if task.exclusive else np.maximum(outputs, 1 - outputs).min(axis=1)
    return found.astype("float64")


def _predictions(spec: Spec, outputs: np.ndarray) -> Any:
    task, names = task_of(spec), np.array(spec.class_names or range(spec.num_outputs), object)
    if task.has_units:
        return outputs[:, 0].astype("float64") if spec.num_outputs == 1 else list(map(tuple, outputs.tolist()))
    if task.exclusive:
        return names[outputs.argmax(axis=1)].tolist()
    sets, index = np.unique(chosen(spec, outputs), axis=0, return_inverse=True)
    return np.array(["|".join(map(str, names[own])) for own in sets], object)[index.ravel()]


def rows_of(recording: str, windows: Windows, spec: Spec) -> pd.DataFrame:
    """With times in seconds."""
    predictions, confidence = _predictions(spec, windows.outputs), confidence_of(spec, windows.outputs)
    columns = recording, windows.starts, windows.ends, predictions, confidence, windows.coverage, windows.flags
    return pd.DataFrame(dict(zip(Row._fields, columns, strict=True)))


def follows_on(starts: np.ndarray, ends: np.ndarray, hop: float) -> np.ndarray:
    """For each row but the first, whether no pause parts it from the one before."""
    return starts[1:] <= np.maximum(ends[:-1], starts[:-1] + hop) + EPSILON


def without_overlap(starts: np.ndarray, ends: np.ndarray, follows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows that follow on meet half way."""
    meeting = (ends[:-1] + starts[1:]) / 2
    later_starts, earlier_ends = np.where(follows, meeting, [starts[1:], ends[:-1]])
    return np.append(starts[0], later_starts), np.append(earlier_ends, ends[-1])


def as_episodes(rows: pd.DataFrame, hop: float) -> pd.DataFrame:
    """One recording's runs of equal predictions."""
    starts, ends, predictions = (rows[name].to_numpy() for name in ("start", "end", "prediction"))
    follows = follows_on(starts, ends, hop)
    starts, ends = without_overlap(starts, ends, follows)
    rows = rows.assign(start=starts, end=ends)
    begins = np.append(True, ~follows | (predictions[1:] != predictions[:-1]))
    ways = {"recording": "first", "start": "first", "end": "last", "prediction": "first"}
    episodes = rows.groupby(np.cumsum(begins)).agg(ways | {"confidence": "mean", "coverage": "mean"})
    flags, edges = rows["flags"].tolist(), [*np.flatnonzero(begins), len(rows)]
    return episodes.round({"coverage": 3}).assign(flags=[_flags_of_episode(flags[a:b]) for a, b in pairwise(edges)])


def _flags_of_episode(flags: list[str]) -> str:
    counts = Counter(fault for own in flags if own for fault in own.split("; "))
    total = len(flags)
    return "; ".join(x if count == total else f"{x} ({count} of {total} windows)" for x, count in counts.most_common())


def in_own_clock(rows: pd.DataFrame, notation: Notation | None) -> pd.DataFrame:
    return rows.assign(**{name: written(rows[name].to_numpy(), notation) for name in ("start", "end")})


def written(seconds: np.ndarray, notation: Notation | None) -> Any:
    """Times as the recording writes them, to the microsecond."""
    unit, zone = notation or Notation()
    micro = np.round(seconds * 1e6).astype("int64")
    if unit == "dates":
        dates = pd.to_datetime(micro, unit="us")
        return dates if zone is None else dates.tz_localize("UTC").tz_convert(zone)
    if unit == "durations":
        return pd.to_timedelta(micro, unit="us")
    # Unix times in these units have more digits than a float holds.
    return micro * round(1e-6 / SECONDS[unit]) if unit in ("us", "ns") else micro / round(SECONDS[unit] * 1e6)


def plain(table: pd.DataFrame) -> pd.DataFrame:
    """With dates and durations as text, and each date to the same precision, as parsers want."""
    times = [*table["start"], *table["end"]]
    if not any(isinstance(time, pd.Timestamp | pd.Timedelta) for time in times):
        return table
    precision = "microseconds" if any(getattr(time, "microsecond", 0) % 1000 for time in times) else "milliseconds"

    def text(time: Any) -> Any:
        if isinstance(time, pd.Timestamp):
            return time.isoformat(timespec=precision)
        return str(time) if isinstance(time, pd.Timedelta) else time

    return table.assign(start=list(map(text, times[: len(table)])), end=list(map(text, times[len(table) :])))


def as_csv(table: pd.DataFrame) -> str:
    def exact(time: Any) -> Any:  # `frame_csv` rounds a float to seven digits
        return Decimal(repr(time)) if isinstance(time, float) else time

    table = plain(table)
    cells = {name: list(map(exact, table[name])) for name in ("start", "end")}
    if isinstance(table["prediction"].iloc[0], tuple):
        cells["prediction"] = [json.dumps([float(f"{x:.7g}") for x in own]) for own in table["prediction"]]
    return frame_csv(table.assign(**cells))
