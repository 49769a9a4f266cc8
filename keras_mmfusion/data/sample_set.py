"""Every sample of a dataset, before the labels are encoded and the splits are made."""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from keras_mmfusion.data import splitting
from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.data.labels import Labels, encode, encode_per_step, label_column
from keras_mmfusion.data.names import brief
from keras_mmfusion.data.ragged import Ragged
from keras_mmfusion.data.reading import Reading
from keras_mmfusion.data.source import Findings
from keras_mmfusion.data.split import Split, real_anywhere
from keras_mmfusion.data.splitting import SPLITS, Spans
from keras_mmfusion.spec import Spec
from keras_mmfusion.tasks import task_of

_FEWEST_TO_SPARE = 20


@dataclass
class SampleSet:
    """Columns that the data lacks are None.

    Attributes:
        counts: For each stream, how often each fault was met.
        own_ids: Whether the ids are the data's, and not row numbers.
        origins: The file or folder of each sample's recording, where one may hold several.
        draws_valid: Whether validation samples are drawn from the named training split.
        num_outputs: Given only if the labels are encoded already.
    """

    streams: dict[str, Ragged]
    uneven: bool
    counts: dict[str, Counter[str]]
    ids: np.ndarray
    labels: Any = None
    split: np.ndarray | None = None
    groups: np.ndarray | None = None
    text: np.ndarray | None = None
    own_ids: bool = True
    spans: Spans | None = None
    origins: np.ndarray | None = None
    draws_valid: bool = False
    task: str | None = None
    num_outputs: int | None = None
    class_names: Sequence[str] | None = None
    label_names: Sequence[str] | None = None
    feature_names: dict[str, tuple[str, ...]] = field(default_factory=dict)
    extractors: dict[str, dict[str, Any]] = field(default_factory=dict)
    aligned: bool = False
    notes: Findings = field(default_factory=Findings)
    reading: Reading = field(default_factory=Reading)

    def encoded(self) -> tuple[Spec, np.ndarray]:
        """The spec, and the labels as a split holds them."""
        stated = self.class_names
        names = None if stated is None else tuple(_distinct("class name", np.array(stated, str)).tolist())
        if self.labels is None:
            encoded, names = Labels(np.zeros((len(self.ids), 0), "float32"), "regression", 1), None
        elif self.task == "sequence_regression":
            longest = max(len(np.atleast_1d(targets)) for targets in self.labels)
            steps = max(longest, *(int(stream.lengths.max()) for stream in self.streams.values()))
            encoded = encode_per_step(self.labels, real_anywhere(self.streams, steps), self.ids)
        elif self.num_outputs and self.task:
            encoded = Labels(self.labels, self.task, self.num_outputs)
        else:
            encoded = encode(label_column(self.labels, len(self.ids)), self.task, names, self.ids, self.notes.say)
        names = names or encoded.class_names
        if not names and self.labels is not None and len(self.label_names or ()) == encoded.num_outputs:
            names = tuple(self.label_names or ())
        widths = {name: stream.width for name, stream in self.streams.items()}
        named = {name: self.feature_names[name] for name in widths if name in self.feature_names}
        configs = {name: self.extractors[name] for name in widths if name in self.extractors}
        frames = {name: stream.frame for name, stream in self.streams.items() if stream.frame}
        by_stream: dict[str, Any] = {"feature_names": named, "extractors": configs, "frames": frames}
        spec = Spec(widths, encoded.task, encoded.num_outputs, names, self.aligned, **by_stream)
        task = task_of(spec)
        if self.labels is not None:
            task.check_labels(spec, encoded.values, self.ids)
        return spec, encoded.values.astype(task.label_dtype, copy=False)

    def split_names(self, classes: np.ndarray | None, seed: int) -> np.ndarray:
        """Each sample's split. A window that belongs to none has an empty name."""
        if self.split is not None:
            split = splitting.named_split(self.split, self.ids).astype("U5")
            if self.draws_valid and "valid" not in split and "test" in split and self.labels is not None:
                self._draw_valid(split, classes, seed)
            return split
        if self.labels is None:
            self.reading.split = "none: every sample is in test"
            return np.full(len(self.ids), "test")
        self.reading.drawn = True
        if self.groups is not None and len(np.unique(self.groups)) == 1:
            self.notes.say("All samples are of one group, so the scores say nothing about others.")
            self.groups = None
        if self.groups is None:
            wholes = [x for x in (self.origins, self.spans and self.spans.recordings) if x is not None]
            units = next((x for x in wholes if _can_divide(x, classes)), None)
            if units is None and self.spans:
                return self._split_in_time(self.spans, classes)
            self.groups = units if units is not None and len(np.unique(units)) < len(units) else None
        unit = "sample" if self.groups is None else "group"
        if (count := len(self.ids if self.groups is None else np.unique(self.groups))) < len(SPLITS):
            raise ValueError(
                f"With {count} {unit}s, a split would be empty: at least 3 are needed. "
                "Or name each sample's split with `split`."
            )
        self.reading.split = f"drawn 70/15/15 from {count} {unit}s, with seed {seed}"
        if self.groups is not None:
            return splitting.draw_by_group(self.groups, classes, seed)
        names = self.ids if self.own_ids else splitting.content_keys(self.streams)
        return splitting.draw_by_sample(splitting.hashes(names.tolist(), seed), classes)

    def _draw_valid(self, split: np.ndarray, classes: np.ndarray | None, seed: int) -> None:
        """Training needs a validation split, so it is taken from the training split, if that can spare one."""
        train = split == "train"
        units = self.groups if self.groups is not None else self.spans.recordings if self.spans else None
        if units is None:
            units = self.ids if self.own_ids else splitting.content_keys(self.streams)
        if np.sum(train) >= _FEWEST_TO_SPARE and len(np.unique(units[train])) >= len(SPLITS):
            drawn = splitting.draw_by_group(units[train], None if classes is None else classes[train], seed)
            split[train] = np.where(drawn == "valid", "valid", "train")
            self.reading.split += f", with 15% of train drawn for valid, with seed {seed}"
            self.notes.say("The data names no validation samples, so 15% of the training split is drawn for that.")

    def _split_in_time(self, spans: Spans, classes: np.ndarray | None) -> np.ndarray:
        split = splitting.split_in_time(spans, classes)
        self.reading.split = "in time: the last 15% of each class test, and the 15% before them validate"
        self.notes.say("There are too few recordings to hold some out, so the samples are split in time.")
        self.notes.count("Samples left out because they overlap another split's", np.sum(split == ""))
        if "test" not in split:
            raise ValueError(
                f"{len(split)} samples of so few recordings leave none to test on. Cut them with `window`, "
                "or name each sample's split with `split`."
            )
        return split

    def describe(self, spec: Spec, targets: np.ndarray) -> None:
        """Completes the reading."""
        if self.labels is not None:
            names = f" {brief(spec.class_names)}" if spec.class_names else ""
            self.reading.task = f"{spec.task}, {spec.num_outputs} {task_of(spec).output_noun} outputs{names}"
            # The formats of MOSI and MOSEI also carry other targets, such as SIMS's scores from -1 to 1.
            targets_named = list(spec.class_names or ["sentiment"] * (spec.num_outputs == 1))
            scored = spec.task == "regression" and "sentiment" in targets_named
            values = targets.reshape(len(targets), -1)[:, targets_named.index("sentiment")] if scored else np.zeros(1)
            self.reading.sentiment &= bool((values < 0).any() and 1 < np.nanmax(np.abs(values)) <= 3)
            self.reading.sentiment = self.reading.options.get("sentiment", self.reading.sentiment)

    def to_dataset(self, seed: int) -> Dataset:
        spec, targets = self.encoded()
        task = task_of(spec)
        _distinct("id", self.ids)
        split = self.split_names(targets if task.exclusive else None, seed)
        self.describe(spec, targets)
        rows = {name: np.flatnonzero(split == name) for name in SPLITS}
        fitted = rows["train"] if len(rows["train"]) else np.arange(len(self.ids))
        lengths = tuple(_usual_length(stream.lengths[fitted]) for stream in self.streams.values())
        spec = replace(spec, lengths=lengths, reading=self.reading.to_json())
        whole = Split("all", spec, self.streams, targets, self.ids, self.groups, np.zeros(0), self.uneven, self.text)
        if whole.labelled:
            known = whole.select(fitted).target_rows() if spec.per_step else targets[fitted]
            whole = replace(whole, prior=task.prior(known))
            self._check_known(spec, whole.target_rows(), known)
        if task.exclusive and (unseen := np.setdiff1d(targets, targets[fitted]).tolist()):
            names = [spec.class_names[index] for index in unseen] if spec.class_names else unseen
            self.notes.say(f"The classes {names} have no sample in the training split.")
        if self.split is not None:
            self._check_stated(split)
        train, valid, test = (whole.select(rows[name], name) for name in SPLITS)
        return Dataset(spec, train, *(replace(part, fitted_on=(train, valid)) for part in (valid, test)))

    def _check_known(self, spec: Spec, targets: np.ndarray, trained: np.ndarray) -> None:
        if not (missing := np.isnan(targets)).any():
            return
        if missing.all():
            raise ValueError("Every target is missing.")
        self.notes.say(f"{missing.sum():,} of {missing.size:,} targets are missing. The loss and the scores skip them.")
        names = np.array(task_of(spec).output_names(spec))
        if unseen := names[np.isnan(trained).all(axis=0)].tolist():
            self.notes.say(f"The training split has no value of {brief(unseen)}, so a model cannot learn that.")

    def _check_stated(self, split: np.ndarray) -> None:
        if self.groups is not None and (shared := list(splitting.in_several_splits(self.groups, split))):
            self.notes.say(f"The groups {brief(shared)} are in more than one split, which can inflate the scores.")
        if self.spans:
            shared_steps = np.sum(self.spans.overlapping(split == "train") & (split != "train"))
            self.notes.count("Held-out samples that the named split lets overlap training samples", shared_steps)

    def warn(self, stacklevel: int) -> None:
        """Says what was found and decided."""
        messages = []
        for name, stream in self.streams.items():
            counts, of_all = self.counts[name], f"of {len(stream)} samples"
            found = {
                "non_finite": f"has {counts['non_finite']} non-finite values. Each counts as its feature's mean.",
                "absent": f"is missing for {counts['absent']} {of_all}.",
                "zero": f"is all zero in {counts['zero']} {of_all}, where it counts as missing.",
                "zero_kept": f"is all zero in {counts['zero_kept']} {of_all}, which is a reading. "
                "To mean a missing stream, give None or, for files, keep_zeros=False (--zeros-missing).",
                "failed": f"has {counts['failed']} steps with no reading, which are masked.",
            }
            messages += [f"Stream {name!r} {text}" for fault, text in found.items() if counts[fault]]
        for message in messages + self.notes.lines():
            warnings.warn(message, stacklevel=stacklevel + 1)


def _can_divide(recordings: np.ndarray, classes: np.ndarray | None) -> bool:
    """Whether whole recordings can be held out: there are three, and some class is in more than one."""
    names, unit = np.unique(recordings, return_inverse=True)
    if classes is None or len(names) < len(SPLITS):
        return len(names) >= len(SPLITS)
    return len(np.unique(unit + len(names) * classes.astype("int64"))) > len(np.unique(classes))


def _distinct(what: str, values: np.ndarray) -> np.ndarray:
    unique, counts = np.unique(values, return_counts=True)
    if (counts > 1).any():
        raise ValueError(f"The {what} '{unique[counts > 1][0]}' occurs {counts[counts > 1][0]} times.")
    return values


def _usual_length(lengths: np.ndarray) -> int:
    return int(np.percentile(lengths[lengths > 0], 90)) if lengths.any() else 1
