"""Describes a dataset, faults included."""

from collections import Counter
from dataclasses import asdict
from typing import Any

import numpy as np

from keras_mmfusion.data.loading import read_samples
from keras_mmfusion.data.options import PathLike, make_options
from keras_mmfusion.data.sample_set import SampleSet
from keras_mmfusion.data.split import real_anywhere
from keras_mmfusion.data.splitting import SPLITS, in_several_splits
from keras_mmfusion.spec import Spec
from keras_mmfusion.tasks import task_of


def inspect(path: PathLike, **options: Any) -> dict[str, Any]:
    """The format, splits, streams and labels of what `load` reads with these options, as plain values.

    It keeps no stream in memory. Repeated ids and an unclear task, which `load` refuses, are reported.
    """
    chosen = make_options(options)
    found = read_samples(path, chosen, store=lambda: None)
    problems = []
    spec, targets, split = None, None, np.full(len(found.ids), "all")
    try:
        spec, targets = found.encoded() if found.labels is not None else (None, None)
    except ValueError as error:
        problems.append(str(error))
    try:
        if found.split is not None or found.labels is not None:
            split = found.split_names(targets if spec and task_of(spec).exclusive else None, chosen.seed or 0)
    except ValueError as error:
        problems.append(str(error))
    if spec and targets is not None:
        found.describe(spec, targets)
    rows = {name: split == name for name in (*SPLITS, "all") if name in split}
    return {
        "format": found.reading.format,
        "reading": asdict(found.reading),
        "splits": {name: int(own.sum()) for name, own in rows.items()},
        "splits_drawn": found.split is None and "all" not in rows,
        "aligned": found.aligned,
        "streams": {name: _stream(found, name) for name in found.streams},
        "task": spec and spec.task,
        "labels": _balance(found, spec, targets, rows) if spec and targets is not None else {},
        "repeated_ids": [str(name) for name, count in Counter(found.ids.tolist()).items() if count > 1],
        "ids_in_several_splits": in_several_splits(found.ids, split),
        "groups": None if found.groups is None else len(set(found.groups.tolist())),
        "groups_in_several_splits": {} if found.groups is None else in_several_splits(found.groups, split),
        "notes": found.notes.lines(),
        "problems": problems,
    }


def _stream(found: SampleSet, name: str) -> dict[str, Any]:
    stream, counts = found.streams[name], found.counts[name]
    present = stream.lengths[stream.lengths > 0] if stream.lengths.any() else np.zeros(1)
    sides = [side for side in ("left", "right") if counts[side]]
    return {
        "width": stream.width,
        **({"frame": list(stream.frame)} if stream.frame else {}),
        "lengths": {"min": int(present.min()), "median": float(np.median(present)), "max": int(present.max())},
        "padding": "both" if len(sides) > 1 else sides[0] if sides else "none",
        "non_finite": counts["non_finite"],
        "masked_steps": counts["failed"],
        "empty": int(np.sum(stream.lengths == 0)),
        "all_zero": counts["zero"],
    }


def _balance(
    found: SampleSet, spec: Spec, targets: np.ndarray, rows: dict[str, np.ndarray]
) -> dict[str, dict[str, Any]]:
    """For each class or label, its samples in each split. For each target, its range and mean there."""
    names = spec.class_names or [str(number) for number in range(spec.num_outputs)]
    balance: dict[str, dict[str, Any]] = {name: {} for name in names}
    real = real_anywhere(found.streams, targets.shape[1]) if spec.per_step else None
    for split, own in rows.items():
        values = targets[own].reshape(own.sum(), -1) if real is None else targets[own][real[own]]
        cells: list[Any]
        if task_of(spec).exclusive:
            cells = np.bincount(values[:, 0], minlength=len(names)).tolist()
        elif not task_of(spec).has_units:
            cells = (values > 0.5).sum(axis=0).tolist()
        else:
            known = [np.zeros(1) if np.isnan(x).all() else x[~np.isnan(x)] for x in values.T]
            cells = [
                {"min": float(x.min()), "mean": float(x.mean(dtype="float64")), "max": float(x.max())} for x in known
            ]
        for name, cell in zip(names, cells, strict=True):
            balance[name][split] = cell
    return balance
