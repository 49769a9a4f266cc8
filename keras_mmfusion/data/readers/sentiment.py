"""What the files of the sentiment benchmarks share."""

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from keras_mmfusion.data.source import Source

STREAMS = ("text", "audio", "vision")
MOSEI_LABELS = ("sentiment", "happy", "sad", "anger", "surprise", "disgust", "fear")
sentiment_source = partial(Source, sentiment=True, zeros_are_missing=True)


def video_of(clip: str) -> str | None:
    """The video in an id such as `video[3]` or `video$_$3`."""
    found = re.fullmatch(r"(.+)(\[\d+\]|\$_\$.+)", clip)
    return found[1] if found else None


def label_rows(labels: Sequence[Any]) -> np.ndarray:
    """Labels of any shape as [samples, columns]. A missing one becomes NaN."""
    rows = [np.ravel(np.nan if label is None else label) for label in labels]
    for row, label in enumerate(rows):
        if label.shape != rows[0].shape:
            raise ValueError(f"The label of sample {row} has {label.size} values, but the first has {rows[0].size}.")
    return np.array([row.tolist() for row in rows])
