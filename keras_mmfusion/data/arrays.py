"""Builds a `Dataset` from arrays in memory."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.data.frames import input_columns, pair_by_index, stated_in_frames
from keras_mmfusion.data.labels import column, is_blank, label_column
from keras_mmfusion.data.leaks import SteadyColumns
from keras_mmfusion.data.names import as_text, positions
from keras_mmfusion.data.options import Options
from keras_mmfusion.data.ragged import Ragged, count_non_finite
from keras_mmfusion.data.reading import Reading
from keras_mmfusion.data.sample_set import SampleSet
from keras_mmfusion.data.source import Findings
from keras_mmfusion.data.split import real_anywhere
from keras_mmfusion.data.streams import common_lengths, join_by_name, steps_first, to_streams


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
    text: Any = None,
    extractors: Mapping[str, Any] | None = None,
    sentiment: bool = False,
    channels_first: bool | Sequence[str] | None = None,
    roles: Mapping[str, str] | None = None,
) -> Dataset:
    """Builds a dataset from arrays or ragged lists.

    Args:
        inputs: For each stream, an array [samples, steps, features], or a list of [steps, features] arrays in
            which None is a missing stream. Data frames in a list are joined by their column names.
            Images are [samples, steps, height, width, channels], and uint8 stays uint8.
            A step with no finite value is masked. Series are paired with the other arguments by their index.
        labels: Class names or indices [samples], or numbers [samples] or [samples, outputs]. For
            "sequence_regression", an array [samples, steps, outputs] or a list of [steps, outputs] arrays.
            Where a sample has several targets, NaN or None is one that is not known.
        masks: For some streams, [samples, steps] or a ragged list: nonzero where a step is real.
        split: "train", "valid" or "test" for each sample. The default is a random 70/15/15 split.
        groups: A group, such as the person, for each sample. The random split keeps each on one side.
        task: By default, text, integers and one-hot rows mean "classification", other rows of 0 and 1 mean
            "multilabel", and floats mean "regression". "sequence_regression" must be named, and implies `aligned`.
        aligned: Whether step i of every stream is the same moment.
        ids: A distinct id for each sample. The default is its index.
        class_names: A name for each class index or output. For text labels it fixes their order.
        seed: The seed of the random split.
        text: Each sample's transcript.
        extractors: For the streams that one of `mmf.features` made, that extractor. A model that is trained on
            the dataset keeps its config, and can then predict from clips or sentences.
        sentiment: Whether the labels are sentiment scores from -3 to 3, so that `evaluate` adds their accuracies.
        channels_first: Whether samples are [features, steps], as in aeon and sktime; or the streams whose are.
        roles: For data frames, whose clocks and ids are not inputs: "feature" or "unused" for a column's name.
    """
    per_step = task == "sequence_regression"
    notes, reading = Findings(), Reading(options={"sentiment": True} if sentiment else {})
    if isinstance(inputs, Mapping):
        described = {"labels": labels, "split": split, "groups": groups, "ids": ids, "text": text}
        kinds = {"stream": inputs, "mask": masks or {}}
        paired = pair_by_index(
            {f"{kind} {name!r}": x for kind, own in kinds.items() for name, x in own.items()} | described
        )
        inputs, masks = ({name: paired[f"{kind} {name!r}"] for name in own} for kind, own in kinds.items())
        labels, split, groups, ids, text = (paired[name] for name in described)
        given = inputs
        inputs = _prepared(given, channels_first, Options(roles=roles), extractors or (), notes, reading)
        groups = stated_in_frames("group", given, reading) if groups is None else groups
        split = stated_in_frames("split", given, reading) if split is None else split
    inputs, feature_names = join_by_name(inputs, {})
    streams, uneven = to_streams(inputs, masks, aligned or per_step, keep_positions=per_step)
    count = len(next(iter(streams.values())))
    if not hasattr(labels, "__len__") or isinstance(labels, str) or (per_step and len(labels) != count):
        raise ValueError(f"There are {count} samples, so `labels` must be a list or an array of that length.")
    if unknown := [name for name in extractors or () if name not in streams]:
        raise ValueError(f"There are extractors for {unknown}, but the streams are {list(streams)}.")
    if text is not None and (isinstance(text, str) or len(text) != count):
        raise ValueError(f"There are {count} samples, so `text` must be a list of that length.")
    found = SampleSet(
        _trim_to_targets(streams, labels) if per_step else streams,
        uneven,
        counts={name: _count_faults(stream) for name, stream in streams.items()},
        ids=np.arange(count) if ids is None else column("ids", ids, count),
        labels=labels,
        own_ids=ids is not None,
        split=None if split is None else column("split names", split, count),
        groups=None if groups is None else column("groups", groups, count),
        text=None if text is None else np.array(["" if is_blank(item) else as_text(item) for item in text], object),
        extractors={name: x.to_config() if hasattr(x, "to_config") else x for name, x in (extractors or {}).items()},
        task=task,
        class_names=class_names,
        label_names=_column_names(labels),
        feature_names=feature_names,
        aligned=aligned or per_step,
        notes=notes,
        reading=reading,
    )
    for name, columns in () if per_step else feature_names.items():
        steady, stream = SteadyColumns(columns, list(roles or ())), streams[name]
        rows = np.flatnonzero(stream.lengths)
        spans = np.stack([stream.starts, stream.starts + stream.lengths])[:, rows]
        steady.add(stream.values, spans, list(label_column(labels, count)[rows]))
        steady.check(name, notes)
    data = found.to_dataset(seed)
    found.warn(stacklevel=2)
    return data


def _prepared(
    inputs: Mapping[str, Any],
    channels_first: Any,
    options: Options,
    extracted: Collection[str],
    notes: Findings,
    reading: Reading,
) -> dict[str, Any]:
    """The streams with their steps first, and data frames with only their features."""
    swapped = [name for name in inputs if channels_first is True and not name.endswith("_mask")]
    swapped = swapped if isinstance(channels_first, bool | None) else list(channels_first)
    positions(swapped, list(inputs), "`channels_first` names streams, but the data")
    reading.options |= {"channels_first": swapped} if swapped else {}
    prepared = dict(inputs)
    for name, samples in inputs.items():
        samples = list(samples) if hasattr(samples, "reindex") and samples.ndim == 1 else samples
        shape: Any = getattr(samples, "shape", ())
        looks_swapped = len(shape) == 3 and max(10 * shape[1], 50) <= shape[2]
        if name in swapped:
            samples = steps_first(samples)
        elif isinstance(samples, list | tuple) and any(hasattr(sample, "columns") for sample in samples):
            samples, reading.columns[f"columns of {name}"] = input_columns(name, samples, options, notes)
        elif looks_swapped and channels_first is None and name not in extracted:
            notes.say(
                f"Stream {name!r} is read as {shape[1]} steps of {shape[2]} features. If it is [samples, channels, "
                "steps], as in aeon and sktime, pass channels_first=True. False says that it is not."
            )
        prepared[name] = samples
    return prepared


def _column_names(labels: Any) -> list[str] | None:
    names = list(getattr(labels, "columns", ()))
    return names if names and all(isinstance(name, str) for name in names) else None


def _count_faults(stream: Ragged) -> Counter[str]:
    counts: Counter[str] = Counter()
    for steps in filter(len, stream.real_steps()):
        counts["non_finite"] += count_non_finite(steps)
        counts["zero_kept"] += steps.shape[1] > 1 and not steps.any()
    return counts


def _trim_to_targets(streams: dict[str, Ragged], labels: Any) -> dict[str, Ragged]:
    """Cuts the padding on the right. Every other step stays where its target is."""
    lengths = common_lengths(streams)
    real = real_anywhere(streams, int(lengths.max()))
    ends = (real * np.arange(1, real.shape[1] + 1)).max(axis=1, initial=0)
    padded_to = lengths.max() if getattr(labels, "ndim", 1) > 1 else 0
    for row, targets in enumerate(labels):
        if lengths[row] and len(np.atleast_1d(targets)) > max(lengths[row], padded_to):
            raise ValueError(f"Sample {row} has {lengths[row]} steps, but targets for {len(targets)}.")
    return {name: replace(stream, lengths=np.minimum(stream.lengths, ends)) for name, stream in streams.items()}
