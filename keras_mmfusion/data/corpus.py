"""Every sample of a dataset, before the labels are encoded and the splits are made."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from keras_mmfusion.data.dataset import Dataset, Split, real_anywhere
from keras_mmfusion.data.labels import Labels, column, encode, encode_per_step
from keras_mmfusion.data.names import brief
from keras_mmfusion.data.ragged import Ragged
from keras_mmfusion.data.source import Notes
from keras_mmfusion.data.splitting import SPLITS, in_several_splits, named_split, random_split, split_in_time
from keras_mmfusion.spec import Spec
from keras_mmfusion.tasks import task_of


@dataclass
class Corpus:
    """Columns that the data lacks are None. `counts` has, for each stream, how often each fault was met."""

    streams: dict[str, Ragged]
    uneven: bool
    counts: dict[str, Counter[str]]
    ids: np.ndarray
    labels: Any = None
    split: np.ndarray | None = None
    groups: np.ndarray | None = None
    text: np.ndarray | None = None
    windows: list[tuple[str, float, float]] | None = None
    task: str | None = None
    num_outputs: int | None = None
    class_names: Sequence[str] | None = None
    label_names: Sequence[str] | None = None
    feature_names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    extractors: dict[str, dict[str, Any]] = field(default_factory=dict)
    aligned: bool = False
    notes: Notes = field(default_factory=Notes)
    format: str = "arrays"

    def encoded(self) -> tuple[Spec, np.ndarray]:
        """The spec, and the labels as a split holds them."""
        names = (
            None
            if self.class_names is None
            else tuple(_distinct("class name", np.array(self.class_names, str)).tolist())
        )
        if self.labels is None:
            encoded, names = Labels(np.zeros((len(self.ids), 0), "float32"), "regression", 1), None
        elif self.task == "sequence_regression":
            longest = max(len(np.atleast_1d(targets)) for targets in self.labels)
            steps = max(longest, *(int(stream.lengths.max()) for stream in self.streams.values()))
            encoded = encode_per_step(self.labels, real_anywhere(self.streams, steps), self.ids)
        else:
            labels = column("labels", self.labels, len(self.ids))
            encoded = encode(labels, self.task, names, self.ids)
            if labels[0].size == 1 and encoded.task == "classification":
                outputs = self.num_outputs or len(names or ()) or encoded.num_outputs
                encoded = encoded._replace(num_outputs=outputs)
        names = names or encoded.class_names
        if not names and self.labels is not None and len(self.label_names or ()) == encoded.num_outputs:
            names = tuple(self.label_names or ())
        widths = {name: stream.width for name, stream in self.streams.items()}
        named = {name: self.feature_names[name] for name in widths if name in self.feature_names}
        recipes = {name: self.extractors[name] for name in widths if name in self.extractors}
        spec = Spec(
            widths, encoded.task, encoded.num_outputs, names, self.aligned, feature_names=named, extractors=recipes
        )
        task = task_of(spec)
        if self.labels is not None:
            task.check_labels(spec, encoded.values, self.ids)
        return spec, encoded.values.astype(task.label_dtype, copy=False)

    def split_names(self, classes: np.ndarray | None, seed: int) -> np.ndarray:
        """Each sample's split. A window that belongs to none has an empty name."""
        if self.split is not None:
            return named_split(self.split, self.ids)
        if self.labels is None:
            return np.full(len(self.ids), "test")
        groups = self.groups
        if groups is None and self.windows:
            groups = np.array([recording for recording, _, _ in self.windows])
            if len(set(groups)) < len(SPLITS):
                split = split_in_time(self.windows, classes)
                self.notes.say("With fewer than three recordings, the windows are split in time, not by recording.")
                self.notes.count("Windows left out because they overlap another split's", np.sum(split == ""))
                return split
        return random_split(len(self.ids), groups, classes, seed)

    def to_dataset(self, seed: int) -> Dataset:
        spec, targets = self.encoded()
        classify = spec.task == "classification"
        _distinct("id", self.ids)
        split = self.split_names(targets if classify else None, seed)
        rows = {name: np.flatnonzero(split == name) for name in SPLITS}
        fitted = rows["train"] if len(rows["train"]) else np.arange(len(self.ids))
        spec = replace(spec, lengths=tuple(_usual_length(stream.lengths[fitted]) for stream in self.streams.values()))
        whole = Split("all", spec, self.streams, targets, self.ids, self.groups, np.zeros(0), self.uneven, self.text)
        if classify:
            whole = replace(whole, prior=np.asarray(np.bincount(targets[fitted]).argmax()))
            if unseen := np.setdiff1d(targets, targets[fitted]).tolist():
                names = [spec.class_names[index] for index in unseen] if spec.class_names else unseen
                self.notes.say(f"The classes {names} have no sample in the training split.")
        elif whole.labelled:
            known = whole.select(fitted).target_rows() if spec.per_step else targets[fitted]
            whole = replace(whole, prior=np.asarray(known.mean(axis=0, dtype="float64")))
        if self.groups is not None and (shared := list(in_several_splits(self.groups, split))):
            self.notes.say(f"The groups {brief(shared)} are in more than one split, which can inflate the scores.")
        return Dataset(spec, *(whole.select(rows[name], name) for name in SPLITS))

    def warn(self, stacklevel: int) -> None:
        """Says what was found and decided."""
        messages = []
        for name, stream in self.streams.items():
            counts, of_all = self.counts[name], f"of {len(stream)} samples"
            found = {
                "non_finite": f"has {counts['non_finite']} non-finite values. Each counts as its feature's mean.",
                "absent": f"is missing for {counts['absent']} {of_all}.",
                "zero": f"is all zero in {counts['zero']} {of_all}, where it counts as missing.",
                "zero_kept": f"is all zero in {counts['zero_kept']} {of_all}. If it is missing there, give None.",
                "failed": f"has {counts['failed']} steps with no reading, which are masked.",
            }
            messages += [f"Stream {name!r} {text}" for fault, text in found.items() if counts[fault]]
        for message in messages + self.notes.lines():
            warnings.warn(message, stacklevel=stacklevel + 1)


def _distinct(what: str, values: np.ndarray) -> np.ndarray:
    unique, counts = np.unique(values, return_counts=True)
    if (counts > 1).any():
        raise ValueError(f"The {what} '{unique[counts > 1][0]}' occurs {counts[counts > 1][0]} times.")
    return values


def _usual_length(lengths: np.ndarray) -> int:
    return int(np.percentile(lengths[lengths > 0], 90)) if lengths.any() else 1
