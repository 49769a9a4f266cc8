"""Reads the pickles of MulT and MultiBench: for each split, padded arrays with no lengths."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_mmfusion.data.options import Options
from keras_mmfusion.data.readers.padding import find_spans, padded_steps
from keras_mmfusion.data.readers.pickles import join_splits, pickled_text
from keras_mmfusion.data.readers.sentiment import MOSEI_LABELS, STREAMS, label_rows, sentiment_source, video_of
from keras_mmfusion.data.source import RawSample, Source

_IEMOCAP_LABELS = ("neutral", "happy", "sad", "angry")


def read_mult(parts: Mapping[str, Any], options: Options) -> Source:
    columns, splits = join_splits(parts, [*STREAMS, "id", *(["labels"] if options.labelled else [])])
    streams = {name: columns[name] for name in STREAMS if name in columns}
    spans, aligned = find_spans(streams)
    source = sentiment_source("MulT or MultiBench pickle", list(streams), aligned=aligned, padded=True)
    ids = [[pickled_text(field) for field in np.ravel(fields)] for fields in columns.get("id", ())]
    labels = _labels(columns["labels"], source, options) if "labels" in columns else None
    source.samples = (
        RawSample(
            "_".join(ids[row]) if ids else None,
            {name: padded_steps(streams[name][row], *spans[name][row]) for name in streams},
            None if labels is None else labels[row],
            split,
            (video_of(ids[row][0]) or (ids[row][0] if len(ids[row]) > 1 else "_".join(ids[row]))) if ids else None,
        )
        for row, split in enumerate(splits)
    )
    return source


def _labels(given: list[Any], source: Source, options: Options) -> np.ndarray:
    labels = label_rows(given)
    if labels.dtype.kind not in "biuf":
        return labels
    if np.shape(given[0]) == (len(_IEMOCAP_LABELS), 2):
        pairs = labels.reshape(len(labels), -1, 2)
        present = np.where(np.isfinite(pairs).all(axis=2), pairs.argmax(axis=2), np.nan)
        # A clip has one emotion of the four, so most answers are "no". Some copies put "yes" first.
        if np.nanmean(present) > 0.5:
            present = 1 - present
            source.notes.say("Most of these IEMOCAP labels are [0, 1], so [1, 0] is read as the emotion being present.")
        source.task, source.label_names = "multilabel", _IEMOCAP_LABELS
        return present
    values = set(np.unique(labels[~np.isnan(labels)] if labels.shape[1] > 1 else labels).tolist())
    if labels.shape[1] == 1 and values in ({0, 1}, {-1, 1}) and options.task in (None, "classification"):
        source.task = "classification"  # humour and sarcasm
        return (labels >= 1).astype("int32")
    is_mosei = labels.shape[1] == len(MOSEI_LABELS)
    if labels.shape[1] > 1 and not values <= {0, 1} and (is_mosei or np.ndim(given[0]) == 2):
        source.usual_label, source.label_names = 0, MOSEI_LABELS if is_mosei else None
    return labels
