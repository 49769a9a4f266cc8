"""Assigns samples to the training, validation and test splits."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from keras_mmfusion.data.names import as_text
from keras_mmfusion.data.ragged import Ragged

SPLITS = ("train", "valid", "test")
_SYNONYMS = {"training": "train", "testing": "test"} | dict.fromkeys(("val", "validation", "dev", "devel"), "valid")
_HELD_OUT = 0.15


def split_name(name: Any) -> str:
    """Our name for a split, such as "valid" for "Dev"."""
    cleaned = as_text(name).strip().lower()
    return _SYNONYMS.get(cleaned, cleaned)


def named_split(names: np.ndarray, ids: np.ndarray) -> np.ndarray:
    distinct, rows = np.unique(names, return_inverse=True)
    split = np.array([split_name(name) for name in distinct.tolist()])[rows]
    for row in np.flatnonzero(~np.isin(split, SPLITS))[:1]:
        raise ValueError(f"The split of sample {ids[row]} must be one of {list(SPLITS)}, but is '{names[row]}'.")
    return split


def hashes(items: Iterable[Any], salt: Any) -> np.ndarray:
    """64 bits for each item, which depend only on its text and the salt."""
    digests = (hashlib.blake2b(f"{salt}/{item}".encode(errors="replace"), digest_size=8).digest() for item in items)
    return np.frombuffer(b"".join(digests), "<u8")


def content_keys(streams: Mapping[str, Ragged]) -> np.ndarray:
    """For each sample, 64 bits that depend only on the values of its real steps."""
    keys = np.zeros(len(next(iter(streams.values()))), "<u8")
    for stream in streams.values():
        digests = (hashlib.sha256(np.ascontiguousarray(x).tobytes()).digest()[:8] for x in stream.real_steps())
        keys += np.frombuffer(b"".join(digests), "<u8")
    return keys


def draw_by_sample(keys: np.ndarray, classes: np.ndarray | None) -> np.ndarray:
    """70/15/15 of each class, in the order of the keys: test, then valid, then train.

    So a new sample moves at most two others, and never between training and test.
    """
    classes = np.zeros(len(keys), "int64") if classes is None else np.unique(classes, return_inverse=True)[1]
    strata = np.split(np.lexsort((keys, classes)), np.cumsum(np.bincount(classes))[:-1])
    split = np.full(len(keys), "train")
    for rows in strata:
        test, held_out = (int(share * len(rows) + 0.5) for share in (_HELD_OUT, 2 * _HELD_OUT))
        if len(rows) > len(SPLITS):
            held_out = max(held_out, 2)
        else:  # the class can spare one sample at most
            test = held_out * int(keys[rows[-1]] % 2)
        split[rows[:held_out]] = "valid"
        split[rows[:test]] = "test"
    for name, other in (("test", "valid"), ("valid", "test")):
        if name not in split:
            donor = other if np.sum(split == other) > 1 else "train"
            spare = (rows[split[rows] == donor] for rows in strata)
            split[max(spare, key=lambda rows: (len(rows), keys[rows].tolist()))[0]] = name
    return split


def draw_by_group(groups: np.ndarray, classes: np.ndarray | None, seed: int) -> np.ndarray:
    """70/15/15 of the groups. Those that hold one class only, such as patients, are shared out by that class."""
    names, first, unit = np.unique(groups, return_index=True, return_inverse=True)
    strata = None
    if classes is not None:
        strata = np.where(np.bincount(unit, classes != classes[first][unit]) > 0, -1, classes[first])
    return draw_by_sample(hashes(names.tolist(), seed), strata)[unit]


class Spans(NamedTuple):
    """For each sample: its recording, and its start and end there."""

    recordings: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    def overlapping(self, chosen: np.ndarray) -> np.ndarray:
        """Which samples share a moment with any of the chosen ones."""
        found = chosen.copy()
        order = np.lexsort((self.starts, self.recordings))
        for rows in np.split(order, np.flatnonzero(self.recordings[order][1:] != self.recordings[order][:-1]) + 1):
            own = rows[chosen[rows]]
            reach = np.append(-np.inf, np.maximum.accumulate(self.ends[own]))
            found[rows] |= reach[np.searchsorted(self.starts[own], self.ends[rows] - 1e-6)] > self.starts[rows] + 1e-6
        return found


def split_in_time(spans: Spans, classes: np.ndarray | None) -> np.ndarray:
    """The last 15% of each class test, and the 15% before them validate. A sample between two splits has none."""
    order = np.lexsort((spans.ends, spans.starts, spans.recordings))
    strata = [order] if classes is None else [order[classes[order] == c] for c in np.unique(classes)]
    split = np.full(len(order), "train")
    for name, fewest in (("test", 3), ("valid", 2)):
        for rows in strata:
            if len(free := rows[split[rows] == "train"]) >= fewest:
                split[free[-min(max(1, round(_HELD_OUT * len(rows))), len(free) // fewest) :]] = name
        split[spans.overlapping(split == name) & (split == "train")] = ""
    return split


def in_several_splits(values: np.ndarray, split: np.ndarray) -> dict[str, list[str]]:
    """Each id or group that occurs in more than one split, with those splits."""
    found = defaultdict(list)
    for name in SPLITS:
        for value in np.unique(values[split == name]).tolist():
            found[str(value)].append(name)
    return {value: names for value, names in found.items() if len(names) > 1}
