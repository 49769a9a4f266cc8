"""Works out the task from labels, and encodes them: one encoder for arrays and for every format."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from keras_mmfusion import checks
from keras_mmfusion.data.names import brief, fold
from keras_mmfusion.data.streams import to_numbers
from keras_mmfusion.tasks import TASKS

_FEW_VALUES = 20
Names = tuple[str, ...] | None


class Labels(NamedTuple):
    values: np.ndarray
    task: str
    num_outputs: int
    class_names: Names = None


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
    kind = values.dtype.kind if isinstance(values, np.ndarray) else "O"
    if (kind in "biuf" and not np.isnan(values).any()) or (kind == "U" and (np.char.strip(values) != "").all()):
        return values
    # Checked item by item, because NumPy would turn a NaN among strings into the text "nan".
    for row, item in enumerate(np.asarray(values, dtype=object).reshape(count, -1).tolist()):
        if any(map(is_blank, item)):
            raise ValueError(f"The {what} have no value for sample {row}.")
    array = np.asarray(np.asarray(values).tolist())
    return np.char.decode(array) if array.dtype.kind == "S" else array


def label_column(labels: Any, count: int) -> np.ndarray:
    """Like `column`, but where a sample has several numbers, a blank becomes NaN: a target that is not known."""
    if np.ndim(labels) != 2 or np.shape(labels)[0] != count or np.shape(labels)[1] < 2:
        return column("labels", labels, count)
    cells = np.asarray(labels)
    if cells.dtype.kind == "f":
        return cells
    if cells.dtype.kind == "O" and (blank := np.vectorize(is_blank, otypes=[bool])(cells)).any():
        return to_numbers("`labels`", np.where(blank, np.nan, cells))
    return column("labels", labels, count)


def from_cells(cells: list[Any], task: str | None) -> tuple[list[Any], str | None]:
    """The labels of stretches of time, as numbers if they all spell one, and their task: whole numbers are classes."""
    try:
        numbers = [float(str(cell).replace(",", ".")) for cell in cells]
    except ValueError:
        return cells, task
    if task in (None, "classification") and all(number.is_integer() for number in numbers):
        return list(map(int, numbers)), "classification"
    return (cells if task == "classification" else numbers), task


def encode(labels: np.ndarray, task: str | None, names: Names, ids: np.ndarray, say: Callable[[str], None]) -> Labels:
    """Class indices [N] for classification. Otherwise float32: [N] for one target, or [N, outputs]."""
    if labels.ndim > 1 and labels.size == len(labels):
        labels = labels.reshape(-1)
    if labels.ndim > 2:
        raise ValueError(
            f"Labels must have shape [samples] or [samples, outputs], but have {labels.shape}. "
            "For targets at every step, pass task='sequence_regression'."
        )
    if task is not None:
        checks.one_of("task", task, TASKS)
    if labels.ndim == 1 and task == "multilabel" and len(names or ()) > 1:
        labels = labels.astype(str)
    if labels.dtype.kind == "U":
        if labels.ndim > 1 or (task and TASKS[task].has_units):
            raise ValueError(f"Text labels must be one class name a sample, but these are for {task}: {labels[0]}.")
        return _encode_text(labels, task, names, ids)
    task = task or ("classification" if labels.ndim == 1 and len(names or ()) > 1 else _infer_task(labels, say))
    if task == "multilabel" and np.isnan(labels).any() and not (labels == 0).any():
        raise ValueError("The labels have blanks but no 0. A blank is a label that is not known, so write 0 for 'no'.")
    if not TASKS[task].exclusive:
        return Labels(labels.astype("float32"), task, labels[0].size, names)
    if labels.ndim == 2:
        for row in np.flatnonzero(np.isnan(labels).any(axis=1))[:1]:
            raise ValueError(f"The labels are one-hot classes, but have no value for sample {ids[row]}.")
        if not _is_one_hot(labels):
            raise ValueError("For classification, rows of labels must be one-hot. Is the task 'multilabel'?")
        return Labels(labels.argmax(axis=1), task, labels.shape[1], names)
    distinct, indices = np.unique(labels, return_inverse=True)
    spelled = tuple(str(int(x)) for x in distinct.tolist() if float(x).is_integer())
    if names and len(spelled) == len(distinct) and set(spelled) <= set(names):
        return Labels(class_indices(np.array(spelled), names, None)[indices], task, len(names), names)
    # Labels that are out of range or not whole are left for `Task.check_labels` to name.
    if names or len(spelled) < len(distinct) or set(spelled) <= set(map(str, range(max(len(spelled), 2)))):
        return Labels(labels, task, len(names or ()) or max(len(distinct), 2), names)
    if len(spelled) == 1:  # a model needs two outputs, and `Split.like` finds the class by its number
        return Labels(indices + 1, task, 2, ("0", *spelled))
    return Labels(indices, task, len(spelled), spelled)


def _encode_text(labels: np.ndarray, task: str | None, stated: Names, ids: np.ndarray) -> Labels:
    """Class names; or for cells such as "happy|surprised", a row of 0 and 1 each."""
    unique, rows = np.unique(labels, return_inverse=True)
    cells: list[str] = unique.tolist()
    parts = {cell: [part.strip() for part in re.split("[|;,]", cell) if part.strip()] for cell in cells}
    uses = Counter(part for own in parts.values() for part in set(own))
    lists = [c for c, own in parts.items() if len(own) > 1 and ("," not in c or max(map(uses.__getitem__, own)) > 1)]
    if task is None and lists and not set(lists) <= set(stated or ()):
        if commas := [cell for cell in lists if "," in cell]:
            raise ValueError(f"{commas[0]!r} may be one class or several. Give the task: classification or multilabel.")
        task = "multilabel"
    names = stated or tuple(sorted(uses) if task == "multilabel" else cells)
    spellings: dict[str, str] = {}
    for name in () if stated else names:
        if (other := spellings.setdefault(fold(name).rstrip("."), name)) != name:
            raise ValueError(
                f"The labels {other!r} and {name!r} differ only in spelling. "
                "Spell them alike, or list the classes in `class_names`."
            )
    if task != "multilabel":
        return Labels(class_indices(labels, names, ids), "classification", len(names), names)
    if unknown := [name for name in uses if fold(name) not in map(fold, names)]:
        raise ValueError(f"The labels {brief(unknown)} are not among {brief(names, 30)}.")
    present = [[fold(name) in map(fold, own) for name in names] for own in parts.values()]
    return Labels(np.array(present, "float32")[rows], task, len(names), names)


def class_indices(labels: np.ndarray, names: tuple[str, ...], ids: np.ndarray | None) -> np.ndarray:
    """With no `ids` to name in an error, an unknown class is -1."""
    index_of = {spell(name): index for spell in (fold, str) for index, name in enumerate(names)}
    distinct, rows = np.unique(labels, return_inverse=True)
    indices = np.array([index_of.get(x, index_of.get(fold(x), -1)) for x in distinct.tolist()], "int32")[rows]
    if ids is not None and (indices < 0).any():
        row = indices.argmin()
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


def _infer_task(labels: np.ndarray, say: Callable[[str], None]) -> str:
    if labels.ndim == 2:
        known = ~np.isnan(labels)
        if known.any() and _is_one_hot(labels[known.any(axis=1)]):
            return "classification"
        return "multilabel" if known.any() and np.isin(labels[known], (0, 1)).all() else "regression"
    values = np.unique(labels)
    found = f"{len(values)} whole numbers from {values[0]:g} to {values[-1]:g}"
    if labels.dtype.kind == "f":
        if 1 < len(values) <= _FEW_VALUES and np.isfinite(values).all() and not (values % 1).any():
            say(f"The labels are floats, so the task is regression. They are {found}: for classes, give `task`.")
        return "regression"
    if values[0] < 0 or values[-1] >= 2 * len(values) + 2:
        raise ValueError(
            f"The labels are {found}, which is out of range for class indices. Pass task='regression' if they are "
            "scores, or task='classification' if they name classes."
        )
    if len(values) > 2 and (values[0] or values[-1] >= len(values)):
        say(f"The labels are {found}, so the task is classification. For ratings, give task='regression'.")
    return "classification"
