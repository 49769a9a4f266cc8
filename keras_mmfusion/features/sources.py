"""From the sentences and clips of some samples to their streams: what `extract` and `predict` share."""

import os
from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat, tee
from pathlib import Path
from typing import Any

import numpy as np

from keras_mmfusion.features.by_word import ByWord
from keras_mmfusion.features.cache import features_of
from keras_mmfusion.features.extractor import Extractor
from keras_mmfusion.features.media import Clip, contents
from keras_mmfusion.features.optional import require
from keras_mmfusion.features.transcriber import Transcriber

# For "text", "sound" and "picture": each sample's sentence or clip, or None.
Sources = dict[str, list[Any]]
Transcribe = bool | str | os.PathLike[str] | Transcriber
USUAL_TRANSCRIBER = Transcriber()


def needs_words(extractors: Mapping[str, Extractor]) -> bool:
    return any(extractor.reads == "text" or isinstance(extractor, ByWord) for extractor in extractors.values())


def chosen_transcriber(transcribe: Transcribe, extractors: Mapping[str, Extractor]) -> Transcriber | None:
    """True stands for the one that timed the words of these streams, or else for the usual one."""
    if transcribe is True:
        return next((x.transcriber for x in extractors.values() if isinstance(x, ByWord)), USUAL_TRANSCRIBER)
    if isinstance(transcribe, str | os.PathLike):
        return Transcriber(transcribe)  # type: ignore[arg-type]
    if transcribe is not False and not isinstance(transcribe, Transcriber):
        raise ValueError(f"`transcribe` must be True, False, a Whisper model or a `Transcriber`, not {transcribe!r}.")
    return transcribe or None


def missing_transcripts(
    transcriber: Transcriber | None,
    sentences: Sequence[str | None],
    clips: Sequence[Clip | None],
    cache: Path | None = None,
    verbose: bool = False,
) -> dict[int, str]:
    """By row, what is said in each clip that has no sentence."""
    if transcriber is None:
        return {}
    pairs = enumerate(zip(sentences, clips, strict=True))
    spoken = {row: clip for row, (sentence, clip) in pairs if clip and not sentence and "sound" in contents(clip)}
    if not spoken:
        return {}
    found = transcriber.transcripts(list(spoken.values()), cache)
    with require("tqdm").tqdm(found, "Transcribing", len(spoken), unit="clip", disable=not verbose) as progress:
        return {row: text for row, text in zip(spoken, progress, strict=True) if text}


def streams_of(
    extractors: Mapping[str, Extractor], sources: Sources, cache: Path | None
) -> Iterator[dict[str, np.ndarray | None]]:
    """For each sample, every step of each stream; None where that is missing."""

    def plain(extractor: Extractor) -> Iterator[np.ndarray | None]:
        own = sources[extractor.reads]
        return features_of(extractor, own, cache) if any(own) else repeat(None, len(own))

    columns: dict[str, Iterator[Any]] = {name: plain(x) for name, x in extractors.items() if not isinstance(x, ByWord)}
    if by_word := {name: x for name, x in extractors.items() if isinstance(x, ByWord)}:
        transcriber = next(iter(by_word.values())).transcriber
        times = (
            transcriber.word_times(clip, sentence, cache) if clip and sentence else None
            for clip, sentence in zip(sources["sound"], sources["text"], strict=True)
        )
        for (name, extractor), own in zip(by_word.items(), tee(times, len(by_word)), strict=True):
            columns[name] = map(extractor.averaged, plain(extractor.extractor), sources["text"], own)
    for found in zip(*(columns[name] for name in extractors), strict=True):
        yield dict(zip(extractors, found, strict=True))
