"""From clips and sentences to a model's inputs, by the extractors that it was trained with."""

import warnings
from typing import Any

import numpy as np

from keras_mmfusion.data.names import brief
from keras_mmfusion.features.by_word import ByWord
from keras_mmfusion.features.configs import from_config
from keras_mmfusion.features.extractor import Extractor, listed, real_steps
from keras_mmfusion.features.media import as_clip
from keras_mmfusion.features.sources import Transcribe, chosen_transcriber, missing_transcripts, needs_words, streams_of
from keras_mmfusion.spec import Spec, mask_key


def model_inputs(
    spec: Spec, clips: Any = None, text: Any = None, transcribe: Transcribe = True
) -> dict[str, list[np.ndarray | None]]:
    """The dict that `mmf.predict` takes: for each stream and `<stream>_mask`, a list with None where it is missing.

    A frame with no face keeps its step, masked, so step i of a clip's stream is at i / rate seconds.

    Args:
        spec: A model's `spec`.
        clips: A sound or video file, or a list of them.
        text: A sentence, or a list with one for each clip. Either list may hold None.
        transcribe: What gives the words of a clip that has no sentence: see `transcripts`. A warning shows them.
    """
    extractors = _extractors(spec)
    files, given = _samples(extractors, clips, text)
    sentences = transcripts(spec, files, given, transcribe, warn=True)
    names = [str(clip or sentence or "") for clip, sentence in zip(files, sentences, strict=True)]
    samples = list(streams_of(extractors, {"text": sentences, "sound": files, "picture": files}, None))
    inputs: dict[str, list[np.ndarray | None]] = {}
    notes, anything = [], np.zeros(len(names), bool)
    for name in spec.streams:
        extractor, found = extractors.get(name), [sample.get(name) for sample in samples]
        masks = [None if steps is None else real_steps(steps) for steps in found]
        present = np.array([mask is not None and mask.any() for mask in masks])
        inputs[name] = [None if steps is None else np.nan_to_num(steps) for steps in found]
        inputs[mask_key(name)] = masks
        anything |= present
        if extractor and not present.all():
            absent = [names[row] for row in np.flatnonzero(~present)]
            notes.append(f"Stream {name!r} is missing for {brief(absent, 3)}: there is no {_lack(extractor)}.")
    if others := [name for name in spec.streams if name not in extractors]:
        notes.append(f"The streams {others} cannot be made from a clip or a sentence, so they count as missing.")
    for row in np.flatnonzero(~anything)[:1]:
        lacks = " and no ".join(dict.fromkeys(map(_lack, extractors.values())))
        raise ValueError(f"There is nothing to predict from in sample {row}, {names[row]!r}: it has no {lacks}.")
    for note in notes:
        warnings.warn(note, stacklevel=2)
    return inputs


def transcripts(
    spec: Spec, clips: Any = None, text: Any = None, transcribe: Transcribe = True, *, warn: bool = False
) -> list[str | None]:
    """The sentence that a model gets for each sample: the one that is given, or else what is said in its clip.

    It is None where nobody speaks, and for a model that reads no words.

    Args:
        spec, clips, text: As for `model_inputs`.
        transcribe: True, a Whisper model's name or folder, or a `Transcriber`. False transcribes nothing.
        warn: Whether to show each new transcript in a warning.
    """
    extractors = _extractors(spec)
    files, sentences = _samples(extractors, clips, text)
    transcriber = chosen_transcriber(transcribe, extractors)
    heard = missing_transcripts(transcriber, sentences, files) if needs_words(extractors) else {}
    for row in heard if warn else ():
        warnings.warn(f"In '{files[row]}', Whisper heard: {heard[row]!r}", stacklevel=3)
    return [heard.get(row, sentence) for row, sentence in enumerate(sentences)]


def _extractors(spec: Spec) -> dict[str, Extractor]:
    return {name: from_config(spec.extractors[name]) for name in spec.streams if name in spec.extractors}


def _lack(extractor: Extractor) -> str:
    if isinstance(extractor, ByWord):
        return f"{_lack(extractor.extractor)} during speech"
    if extractor.reads == "text":
        return "given or transcribed text"
    return "face" if extractor.kind == "landmarks" else extractor.reads


def _samples(extractors: dict[str, Extractor], clips: Any, text: Any) -> tuple[list[Any], list[Any]]:
    if not extractors:
        raise ValueError(
            "This model has no config for its features, so it cannot read clips or sentences. "
            "Give it its streams, or train it on a dataset from `mmf.extract`."
        )
    files, sentences = ([] if given is None else listed(given) for given in (clips, text))
    files = [None if clip is None else as_clip(clip) for clip in files]
    if not files and not sentences:
        raise ValueError("There are no clips and no sentences.")
    if files and sentences and len(files) != len(sentences):
        raise ValueError(f"There are {len(files)} clips but {len(sentences)} sentences. Give one for each clip.")
    if any(sentences) and not needs_words(extractors):
        raise ValueError(f"This model reads no text: it has extractors for {list(extractors)}.")
    return files or [None] * len(sentences), sentences or [None] * len(files)
