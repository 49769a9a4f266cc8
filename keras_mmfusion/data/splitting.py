"""Assigns samples to the training, validation and test splits."""

import numpy as np

SPLITS = ("train", "valid", "test")
_SYNONYMS = {"training": "train", "val": "valid", "validation": "valid", "dev": "valid", "testing": "test"}
_HELD_OUT = 0.15


def named_split(names: np.ndarray) -> np.ndarray:
    cleaned = [str(name).strip().lower() for name in names]
    split = np.array([_SYNONYMS.get(name, name) for name in cleaned])
    for row in np.flatnonzero(~np.isin(split, SPLITS))[:1]:
        raise ValueError(f"The split of sample {row} must be one of {list(SPLITS)}, but is '{names[row]}'.")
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
