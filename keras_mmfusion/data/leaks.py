"""Finds, by their values, input columns that give the label away, count time, or number people or samples."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_mmfusion.data.names import say_which
from keras_mmfusion.data.source import Findings
from keras_mmfusion.data.tables import headings

_MOST_COLUMNS = 500
# In a shorter file, values cannot tell a clock from a signal. In this many such files together, they can.
FEWEST_ROWS = 8


class SteadyColumns:
    """Watches those of a stream's columns that hardly change within a labelled segment."""

    def __init__(self, names: Sequence[str], trusted: Sequence[str]) -> None:
        self.names = names
        self.steady = np.flatnonzero([name not in trusted for name in names[:_MOST_COLUMNS]])
        self.inside, self.at_edges = np.zeros((2, len(names)), "int64")
        self.steps = 0
        self.levels: dict[int, list[float]] = {column: [] for column in self.steady.tolist()}
        self.labels: list[Any] = []

    def add(self, values: np.ndarray, rows: np.ndarray, labels: Sequence[Any]) -> None:
        """Takes a recording's steps, the rows [2, segments] of its segments, and their labels."""
        first, stop = rows
        start = values[first[0] : min(stop[0], first[0] + 64), self.steady]
        self.steady = self.steady[np.sum(np.abs(np.diff(start, axis=0)) > 0, axis=0) < max(len(start) / 2, 4)]
        self.steps += int(np.sum(stop - first))
        self.labels += labels
        for column in self.steady.tolist():
            known = np.flatnonzero(np.isfinite(values[:, column]))
            own = values[known, column] if len(known) else np.zeros(1)
            low, high = np.minimum(np.searchsorted(known, [first, stop]) - [[0], [1]], len(own) - 1).clip(0)
            changes = np.append(0, np.cumsum(own[1:] != own[:-1]))
            self.inside[column] += np.sum((changes[high] - changes[low]).clip(0))
            self.at_edges[column] += np.sum(own[low[1:]] != own[high[:-1]])
            self.levels[column] += own[(low + high) // 2].tolist()
        self.steady = self.steady[self.inside[self.steady] <= 0.1 * self.steps + 4]

    def check(self, stream: str, notes: Findings) -> None:
        if not self.labels or any(np.size(label) != 1 or label is None for label in self.labels):
            return
        labels = np.ravel(self.labels)
        classes, of_class = np.unique(labels, return_inverse=True)
        count, long = len(labels), self.steps >= 3 * len(labels)
        for column in self.steady.tolist():
            name, levels = self.names[column], np.array(self.levels[column])
            distinct, of_level = np.unique(levels, return_inverse=True)
            if len(distinct) < 2:
                continue
            whole, exact = not (distinct % 1).any(), not self.inside[column]
            is_code = whole and self.steps >= 8 * count and self.inside[column] <= 2 * count
            enough = count >= (2 if exact or is_code else 3) * len(classes) or (exact and is_code)
            numbering = long and whole and len(distinct) > len(classes)
            tells, told = _told(of_level, of_class), _told(of_class, of_level)
            same = enough and count > 3 - 2 * long and min(tells, told) >= 0.9
            if is_channel := headings.is_channel(name, self.names):
                # A sensor may tell the classes apart, but not by one whole number for each.
                same &= exact and is_code and count >= 2 * len(classes)
            elif exact:
                # It may also be coarser or finer than the label. That shows in many segments, or at their edges.
                same |= count >= 3 * max(len(classes), len(distinct)) and max(tells, told) == 1 and not numbering
                same |= is_code and told == 1 and self.at_edges[column] > 1
                if labels.dtype.kind in "iuf" and len(classes) > 4:
                    same |= abs(np.corrcoef(levels, labels)[0, 1]) > 0.9999
            if same and len(classes) > 1:
                raise ValueError(
                    f"The column {name!r} of stream {stream!r} is the label in other words, so a model would only "
                    "copy it. " + say_which(name, "unused", "feature")
                )
            is_reading = is_channel or headings.is_measure(name)
            stamp = headings.is_about_time(name) or headings.hint(name)[0] in ("start", "end")
            in_order = count >= FEWEST_ROWS and (np.diff(levels) > 0).all()
            if long and exact and not is_reading and (in_order or (stamp and count < 2 * len(distinct))):
                raise ValueError(
                    f"The column {name!r} of stream {stream!r} has one value for each sample, and may say when it "
                    "was recorded. " + say_which(name, "unused", "feature")
                )
            if long and whole and self.inside[column] <= self.at_edges[column] and not is_reading:
                found = f"The column {name!r} has one whole number for each stretch of rows, {len(distinct)} in all"
                advice = say_which(name, "group", "recording", "unused", "feature")
                if len(distinct) > 2:
                    raise ValueError(f"{found}, so it may number people or trials. {advice}")
                notes.say(f"{found}. It is read as a feature. {advice}")


class ShortClocks:
    """Watches for a column that rises by the same amount at every step of many very short samples."""

    def __init__(self, names: Sequence[str], trusted: Sequence[str]) -> None:
        self.names = names
        plain = [
            not (name in trusted or headings.is_measure(name) or headings.is_channel(name, names))
            for name in names[:_MOST_COLUMNS]
        ]
        self.rising = np.flatnonzero(plain)
        self.tick: np.ndarray | None = None
        self.count = 0

    def add(self, values: np.ndarray) -> None:
        if len(values) >= FEWEST_ROWS:
            self.rising = self.rising[:0]
        elif len(values) > 1 and len(self.rising):
            gaps = np.diff(values, axis=0)
            self.tick = gaps[0] if self.tick is None else self.tick
            self.rising = self.rising[(np.abs(gaps - self.tick) < self.tick / 2).all(axis=0)[self.rising]]
            self.count += 1

    def check(self, stream: str) -> None:
        if self.count >= FEWEST_ROWS and len(self.rising):
            name = self.names[self.rising[0]]
            raise ValueError(
                f"The column {name!r} of stream {stream!r} rises as steadily as a clock in every sample. "
                + say_which(name, "time", "unused", "feature")
            )


class TargetCopies:
    """Watches for a column, other than a sensor's channel, that follows a target at every step in any unit."""

    def __init__(self, names: Sequence[str], trusted: Sequence[str]) -> None:
        self.names = names
        plain = [not (name in trusted or headings.is_channel(name, names)) for name in names[:_MOST_COLUMNS]]
        self.copies = np.flatnonzero(plain)
        self.steps = 0

    def add(self, values: np.ndarray, targets: np.ndarray) -> None:
        if len(values) != len(targets) or not len(self.copies):
            return
        both = np.hstack([values[:, self.copies], targets]).astype("float64")
        both = both[np.isfinite(both).all(axis=1)]
        if len(both) < 3 or not np.ptp(both[:, len(self.copies) :], axis=0).all():
            return
        both -= both.mean(axis=0)
        own, wanted = np.split(both / np.maximum(np.linalg.norm(both, axis=0), 1e-30), [len(self.copies)], axis=1)
        self.copies = self.copies[np.abs(own.T @ wanted).max(axis=1) > 0.99999]
        self.steps += len(both)

    def check(self, stream: str) -> None:
        if self.steps >= 3 * FEWEST_ROWS and len(self.copies):
            name = self.names[self.copies[0]]
            raise ValueError(
                f"The column {name!r} of stream {stream!r} is a target in other words, so a model would only copy it. "
                + say_which(name, "unused", "feature")
            )


class LeakWatch:
    """All of these for one stream. `trusted` columns are features because the user says so."""

    def __init__(self, names: Sequence[str], trusted: Sequence[str]) -> None:
        self.steady = SteadyColumns(names, trusted)
        self.clocks = ShortClocks(names, trusted)
        self.copies = TargetCopies(names, trusted)

    def check(self, stream: str, notes: Findings) -> None:
        self.steady.check(stream, notes)
        self.clocks.check(stream)
        self.copies.check(stream)


def _told(given: np.ndarray, wanted: np.ndarray) -> float:
    """How well one code tells another: 0 is no better than the commonest, and 1 is always."""
    pairs, counts = np.unique(given * (wanted.max() + 1) + wanted, return_counts=True)
    best = np.zeros(given.max() + 1)
    np.maximum.at(best, pairs // (wanted.max() + 1), counts)
    commonest = np.bincount(wanted).max()
    return float((best.sum() - commonest) / max(len(wanted) - commonest, 1))
