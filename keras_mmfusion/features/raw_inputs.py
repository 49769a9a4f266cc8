"""From clips and sentences to a model's inputs, by the extractors that it was trained with."""

import warnings
from typing import Any

import numpy as np

from keras_mmfusion.data.names import brief
from keras_mmfusion.features.configs import from_config
from keras_mmfusion.features.extractor import Extractor, listed, real_steps
from keras_mmfusion.features.media import as_clip
from keras_mmfusion.spec import Spec, mask_key


def model_inputs(spec: Spec, clips: Any = None, text: Any = None) -> dict[str, list[np.ndarray | None]]:
    """The dict that `mmf.predict` takes: for each stream and `<stream>_mask`, a list with None where it is missing.

    A frame with no face keeps its step, masked, so step i of a clip's stream is at i / rate seconds.

    Args:
        spec: A model's `spec`.
        clips: A sound or video file, or a list of them.
        text: A sentence, or a list with one for each clip. None in either list leaves that part of a sample out.
    """
    extractors = {name: from_config(spec.extractors[name]) for name in spec.streams if name in spec.extractors}
    files, sentences = _samples(extractors, clips, text)
    names = [str(clip or sentence or "") for clip, sentence in zip(files, sentences, strict=True)]
    inputs: dict[str, list[np.ndarray | None]] = {}
    notes, anything = [], np.zeros(len(names), bool)
    for name in spec.streams:
        extractor = extractors.get(name)
        sources = sentences if extractor and extractor.reads == "text" else files
        found = extractor.compute(sources) if extractor and any(sources) else [None] * len(names)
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


def _lack(extractor: Extractor) -> str:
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
    reads = {extractor.reads for extractor in extractors.values()}
    if any(sentences) and "text" not in reads:
        raise ValueError(f"This model reads no text: it has extractors for {list(extractors)}.")
    if any(files) and reads == {"text"}:
        raise ValueError("This model reads no clips, only sentences. Give them as `text=`, or with --text.")
    return files or [None] * len(sentences), sentences or [None] * len(files)
