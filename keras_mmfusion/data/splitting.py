"""Assigns samples to the training, validation and test splits."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_mmfusion.data.names import as_text

SPLITS = ("train", "valid", "test")
_SYNONYMS = {"training": "train", "val": "valid", "validation": "valid", "dev": "valid", "testing": "test"}
_HELD_OUT = 0.15


def split_name(name: Any) -> str:
    """Our name for a split, such as "valid" for "Dev"."""
    cleaned = as_text(name).strip().lower()
    return _SYNONYMS.get(cleaned, cleaned)


def named_split(names: np.ndarray, ids: np.ndarray) -> np.ndarray:
    split = np.array([split_name(name) for name in names.tolist()])
    for row in np.flatnonzero(~np.isin(split, SPLITS))[:1]:
        raise ValueError(f"The split of sample {ids[row]} must be one of {list(SPLITS)}, but is '{names[row]}'.")
    return split


def random_split(count: int, groups: np.ndarray | None, classes: np.ndarray | None, seed: int) -> np.ndarray:
    """About 70/15/15: of the groups if there are any, and otherwise of each class."""
    unit_of = np.arange(count) if groups is None else np.unique(groups, return_inverse=True)[1]
    units = unit_of.max() + 1
    if units < len(SPLITS):
        raise ValueError(
            f"With {units} {'samples' if groups is None else 'groups'}, a split would be empty: "
            "at least 3 are needed. Or name each sample's split with `split`."
        )
    order = np.random.default_rng(seed).permutation(units)
    if groups is None and classes is not None:
        # Spread each class evenly along the order, with its first member at the training end.
        place = np.empty(units)
        for members in np.split(order[np.argsort(classes[order], kind="stable")], np.cumsum(np.bincount(classes))):
            place[members] = np.arange(len(members)) / max(len(members) - 0.5, 1)
        order = order[np.argsort(place[order], kind="stable")]
    held_out = max(1, round(_HELD_OUT * units))
    split = np.full(units, "train")
    split[order[-2 * held_out :: 2]] = "valid"
    split[order[1 - 2 * held_out :: 2]] = "test"
    return split[unit_of]


def split_in_time(windows: Sequence[tuple[str, float, float]], classes: np.ndarray | None) -> np.ndarray:
    """The first 70% of each class's windows train, and the last 15% test. No two splits share a moment."""
    order = np.array(sorted(range(len(windows)), key=windows.__getitem__))
    split = np.full(len(windows), "train")
    for members in [order] if classes is None else [order[classes[order] == c] for c in np.unique(classes)]:
        if len(members) >= len(SPLITS):
            held_out = max(1, round(_HELD_OUT * len(members)))
            split[members[-2 * held_out :]] = "valid"
            split[members[-held_out:]] = "test"
    reach: dict[tuple[str, str], float] = defaultdict(lambda: -np.inf)
    for row in order:
        recording, start, end = windows[row]
        if any(reach[recording, other] > start + 1e-6 for other in SPLITS if other != split[row]):
            split[row] = ""
        else:
            reach[recording, split[row]] = max(end, reach[recording, split[row]])
    return split


def in_several_splits(values: np.ndarray, split: np.ndarray) -> dict[str, list[str]]:
    """Each id or group that occurs in more than one split, with those splits."""
    found = defaultdict(set)
    for value, name in zip(values.tolist(), split.tolist(), strict=True):
        found[str(value)].add(name)
    named = {value: [name for name in SPLITS if name in names] for value, names in found.items()}
    return {value: names for value, names in named.items() if len(names) > 1}
