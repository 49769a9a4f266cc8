"""Reads MAG-BERT's pickles: for each split, a list of ((words, visual, acoustic), label, id)."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from keras_mmfusion.data.options import Options
from keras_mmfusion.data.readers.pickles import pickled_text
from keras_mmfusion.data.readers.sentiment import STREAMS, sentiment_source, video_of
from keras_mmfusion.data.readers.word_vectors import NO_VECTORS, WordVectors
from keras_mmfusion.data.source import Findings, RawSample, RawStream, Source


def read_mag_bert(parts: Mapping[str, Any], options: Options) -> Source:
    clips, notes = [], Findings()
    for split, part in parts.items():
        for row, item in enumerate(part):
            try:
                (words, vision, audio), label, clip = item
                words = [pickled_text(word) for word in np.ravel(words)]
            except (TypeError, ValueError) as error:
                raise ValueError(
                    f"Item {row} of the {split} split is not ((words, visual, acoustic), label, id)."
                ) from error
            clips.append(
                (pickled_text(clip), words, {"audio": RawStream(audio), "vision": RawStream(vision)}, label, split)
            )
    vectors = None
    if options.word_vectors is not None:
        vectors = WordVectors(options.word_vectors, {word for _, words, *_ in clips for word in words}, notes)
    elif options.wants("text"):
        notes.say(NO_VECTORS)

    def samples() -> Iterator[RawSample]:
        for clip, words, streams, label, split in clips:
            streams = {"text": RawStream(vectors(words)), **streams} if vectors else streams
            label = None if label is None else np.ravel(label)
            yield RawSample(clip, streams, label, split, video_of(clip) or clip, " ".join(words))

    names, takes = STREAMS if vectors else STREAMS[1:], ["word_vectors"]
    return sentiment_source("MAG-BERT pickle", names, samples(), notes, "regression", aligned=True, takes=takes)
