"""What a reader gives back: samples, or recordings with the places where they are cut."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from keras_mmfusion.data.reading import Reading
from keras_mmfusion.spec import Frame

# The stream in which a reader hands over the targets of "sequence_regression".
TARGET = "target"


class Notation(NamedTuple):
    """How a file writes its times: as numbers in a unit of `time_unit`, as "durations", or as "dates" in a zone."""

    unit: str = "s"
    zone: Any = None


class RawStream(NamedTuple):
    """One stream of a sample or recording.

    Attributes:
        times: Each step's moment [steps], or its interval [steps, 2].
        clock: What they count: "utc", "local" (dates with no zone), "of day", "seconds", or "unknown" units.
        keeps_holes: Whether masked steps between real ones keep their places, which nothing else would tell.
        frame: The shape of the image that each step was, if `values` has been made flat.
    """

    values: np.ndarray
    real: np.ndarray | None = None
    columns: tuple[str, ...] | None = None
    times: np.ndarray | None = None
    file: str | None = None
    clock: str | None = None
    units: tuple[str, ...] | None = None
    keeps_holes: bool = False
    notation: Notation | None = None
    frame: Frame | None = None

    def rows(self, rows: np.ndarray | slice) -> "RawStream":
        values, real, times = (None if x is None else x[rows] for x in (self.values, self.real, self.times))
        return self._replace(values=np.asarray(values), real=real, times=times)


class RawSample(NamedTuple):
    """A sample that needs no cutting. A stream that is not in `streams` is missing."""

    id: Any
    streams: dict[str, RawStream]
    label: Any = None
    split: str | None = None
    group: Any = None
    text: str | None = None
    file: str | None = None


class Segment(NamedTuple):
    """A labelled part of a recording. With no start and end it is the whole.

    `origin` is the file or folder, where one holds several recordings. `clock` is as for a stream.
    """

    recording: Any
    start: float = -np.inf
    end: float = np.inf
    label: Any = None
    split: str | None = None
    group: Any = None
    id: Any = None
    file: str | None = None
    text: str | None = None
    origin: str | None = None
    clock: str | None = None


def until_next(recording: str, starts: Sequence[float], labels: Sequence[str], end: float) -> list[Segment]:
    """Annotations that have only a moment last until the next, or until the recording's end."""
    marks = sorted(zip(starts, labels, strict=True), key=lambda mark: mark[0])
    spans = zip(marks, [*(start for start, _ in marks[1:]), end], strict=False)
    return [Segment(recording, start, stop, label) for (start, label), stop in spans if start < min(stop, end)]


class Recording(NamedTuple):
    """Streams on one clock, with the labelled segments that their own files give."""

    name: str
    streams: dict[str, RawStream]
    segments: Sequence[Segment] = ()


class Cut(NamedTuple):
    """Samples that share the steps of one recording.

    Attributes:
        owners: Each sample's segment.
        rows: For each stream, each sample's first step and the step after its last: [2, samples].
        spans: Each sample's start and end [2, samples], if it is a part of the recording.
    """

    streams: dict[str, RawStream]
    segments: Sequence[Segment]
    owners: np.ndarray
    rows: dict[str, np.ndarray]
    spans: np.ndarray | None = None

    @classmethod
    def whole(cls, streams: dict[str, RawStream], segments: Sequence[Segment]) -> "Cut":
        lengths = {name: len(np.atleast_1d(stream.values)) for name, stream in streams.items()}
        rows = {name: np.array([[0] * len(segments), [length] * len(segments)]) for name, length in lengths.items()}
        return cls(streams, segments, np.arange(len(segments)), rows)


class Findings(dict[str, int | None]):
    """What a reader decided or repaired, and how often. `load` gives each as a warning."""

    def say(self, message: str) -> None:
        self[message] = None

    def count(self, what: str, count: int = 1) -> None:
        if count:
            self[what] = (self.get(what) or 0) + int(count)

    def lines(self) -> list[str]:
        return [text if count is None else f"{text}: {count}." for text, count in self.items()]


@dataclass
class Source:
    """A reader's result.

    Attributes:
        streams: The streams' names, in order. If it is empty, they are whichever the samples have.
        task, class_names, aligned, sentiment: As far as the format tells them.
        label_names: The names of the label columns.
        usual_label: The label column that is used if none is chosen. The default is all.
        labels_are_cells: Whether the labels are text from a file, which may spell numbers.
        padded: Whether the steps that are not real at a sample's ends are padding.
        zeros_are_missing: Whether the format writes a missing stream as zeros.
        draws_valid: Whether validation samples are drawn if only training and test samples are named.
        takes: Those options, of the ones that only some formats have, that the reader has applied.
        extractors: The config of each stream that is extracted from raw media.
        rates: For each stream, the rate of each recording; None where it has no steady clock.
    """

    format: str
    streams: Sequence[str] = ()
    samples: Iterable[RawSample | Cut] = ()
    notes: Findings = field(default_factory=Findings)
    task: str | None = None
    class_names: Sequence[str] | None = None
    aligned: bool = False
    sentiment: bool = False
    label_names: Sequence[str] | None = None
    usual_label: int | None = None
    labels_are_cells: bool = False
    padded: bool = False
    zeros_are_missing: bool = False
    draws_valid: bool = False
    takes: Collection[str] = ()
    extractors: dict[str, dict[str, Any]] = field(default_factory=dict)
    rates: dict[str, list[float | None]] = field(default_factory=lambda: defaultdict(list))
    reading: Reading = field(default_factory=Reading)
