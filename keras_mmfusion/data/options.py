"""How to read data: what the user says, and what a model brings along."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from numbers import Real
from typing import Any

from keras_mmfusion import checks
from keras_mmfusion.data import limits
from keras_mmfusion.data.reading import Reading
from keras_mmfusion.spec import Spec
from keras_mmfusion.tasks import TASKS

PathLike = str | os.PathLike[str]
ROLES = ("feature", "time", "start", "end", "label", "group", "recording", "id", "split", "unused")
SECONDS = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1.0, "min": 60.0, "h": 3600.0, "days": 86400.0}
# These decide what a sample is, so a model's data must agree with it on them.
CUTTING = ("window", "hop", "align_to")
FOR_TABLES = ("group", "roles", "time_unit", "time_zone", "day_first", "rate")
_KEPT = (*CUTTING, *FOR_TABLES, "label", "seed", "keep_zeros", "keep_padding", "sentiment")


@dataclass(frozen=True, kw_only=True)
class Options:
    """How to read data. Each overrules a part of `Dataset.reading`, and most data needs none.

    Attributes:
        format: One of `list_formats()`. By default the content tells.
        task, class_names, seed, sentiment: As for `from_arrays`.
        aligned: Whether step i of every stream is the same moment. By default the format tells.
        label: The label column, or several, by name; or by number where they have no names.
        group: The column of a table that names each sample's group, such as the person.
        roles: A dict from a column's name to what it is: "feature", "time", "start", "end", "label", "group",
            "recording", "id", "split" or "unused".
        split: A dict from each split's name to its ids or groups; or a table of them with a `split` column; or one
            split's name, which then gets every sample.
        streams: The streams to read. The default is all.
        columns: A dict from stream name to the columns to use. `*` matches any text.
        time_unit: Of times whose heading names none: "ns", "us", "ms", "s", "min", "h" or "days". Or a dict of
            them by stream, with "labels" for the label table.
        time_zone: Of dates that name none, such as "Europe/Oslo" or "+01:00".
        day_first: Whether 01/02/2024 is in February. It is needed only if no date tells.
        rate: The steps per second of streams that have no times, or a dict of them by stream.
        align_to: The timed stream onto whose steps the others are averaged.
        window, hop: Cut timed streams into windows of this length, this far apart. By default they do not overlap.
        word_vectors: For files with words: a dict from word to vector, or a text file in GloVe's format.
        keep_padding: Treat every stored step as real, as models from `interop.from_torch` need.
        keep_zeros: Whether a sample's stream that holds only zeros is a reading, or else is missing. By default it
            is a reading, except in the sentiment benchmarks' files.
        labelled: False ignores the labels, or their absence. Samples with no named split are then in `test`.
        like: A model, or its `spec`. The data is read as the model's was, with columns and classes in its order.
        max_memory: The most memory for the data, in GB. The default is half of what is free.
    """

    format: str | None = None
    task: str | None = None
    class_names: Sequence[str] | None = None
    seed: int | None = None
    sentiment: bool | None = None
    aligned: bool | None = None
    label: str | int | Sequence[str | int] | None = None
    group: str | None = None
    roles: Mapping[str, str] | None = None
    split: Mapping[str, Collection[Any]] | PathLike | None = None
    streams: Sequence[str] | None = None
    columns: Mapping[str, Sequence[str]] | None = None
    time_unit: str | Mapping[str, str] | None = None
    time_zone: str | None = None
    day_first: bool | None = None
    rate: float | Mapping[str, float] | None = None
    align_to: str | None = None
    window: float | None = None
    hop: float | None = None
    word_vectors: Mapping[str, Any] | PathLike | None = None
    keep_padding: bool | None = None
    keep_zeros: bool | None = None
    labelled: bool = True
    like: Spec | None = None
    max_memory: float | None = None

    def __post_init__(self) -> None:
        if self.task is not None:
            checks.one_of("task", self.task, TASKS)
        for name in ("window", "hop", "rate", "max_memory"):
            for value in _values(getattr(self, name)):
                if not (isinstance(value, Real) and 0 < float(value) < float("inf")):
                    raise ValueError(f"`{name}` must be a positive number, but is {value!r}.")
        for unit in _values(self.time_unit):
            checks.one_of("time_unit", unit, SECONDS)
        if not isinstance(self.roles, Mapping | None):
            raise ValueError(f"`roles` must be a dict from a column's name to its role, but is {self.roles!r}.")
        for name, role in (self.roles or {}).items():
            checks.one_of(f"roles[{name!r}]", role, ROLES)
        if self.hop and not self.window:
            raise ValueError("`hop` is the distance between windows, so it needs `window`.")
        if isinstance(self.streams, str):
            raise ValueError(f"`streams` must be a list of names, but is {self.streams!r}.")
        if self.like is not None and not isinstance(self.like, Spec):
            raise ValueError(f"`like` must be a model or its `spec`, but is a {type(self.like).__name__}.")

    @property
    def per_step(self) -> bool:
        return self.task == "sequence_regression"

    @property
    def label_columns(self) -> list[str]:
        chosen = [self.label] if isinstance(self.label, str | int) else self.label
        return [str(name) for name in chosen or ()]

    @cached_property
    def trained(self) -> Reading:
        """The reading of the model that `like` names. It is empty if there is none."""
        return Reading.of(self.like) if self.like else Reading()

    @cached_property
    def memory_cap(self) -> float:
        return limits.memory_cap(self.max_memory)

    @property
    def column_patterns(self) -> dict[str, Sequence[str]]:
        return {name: [own] if isinstance(own, str) else own for name, own in (self.columns or {}).items()}

    def wants(self, stream: str) -> bool:
        return self.streams is None or stream in (*self.streams, self.align_to)

    def for_stream(self, option: str, stream: str | None) -> Any:
        value = getattr(self, option)
        return value.get(stream) if isinstance(value, Mapping) else value

    def is_inherited(self, option: str) -> bool:
        """Whether the option is the model's. It then applies only where the data has a use for it."""
        return option in self.trained.options and self.trained.options[option] == getattr(self, option)

    def kept(self) -> dict[str, Any]:
        """The options that a model takes along."""
        return {name: getattr(self, name) for name in _KEPT if getattr(self, name) is not None}


def _values(option: Any) -> Collection[Any]:
    return option.values() if isinstance(option, Mapping) else [] if option is None else [option]


def make_options(given: Mapping[str, Any]) -> Options:
    known = [option.name for option in fields(Options)]
    if unknown := [name for name in given if name not in known]:
        raise ValueError(f"There is no option {unknown}. The options are {known}.")
    given = {name: value for name, value in given.items() if value is not None}
    if "like" not in given:
        return Options(**given)
    like = Options(like=getattr(given["like"], "spec", given["like"])).like
    assert like is not None
    trained = Reading.of(like)
    bound = {"hop": trained.options.get("window")} | trained.options
    for name in CUTTING:
        if bound.get(name) is not None and given.get(name, bound[name]) != bound[name]:
            raise ValueError(
                f"The model was trained with {name}={bound[name]!r}, not {given[name]!r}. Leave the option out."
            )
    usual = {"task": like.task, "aligned": like.aligned, "streams": list(like.streams)} | trained.options
    return Options(**{**usual, **given, "like": like})
