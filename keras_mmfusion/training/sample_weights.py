"""From `class_weight` and `sample_weight` to a weight for each training sample."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np

from keras_mmfusion import checks
from keras_mmfusion.data import Dataset, Split
from keras_mmfusion.data.names import brief
from keras_mmfusion.tasks import task_of


def weighted(data: Dataset, options: Mapping[str, Any]) -> Dataset:
    """The training split gets `weights` with a mean of 1, and loses the samples whose weight is 0."""
    by_class, by_sample = options.get("class_weight"), options.get("sample_weight")
    if by_class is None and by_sample is None:
        return data
    train = data.train.require_samples().require_labels()
    weights = np.ones(len(train)) if train.weights is None else train.weights
    if by_class is not None:
        if options.get("rare_classes"):
            raise ValueError("`class_weight` and `rare_classes` would each favour the rare classes. Give only one.")
        weights = weights * _class_weights(train, by_class)[train.labels]
    if by_sample is not None:
        weights = weights * (_by_name(data, by_sample) if isinstance(by_sample, Mapping) else _listed(train, by_sample))
    if not len(rows := np.flatnonzero(weights)):
        raise ValueError("Every training sample has a weight of 0.")
    kept = (weights[rows] / weights[rows].mean()).astype("float32")
    return replace(data, train=replace(train.select(rows), weights=kept))


def _class_weights(train: Split, stated: Any) -> np.ndarray:
    spec = train.spec
    if not task_of(spec).exclusive:
        raise ValueError(f"`class_weight` is for classification, not {spec.task}. Use `sample_weight`.")
    if isinstance(stated, str) and stated == "balanced":
        return 1 / np.maximum(np.bincount(train.labels, minlength=spec.num_outputs), 1)
    if not isinstance(stated, Mapping):
        raise ValueError(f"`class_weight` must be 'balanced' or a dict from class to weight, but is {stated!r}.")
    names, weights = list(spec.class_names or ()), np.ones(spec.num_outputs)
    indices: dict[Any, int] = {key: index for index in range(spec.num_outputs) for key in (index, str(index))}
    for key, weight in stated.items():
        index = names.index(str(key)) if str(key) in names else indices.get(key)
        if index is None:
            raise ValueError(
                f"`class_weight` has {key!r}, but the classes are 0 to {spec.num_outputs - 1}"
                + (f", named {brief(names, 30)}." if names else ".")
            )
        if isinstance(key, Integral) and indices.get(key, index) != index:
            raise ValueError(
                f"In `class_weight`, {key} could be the class named '{key}' or the one at that index, "
                f"'{names[int(key)]}'. Give the name as text."
            )
        weights[index] = checks.non_negative(f"class_weight[{key!r}]", weight)
    return weights


def _by_name(data: Dataset, stated: Mapping[Any, float]) -> np.ndarray:
    """The keys are groups or, failing that, ids. They may be of any split, so that one dict serves every fold."""
    weights = {str(key): checks.non_negative(f"sample_weight[{key!r}]", value) for key, value in stated.items()}
    splits = data.train, data.valid, data.test
    kinds = ["ids"] if data.train.groups is None else ["ids", "groups"]
    known = {kind: {name for split in splits for name in _names(split, kind)} for kind in kinds}
    fitting = [kind for kind in kinds if known[kind] >= set(weights)]
    if not fitting:
        unknown = min((sorted(set(weights) - names) for names in known.values()), key=len)
        raise ValueError(f"The keys of `sample_weight` must be samples' ids, or groups, but it has {brief(unknown)}.")
    return np.array([weights.get(name, 1.0) for name in _names(data.train, fitting[-1])])


def _names(split: Split, kind: str) -> list[str]:
    names = getattr(split, kind)
    return [] if names is None else list(map(str, names.tolist()))


def _listed(train: Split, stated: Any) -> np.ndarray:
    weights = np.asarray(stated)
    if weights.shape != (len(train),):
        raise ValueError(
            f"`sample_weight` must have a number for each of the {len(train)} training samples, but has shape "
            f"{weights.shape}. A dict by id or by group suits any split."
        )
    if weights.dtype.kind not in "biuf" or not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("`sample_weight` must hold finite numbers of at least 0.")
    return weights
