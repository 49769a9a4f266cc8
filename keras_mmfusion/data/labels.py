"""Works out the task from labels, and encodes them."""

from typing import Any, NamedTuple

import numpy as np

from keras_mmfusion import checks
from keras_mmfusion.data.names import brief, fold
from keras_mmfusion.data.streams import to_numbers
from keras_mmfusion.tasks import TASKS

MAX_CLASSES = 100_000


class Labels(NamedTuple):
    values: np.ndarray
    task: str
    num_outputs: int
    class_names: tuple[str, ...] | None = None


def is_blank(cell: Any) -> bool:
    """Whether this is what a table's empty cell is read as: None, NaN, NA or spaces."""
    if hasattr(cell, "__len__"):
        return isinstance(cell, str) and not cell.strip()
    try:
        return bool(cell is None or cell != cell)
    except TypeError:  # pandas's NA is neither equal nor unequal to itself
        return True


def column(what: str, values: Any, count: int) -> np.ndarray:
    """One entry for each sample, none of them missing."""
    if np.ndim(values) == 0 or len(values) != count:
        raise ValueError(f"There are {count} samples, but {np.size(values)} {what}.")
    if isinstance(values, np.ndarray) and values.dtype.kind in "biuf" and not np.isnan(values).any():
        return values
    # Checked item by item, because NumPy would turn a NaN among strings into the text "nan".
    for row, item in enumerate(np.asarray(values, dtype=object).reshape(count, -1).tolist()):
        if any(map(is_blank, item)):
            raise ValueError(f"The {what} have no value for sample {row}.")
    array = np.asarray(np.asarray(values).tolist())
    return np.char.decode(array) if array.dtype.kind == "S" else array


def encode(labels: np.ndarray, task: str | None, class_names: tuple[str, ...] | None, ids: np.ndarray) -> Labels:
    """Class indices [N] for classification. Otherwise float32: [N] for one target, or [N, outputs]."""
    if labels.ndim > 1 and labels.size == len(labels):
        labels = labels.reshape(-1)
    if labels.ndim > 2:
        raise ValueError(
            f"Labels must have shape [samples] or [samples, outputs], but have {labels.shape}. "
            "For targets at every step, pass task='sequence_regression'."
        )
    is_text = labels.dtype.kind == "U"
    if task is None and labels.ndim == 1 and len(class_names or ()) > 1:
        task = "classification"
    task = checks.one_of("task", task, TASKS) if task else _infer_task(labels)
    if is_text and (task != "classification" or labels.ndim > 1):
        raise ValueError(f"Text labels must be one class name a sample, but these are for {task}: {labels[0]}.")
    if task != "classification":
        return Labels(labels.astype("float32"), task, labels[0].size)
    if is_text:
        names = class_names or tuple(np.unique(labels).tolist())
        return Labels(class_indices(labels, names, ids), task, len(names), names)
    if labels.ndim == 2:
        if not _is_one_hot(labels):
            raise ValueError("For classification, rows of labels must be one-hot. Is the task 'multilabel'?")
        return Labels(labels.argmax(axis=1), task, labels.shape[1])
    # Labels that are out of range or not whole are left for `Task.check_labels` to name.
    return Labels(labels, task, int(np.clip(labels.max(), 1, MAX_CLASSES - 1)) + 1)


def class_indices(labels: np.ndarray, names: tuple[str, ...], ids: np.ndarray) -> np.ndarray:
    index_of = {spell(name): index for spell in (fold, str) for index, name in enumerate(names)}
    indices = np.array([index_of.get(label, index_of.get(fold(label), -1)) for label in labels.tolist()], "int32")
    for row in np.flatnonzero(indices < 0)[:1]:
        raise ValueError(
            f"The label '{labels[row]}' of sample {ids[row]} is not one of the classes {brief(names, 30)}."
        )
    return indices


def encode_per_step(labels: Any, real: np.ndarray, ids: np.ndarray) -> Labels:
    """Float32 [samples, steps, outputs], with zeros wherever `real` [samples, steps] says that no stream is."""
    values = None
    for row, item in enumerate(labels):
        targets = to_numbers(f"The label of sample {ids[row]}", item)
        targets = targets[:, None] if targets.ndim == 1 else targets
        if values is None and targets.ndim == 2:
            values = np.zeros((*real.shape, targets.shape[1]), "float32")
        if values is None or targets.shape[1:] != values.shape[2:] or real[row, len(targets) :].any():
            raise ValueError(
                f"The label of sample {ids[row]} must hold the same targets for each of its {real[row].sum()} "
                f"steps, but has shape {np.shape(item)}."
            )
        values[row, : len(targets)] = np.where(real[row, : len(targets), None], targets, 0)
    assert values is not None
    return Labels(values, "sequence_regression", values.shape[2])


def _is_one_hot(labels: np.ndarray) -> bool:
    return bool(np.isin(labels, (0, 1)).all() and (labels.sum(axis=1) == 1).all())


def _infer_task(labels: np.ndarray) -> str:
    if labels.ndim == 2 and labels.dtype.kind != "U":
        if _is_one_hot(labels):
            return "classification"
        return "multilabel" if np.isin(labels, (0, 1)).all() else "regression"
    if labels.dtype.kind == "f":
        return "regression"
    if labels.dtype.kind in "iu" and (labels.min() < 0 or labels.max() >= 2 * len(np.unique(labels)) + 2):
        raise ValueError(
            f"Integer labels are class indices from 0, but these are out of range: {len(np.unique(labels))} "
            f"values from {labels.min()} to {labels.max()}. Pass task='regression' if they are scores, or "
            "turn them into strings if they name classes."
        )
    return "classification"
