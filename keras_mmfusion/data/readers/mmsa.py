"""Reads MMSA's pickles, and the single clips that MMSA-FET writes."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from keras_mmfusion.data.options import Options
from keras_mmfusion.data.readers.padding import extents, find_spans, padded_side, padded_steps
from keras_mmfusion.data.readers.pickles import join_splits, pickled_text
from keras_mmfusion.data.readers.sentiment import STREAMS, label_rows, sentiment_source, video_of
from keras_mmfusion.data.source import Findings, RawSample, RawStream, Source

MARKS = ("regression_labels", "classification_labels", "text_bert", "audio_lengths", "vision_lengths")
_CLASSES = ("negative", "neutral", "positive")


def read_mmsa(parts: Mapping[str, Any], options: Options) -> Source:
    classify = options.task == "classification"
    wanted = options.label_columns or ["classification_labels" if classify else "regression_labels"]
    wanted = wanted if options.labelled else []
    lengths = [f"{name}_lengths" for name in STREAMS]
    columns, splits = join_splits(parts, [*STREAMS, *lengths, "text_bert", "id", "raw_text", *wanted])
    if absent := [key for key in wanted if key not in columns and (options.label or classify)]:
        raise ValueError(f"There is no {absent[0]!r} among {list(next(iter(parts.values())))}.")
    streams = {name: columns[name] for name in STREAMS if name in columns}
    source = sentiment_source("MMSA pickle", list(streams), padded=True, takes=["label"])
    spans, source.aligned = _spans(streams, columns, source.notes)
    if wanted == ["classification_labels"]:
        source.task, source.class_names = "classification", _CLASSES
    else:
        source.task, source.label_names = "regression", wanted if len(wanted) > 1 else None
    found = [label_rows(columns[key]) for key in wanted if key in columns]
    labels = np.concatenate(found, axis=1) if found else None

    def samples() -> Iterator[RawSample]:
        for row, split in enumerate(splits):
            clip, text = (pickled_text(columns[key][row]) if key in columns else None for key in ("id", "raw_text"))
            steps = {name: padded_steps(streams[name][row], *spans[name][row]) for name in streams}
            yield RawSample(
                clip, steps, None if labels is None else labels[row], split, clip and (video_of(clip) or clip), text
            )

    source.samples = samples()
    return source


def read_clip(clip: Mapping[str, Any], name: str) -> Source:
    """One clip, with no split, label or batch axis."""
    streams = {key: RawStream(np.asarray(clip[key])) for key in STREAMS if key in clip}
    stated = {key: clip.get(f"{key}_lengths") for key in streams}
    if "text" in streams and "text_bert" in clip:
        stated["text"] = _words([clip["text_bert"]])
    for key, length in stated.items():
        if length is not None:
            streams[key] = padded_steps(clip[key], 0, np.ravel(length)[0])
    return Source("MMSA-FET clip", list(streams), [RawSample(name, streams)], padded=True, zeros_are_missing=True)


def _words(tokens: list[Any]) -> np.ndarray:
    """Each sample's number of word pieces. The text's own padding is not zero, so only this tells."""
    for row, sample in enumerate(tokens):
        if np.ndim(sample) != 2 or len(sample) != 3:
            raise ValueError(f"'text_bert' of sample {row} must have shape [3, steps], but has {np.shape(sample)}.")
        if (np.diff(np.asarray(sample[1]) != 0, prepend=True).sum()) > 1:
            raise ValueError(f"The mask in 'text_bert' of sample {row} is not padded on the right.")
    return np.array([np.count_nonzero(sample[1]) for sample in tokens])


def _spans(
    streams: dict[str, list[Any]], columns: dict[str, list[Any]], notes: Findings
) -> tuple[dict[str, np.ndarray], bool]:
    lengths = {
        name: _stated(name, streams[name], columns[f"{name}_lengths"], notes)
        for name in streams
        if f"{name}_lengths" in columns
    }
    if "text_bert" not in columns and not lengths:
        return find_spans(streams)
    aligned = False
    if "text_bert" in columns:
        steps = [np.shape(tokens)[-1] for tokens in columns["text_bert"]]
        aligned = not lengths and all(list(map(len, samples)) == steps for samples in streams.values())
        lengths |= dict.fromkeys(streams if aligned else ["text"], _words(columns["text_bert"]))
    spans = {name: _span(name, streams[name], own, f"{name}_lengths" in columns) for name, own in lengths.items()}
    spans |= {name: find_spans({name: own})[0][name] for name, own in streams.items() if name not in spans}
    return spans, aligned


def _span(name: str, samples: list[Any], lengths: np.ndarray, is_stated: bool) -> np.ndarray:
    """MMSA pads at the end, but its builder can also pad at the start."""
    steps = np.array(list(map(len, samples)))
    first = steps - lengths if is_stated and padded_side(extents(samples, name)) == "left" else 0 * lengths
    return np.stack([first, first + lengths], axis=1)


def _stated(name: str, samples: list[Any], stated: list[Any], notes: Findings) -> np.ndarray:
    lengths, extent = np.ravel(stated), extents(samples, name)
    _, stop, steps = extent.T
    if lengths.dtype.kind not in "iuf" or lengths.shape != steps.shape or not (lengths >= 0).all():
        raise ValueError(f"'{name}_lengths' must hold a number of steps for each sample.")
    # The lengths of long clips can exceed the rows that were kept.
    lengths = np.minimum(lengths, steps).astype("int64")
    # MMSA's lengths end at the first zero row, even if a lost face comes back after it.
    for row in np.flatnonzero(stop > lengths) if padded_side(extent) != "left" else ():
        if not np.any(samples[row][lengths[row]]) or (lengths[row] == 1 and not np.any(samples[row][0])):
            lengths[row] = stop[row]
            notes.count(f"Samples whose {name!r} goes on after the zero row at which its stated length ends")
    return lengths
