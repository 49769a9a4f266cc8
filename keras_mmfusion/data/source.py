"""What a reader is given, and what it gives back: samples, one at a time."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from keras_mmfusion import checks
from keras_mmfusion.spec import Spec
from keras_mmfusion.tasks import TASKS

PathLike = str | os.PathLike[str]
# The stream in which a reader hands over the targets of "sequence_regression".
TARGET = "target"


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to read data. None is needed for a benchmark file.

    Attributes:
        task, class_names, seed: As for `from_arrays`.
        aligned: Whether step i of every stream is the same moment. By default the format tells.
        label: The label column, or several, by name; or by number where they have no names.
        group: The column of a table that names each sample's group, such as the person.
        split: A dict from each split's name to its ids or groups; or a table of them with a `split` column; or one
            split's name, which then gets every sample.
        streams: The streams to read. The default is all.
        columns: For streams in text files, a dict from stream name to the columns to use. `*` matches any text.
        align_to: The timed stream onto whose steps the others are averaged.
        window, hop: Cut timed streams into windows of this length, this far apart. By default they do not overlap.
        word_vectors: For files with words: a dict from word to vector, or a text file in GloVe's format.
        keep_padding: Treat every stored step as real, as models from `interop.from_torch` need.
        keep_zeros: A sample's stream that holds only zeros is a reading, not a missing stream.
        labelled: False ignores the labels, or their absence. Samples with no named split are then in `test`.
        like: A model's `spec`. It sets the task, and the columns and classes are put in its order.
    """

    task: str | None = None
    class_names: Sequence[str] | None = None
    seed: int = 0
    aligned: bool | None = None
    label: str | int | Sequence[str | int] | None = None
    group: str | None = None
    split: Mapping[str, Collection[Any]] | PathLike | None = None
    streams: Sequence[str] | None = None
    columns: Mapping[str, Sequence[str]] | None = None
    align_to: str | None = None
    window: float | None = None
    hop: float | None = None
    word_vectors: Mapping[str, Any] | PathLike | None = None
    keep_padding: bool = False
    keep_zeros: bool = False
    labelled: bool = True
    like: Spec | None = None

    def __post_init__(self) -> None:
        if self.task is not None:
            checks.one_of("task", self.task, TASKS)
        for name, value in (("window", self.window), ("hop", self.hop)):
            if value is not None and not (isinstance(value, Real) and 0 < float(value) < np.inf):
                raise ValueError(f"`{name}` must be a positive number, but is {value!r}.")
        if self.hop and not self.window:
            raise ValueError("`hop` is the distance between windows, so it needs `window`.")
        if isinstance(self.streams, str):
            raise ValueError(f"`streams` must be a list of names, but is {self.streams!r}.")
        if self.like is not None and not isinstance(self.like, Spec):
            raise ValueError(f"`like` must be a model's `spec`, but is a {type(self.like).__name__}.")

    @property
    def per_step(self) -> bool:
        return self.task == "sequence_regression"

    @property
    def label_columns(self) -> list[str]:
        chosen = [self.label] if isinstance(self.label, str | int) else self.label
        return [str(name) for name in chosen or ()]

    def wants(self, stream: str) -> bool:
        return self.streams is None or stream in (*self.streams, self.align_to)


class RawStream(NamedTuple):
    """One stream of a sample or recording. `times` holds each step's moment [steps], or its interval [steps, 2]."""

    values: np.ndarray
    real: np.ndarray | None = None
    columns: tuple[str, ...] | None = None
    times: np.ndarray | None = None
    file: str | None = None

    def rows(self, rows: np.ndarray | slice) -> "RawStream":
        values, real, times = (None if x is None else x[rows] for x in (self.values, self.real, self.times))
        return self._replace(values=np.asarray(values), real=real, times=times)


class RawSample(NamedTuple):
    """A stream that is not in `streams` is missing. `window` is the recording, start and end of a window."""

    id: Any
    streams: dict[str, RawStream]
    label: Any = None
    split: str | None = None
    group: Any = None
    text: str | None = None
    file: str | None = None
    window: tuple[str, float, float] | None = None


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
        streams: The streams' names, in order.
        task, class_names, aligned: As far as the format tells them.
        label_names: The names of the label columns.
        usual_label: The label column that is used if none is chosen. The default is all.
        padded: Whether the steps that are not real at a sample's ends are padding.
        zeros_are_readings: Whether a stream of nothing but zeros is real.
        takes: Those options, of the ones that only some formats have, that the reader has applied.
        extractors: The config of each stream that is extracted from raw media.
    """

    format: str
    streams: Sequence[str]
    samples: Iterable[RawSample]
    notes: Findings = field(default_factory=Findings)
    task: str | None = None
    class_names: Sequence[str] | None = None
    aligned: bool = False
    label_names: Sequence[str] | None = None
    usual_label: int | None = None
    padded: bool = False
    sentiment: bool = False
    zeros_are_readings: bool = False
    takes: Collection[str] = ()
    extractors: dict[str, dict[str, Any]] = field(default_factory=dict)
