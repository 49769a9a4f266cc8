"""Builds a `Dataset` from arrays in memory."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from keras_mmfusion.data.dataset import Dataset, Split
from keras_mmfusion.data.labels import column, encode
from keras_mmfusion.data.ragged import Ragged
from keras_mmfusion.data.splitting import SPLITS, named_split, random_split
from keras_mmfusion.data.streams import to_streams
from keras_mmfusion.spec import Spec


def from_arrays(
    inputs: Mapping[str, Any],
    labels: Any,
    *,
    masks: Mapping[str, Any] | None = None,
    split: Any = None,
    groups: Any = None,
    task: str | None = None,
    aligned: bool = False,
    ids: Any = None,
    class_names: Sequence[str] | None = None,
    seed: int = 0,
) -> Dataset:
    """Builds a dataset from arrays or ragged lists.

    Args:
        inputs: For each stream, an array [samples, steps, features], or a list of [steps, features] arrays in
            which None is a missing stream.
        labels: Class names or indices [samples], or numbers [samples] or [samples, outputs].
        masks: For some streams, [samples, steps] or a ragged list: nonzero where a step is real.
        split: "train", "valid" or "test" for each sample. The default is a random 70/15/15 split.
        groups: A group, such as the person, for each sample. The random split keeps each on one side.
        task: By default, text, integers and one-hot rows mean "classification", other rows of 0 and 1 mean
            "multilabel", and floats mean "regression".
        aligned: Whether step i of every stream is the same moment.
        ids: A distinct id for each sample. The default is its index.
        class_names: A name for each class index or output. For text labels it fixes their order.
        seed: The seed of the random split.
    """
    streams, uneven = to_streams(inputs, masks, aligned)
    count = len(next(iter(streams.values())))
    names = None if class_names is None else tuple(_distinct("class name", np.array(class_names, str)).tolist())
    encoded = encode(column("labels", labels, count), task, names)
    names = names or encoded.class_names
    classify = encoded.task == "classification"
    widths = {name: stream.width for name, stream in streams.items()}
    spec = Spec(widths, encoded.task, len(names) if classify and names else encoded.num_outputs, names, aligned)
    spec.check_labels(encoded.values)
    targets = encoded.values.astype("int32" if classify else "float32")

    ids = np.arange(count) if ids is None else _distinct("id", column("ids", ids, count))
    groups = None if groups is None else column("groups", groups, count)
    if split is None:
        split = random_split(count, groups, targets if classify else None, seed)
    else:
        split = named_split(column("split names", split, count))
    rows = {name: np.flatnonzero(split == name) for name in SPLITS}
    fitted = rows["train"] if len(rows["train"]) else np.arange(count)
    spec = replace(spec, lengths=tuple(_usual_length(stream.lengths[fitted]) for stream in streams.values()))
    _report_non_finite(streams)
    if classify:
        _report_unseen_classes(spec, targets, fitted)

    prior = np.bincount(targets[fitted]).argmax() if classify else targets[fitted].mean(axis=0, dtype="float64")
    everything = Split("all", spec, streams, targets, ids, groups, np.asarray(prior), uneven)
    return Dataset(spec, *(everything.select(rows[name], name) for name in SPLITS))


def _distinct(what: str, values: np.ndarray) -> np.ndarray:
    unique, counts = np.unique(values, return_counts=True)
    if (counts > 1).any():
        raise ValueError(f"The {what} '{unique[counts > 1][0]}' occurs {counts[counts > 1][0]} times.")
    return values


def _usual_length(lengths: np.ndarray) -> int:
    return int(np.percentile(lengths[lengths > 0], 90)) if lengths.any() else 1


def _report_non_finite(streams: Mapping[str, Ragged]) -> None:
    for name, stream in streams.items():
        if count := sum(steps.size - np.isfinite(steps).sum() for steps in stream.real_steps()):
            message = f"Stream {name!r} has {count} non-finite values. Each counts as its feature's mean."
            warnings.warn(message, stacklevel=3)


def _report_unseen_classes(spec: Spec, classes: np.ndarray, training_rows: np.ndarray) -> None:
    if unseen := np.setdiff1d(classes, classes[training_rows]).tolist():
        names = [spec.class_names[index] for index in unseen] if spec.class_names else unseen
        warnings.warn(f"The classes {names} have no sample in the training split.", stacklevel=3)
