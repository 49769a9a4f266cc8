"""Cuts samples into folds, so that no person, recording or moment is on both sides of one."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np

from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.data.names import brief
from keras_mmfusion.data.overlaps import spans_of
from keras_mmfusion.data.ragged import Ragged
from keras_mmfusion.data.split import Split
from keras_mmfusion.data.splitting import Spans
from keras_mmfusion.tasks import task_of

# One of this many parts validates, which is about the 15% of an ordinary split.
_VALID_PARTS = 7
_TIME = "stretches of time"


@dataclass(frozen=True, eq=False)
class Folds:
    """Samples, each of which is held out once.

    Attributes:
        held_out_in: Each sample's fold, counted from 0.
        units: For each sample, the number of the thing that is independent of the others: its person, say.
        unit: What those things are called, in the plural.
        datasets: For each fold, its `test` samples in order, and the others as `train` and `valid`.
    """

    samples: Split
    held_out_in: np.ndarray
    units: np.ndarray
    unit: str
    datasets: list[Dataset]


def make_folds(samples: Split, folds: Any, seed: int) -> Folds:
    """`folds` is their number, or "group" for one a group. It warns of classes that a fold lacks."""
    if folds != "group" and (isinstance(folds, bool) or not isinstance(folds, Integral) or int(folds) < 2):
        raise ValueError(f"`folds` must be a whole number of at least 2, or 'group', but is {folds!r}.")
    spans = spans_of(samples.require_samples().require_labels())
    unit, units, count = _choose_units(samples, spans, folds)
    held_out_in = _deal(samples, spans, units, count, seed)
    parts = []
    for fold in range(count):
        if not (test := held_out_in == fold).any() or np.sum(rest := _apart_from(test, spans)) < 2:
            raise ValueError(f"{len(samples)} samples are too few for {count} folds that share no data. Use fewer.")
        rows = np.flatnonzero(rest)
        train, valid = _hold_out(samples.select(rows), _some(spans, rows), seed + fold)
        parts.append((rows[train], rows[valid], np.flatnonzero(test)))
    # Validation splits of one size give batches of one shape, which are compiled once.
    sizes = [len(valid) for _, valid, _ in parts]
    size = max(min(sizes), max(sizes) // 2)
    datasets = [_dataset(samples, train, _thinned(samples, valid, size), test) for train, valid, test in parts]
    if units is None:
        _warn(f"There are too few recordings to hold whole ones out, so the {count} folds are {_TIME}.")
    _warn_of_absent_classes(samples, datasets)
    return Folds(samples, held_out_in, held_out_in if units is None else units, unit, datasets)


def fold_rows(samples: Split, count: int, seed: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """For up to `count` folds, the rows that train and those held out. Too few groups are no error, but are shared."""
    if samples.groups is not None and len(np.unique(samples.groups)) < count:
        samples = replace(samples, groups=None)
    spans = spans_of(samples)
    held_out_in = _deal(samples, spans, _choose_units(samples, spans, count)[1], count, seed)
    rows = []
    for held_out in (held_out_in == fold for fold in np.unique(held_out_in)):
        apart = _apart_from(held_out, spans)
        rows.append((np.flatnonzero(apart if apart.any() else ~held_out), np.flatnonzero(held_out)))
    return rows


def one_fold(data: Dataset, held_out: Split, fewest_units: int) -> Folds:
    """A dataset as it is split. The units are the largest things of which `held_out` has enough."""
    kinds = list(_kinds_of_units(held_out, spans_of(held_out)))
    unit, units = next(((unit, units) for unit, units in kinds if units.max() + 1 >= fewest_units), kinds[-1])
    return Folds(held_out, np.zeros(len(held_out), "int64"), units, unit, [data])


def with_validation(samples: Split, seed: int) -> Dataset:
    """The samples as a training and a validation split, drawn as within a fold."""
    return _dataset(samples, *_hold_out(samples, spans_of(samples), seed), np.arange(0))


def pooled(*splits: Split) -> Split:
    """The samples of one dataset's splits, in the order in which they were given or stored."""
    splits = tuple(filter(len, splits)) or splits[:1]
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(split, name) for split in splits])
        for name in ("labels", "ids", "groups", "text", "weights")
        if getattr(splits[0], name) is not None
    }
    streams = {name: _joined([split.streams[name] for split in splits]) for name in splits[0].streams}
    whole = replace(splits[0], name="all", streams=streams, fitted_on=(), **columns)
    return whole.select(np.argsort(np.sum([stream.starts for stream in streams.values()], axis=0), kind="stable"))


def _joined(parts: list[Ragged]) -> Ragged:
    lengths = np.concatenate([part.lengths for part in parts])
    if all(part.values is parts[0].values for part in parts):
        return replace(parts[0], starts=np.concatenate([part.starts for part in parts]), lengths=lengths)
    steps, holes = zip(*(sample for part in parts for sample in part.samples()), strict=True)
    flags = [np.ones(len(own), bool) if known is None else known for own, known in zip(steps, holes, strict=True)]
    real = np.concatenate(flags)
    return Ragged.from_lengths(np.concatenate(steps), lengths, None if real.all() else real, parts[0].frame)


def _numbered(values: np.ndarray) -> np.ndarray:
    return np.unique(values, return_inverse=True)[1]


def _classes(samples: Split) -> np.ndarray:
    """What folds are stratified by. Of several labels, a sample's rarest counts."""
    task = task_of(samples.spec)
    if task.exclusive:
        return samples.labels.ravel()
    if task.has_units:
        return np.zeros(len(samples), "int64")
    has = samples.target_rows() > 0.5
    return np.where(has.any(axis=1), 1 + np.where(has, has.sum(axis=0), np.inf).argmin(axis=1), 0)


def _outputs_shown(samples: Split) -> set[int]:
    """The classes or labels that occur."""
    task, targets = task_of(samples.spec), samples.target_rows()
    return set(np.unique(targets if task.exclusive else np.nonzero(targets > 0.5)[1]).tolist())


def _kinds_of_units(samples: Split, spans: Spans | None) -> Iterator[tuple[str, np.ndarray]]:
    """What could be held out whole, the largest first, each with the number that every sample has."""
    if samples.groups is not None:
        yield "groups", _numbered(samples.groups)
    if spans:
        yield "recordings", _numbered(spans.recordings)
    # Exact copies stay together.
    _, first, twin = np.unique(samples.content_keys, return_index=True, return_inverse=True)
    yield "samples", _numbered(first[twin])


def _choose_units(samples: Split, spans: Spans | None, folds: Any) -> tuple[str, np.ndarray | None, int]:
    """What is held out whole, or None for stretches of time; and the number of folds."""
    unit, units = next(_kinds_of_units(samples, spans))
    found, classes = int(units.max()) + 1, _classes(samples)
    if folds == "group" and unit == "samples":
        raise ValueError("folds='group' needs each sample's group, such as its person: see `groups` of `from_arrays`.")
    if unit == "recordings" and folds != "group":
        one_class_each = 1 < len(np.unique(classes)) == len(np.unique(units + found * classes))
        if found < folds or one_class_each:
            return _TIME, None, int(folds)
    count = max(found, 2) if folds == "group" else int(folds)
    if found < count:
        advice = f" Use at most {found} folds." if found > 1 else ""
        raise ValueError(f"{count} folds need at least {count} different {unit}, but the data has {found}.{advice}")
    return unit, units, count


def _deal(samples: Split, spans: Spans | None, units: np.ndarray | None, count: int, seed: int) -> np.ndarray:
    """Each sample's fold, with about the same share of every class in each."""
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    classes, folds = _classes(samples), np.zeros(len(samples), "int64")
    if units is None:
        assert spans
        order = np.lexsort((spans.starts, spans.recordings))
        for rows in (order[classes[order] == each] for each in np.unique(classes)):
            folds[rows] = np.arange(len(rows)) * count // len(rows)
        return folds
    _, first, sizes = np.unique(units, return_index=True, return_counts=True)
    if len(first) == count:
        return units
    # The splitter for groups is slow, and among very many of them the sizes even out.
    by_size = sizes.max() > 1 and len(first) <= 200 * count
    strata = classes if by_size else classes[first]
    strata = strata * (np.bincount(strata).max() >= count)  # scikit-learn refuses classes that are all too small
    if by_size:
        shuffled = np.random.default_rng(seed).permutation(len(first))[units]
        splits = StratifiedGroupKFold(count).split(strata, strata, shuffled)
    else:
        splits = StratifiedKFold(count, shuffle=True, random_state=seed % 2**32).split(strata, strata)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class")  # `make_folds` names it
        for fold, (_, rows) in enumerate(splits):
            folds[rows] = fold
    return folds if by_size else folds[units]


def _some(spans: Spans | None, rows: np.ndarray) -> Spans | None:
    return spans and Spans(*(part[rows] for part in spans))


def _apart_from(chosen: np.ndarray, spans: Spans | None) -> np.ndarray:
    return ~(spans.overlapping(chosen) if spans else chosen)


def _hold_out(samples: Split, spans: Spans | None, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows that train and that validate. Smaller units are used where larger ones would cost training a class."""
    classes, choices = _classes(samples), []
    for unit, units in _kinds_of_units(samples, spans):
        if (count := min(int(units.max()) + 1, _VALID_PARTS)) < 2:
            continue
        parts = _deal(samples, spans, None if spans and unit == "samples" else units, count, seed)
        for part in np.roll(np.arange(count), -seed):
            train = _apart_from(valid := parts == part, spans)
            if train.any() and valid.any():
                choices.append((len(np.unique(classes[train])), np.flatnonzero(train), np.flatnonzero(valid)))
                if choices[-1][0] == len(np.unique(classes)):
                    return choices[-1][1:]
    if not choices:
        raise ValueError(f"{len(samples)} samples to train on are too few to spare some for validation.")
    return max(choices, key=lambda choice: choice[0])[1:]


def _thinned(samples: Split, rows: np.ndarray, most: int) -> np.ndarray:
    by_class = rows[np.argsort(_classes(samples)[rows], kind="stable")]
    return np.sort(by_class[np.linspace(0, len(rows) - 1, min(most, len(rows))).round().astype("int64")])


def _dataset(samples: Split, *rows: np.ndarray) -> Dataset:
    fitted = samples.select(rows[0])
    known = fitted.target_rows() if samples.spec.per_step else fitted.labels
    samples = replace(samples, prior=task_of(samples.spec).prior(known))
    train, valid, test = map(samples.select, rows, ("train", "valid", "test"))
    return Dataset(samples.spec, train, *(replace(part, fitted_on=(train, valid)) for part in (valid, test)))


def _warn_of_absent_classes(samples: Split, datasets: list[Dataset]) -> None:
    if (task := task_of(samples.spec)).has_units:
        return
    present, names = _outputs_shown(samples), task.output_names(samples.spec)
    consequences = {
        "train": "so it cannot be predicted there",
        "test": "so the metrics that average over them are computed over all folds together",
    }
    for name, consequence in consequences.items():
        absent = [present - _outputs_shown(data[name]) for data in datasets]
        if folds := [number for number, classes in enumerate(absent, 1) if classes]:
            lacking = [names[each] for each in sorted(set().union(*absent))]
            side = "training" if name == "train" else "held-out"
            where = f"the {side} samples of folds {brief(folds)}"
            _warn(f"A {task.output_noun} of {brief(lacking)} is absent from {where}, {consequence}.")


def _warn(message: str) -> None:
    warnings.warn(message, stacklevel=4)
