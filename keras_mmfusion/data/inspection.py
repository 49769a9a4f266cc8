"""Describes a dataset, faults included."""

from collections import Counter
from typing import Any

import numpy as np

from keras_mmfusion.data.corpus import Corpus
from keras_mmfusion.data.dataset import real_anywhere
from keras_mmfusion.data.loading import make_options, read_corpus
from keras_mmfusion.data.source import PathLike
from keras_mmfusion.data.splitting import SPLITS, in_several_splits
from keras_mmfusion.spec import Spec


def inspect(path: PathLike, **options: Any) -> dict[str, Any]:
    """The format, splits, streams and labels of what `load` reads with these options, as plain values.

    It keeps no stream in memory. Repeated ids and an unclear task, which `load` refuses, are reported.
    """
    chosen = make_options(options)
    corpus = read_corpus(path, chosen, store=lambda: None)
    problems = []
    spec, targets, split = None, None, np.full(len(corpus.ids), "all")
    try:
        spec, targets = corpus.encoded() if corpus.labels is not None else (None, None)
    except ValueError as error:
        problems.append(str(error))
    try:
        if corpus.split is not None or corpus.labels is not None:
            split = corpus.split_names(targets if spec and spec.task == "classification" else None, chosen.seed)
    except ValueError as error:
        problems.append(str(error))
    rows = {name: split == name for name in (*SPLITS, "all") if name in split}
    return {
        "format": corpus.format,
        "splits": {name: int(own.sum()) for name, own in rows.items()},
        "splits_drawn": corpus.split is None and "all" not in rows,
        "aligned": corpus.aligned,
        "streams": {name: _stream(corpus, name) for name in corpus.streams},
        "task": spec and spec.task,
        "labels": _balance(corpus, spec, targets, rows) if spec and targets is not None else {},
        "repeated_ids": [str(name) for name, count in Counter(corpus.ids.tolist()).items() if count > 1],
        "ids_in_several_splits": in_several_splits(corpus.ids, split),
        "groups": None if corpus.groups is None else len(set(corpus.groups.tolist())),
        "groups_in_several_splits": {} if corpus.groups is None else in_several_splits(corpus.groups, split),
        "notes": corpus.notes.lines(),
        "problems": problems,
    }


def _stream(corpus: Corpus, name: str) -> dict[str, Any]:
    stream, counts = corpus.streams[name], corpus.counts[name]
    present = stream.lengths[stream.lengths > 0] if stream.lengths.any() else np.zeros(1)
    sides = [side for side in ("left", "right") if counts[side]]
    return {
        "width": stream.width,
        "lengths": {"min": int(present.min()), "median": float(np.median(present)), "max": int(present.max())},
        "padding": "both" if len(sides) > 1 else sides[0] if sides else "none",
        "non_finite": counts["non_finite"],
        "masked_steps": counts["failed"],
        "empty": int(np.sum(stream.lengths == 0)),
        "all_zero": counts["zero"],
    }


def _balance(corpus: Corpus, spec: Spec, targets: np.ndarray, rows: dict[str, np.ndarray]) -> dict[str, dict[str, Any]]:
    """For each class or label, its samples in each split. For each target, its range and mean there."""
    names = spec.class_names or [str(number) for number in range(spec.num_outputs)]
    found: dict[str, dict[str, Any]] = {name: {} for name in names}
    real = real_anywhere(corpus.streams, targets.shape[1]) if spec.per_step else None
    for split, own in rows.items():
        values = targets[own].reshape(own.sum(), -1) if real is None else targets[own][real[own]]
        if spec.task == "classification":
            cells = np.bincount(values[:, 0], minlength=len(names)).tolist()
        elif spec.task == "multilabel":
            cells = (values > 0.5).sum(axis=0).tolist()
        else:
            cells = [
                {"min": float(x.min()), "mean": float(x.mean(dtype="float64")), "max": float(x.max())}
                for x in (values.T if len(values) else np.zeros((len(names), 1)))
            ]
        for name, cell in zip(names, cells, strict=True):
            found[name][split] = cell
    return found
