"""One sample, from any of the forms that `mmf.explain` takes."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from numbers import Integral
from typing import Any

import numpy as np

from keras_mmfusion import checks
from keras_mmfusion.data.buckets import assemble, length_table
from keras_mmfusion.data.dataset import Split
from keras_mmfusion.data.ragged import Ragged
from keras_mmfusion.data.streams import to_numbers
from keras_mmfusion.features import Tokens, from_config
from keras_mmfusion.spec import Spec, mask_key
from keras_mmfusion.zoo.encoders.encoder import Encoder
from keras_mmfusion.zoo.fusion_model import FusionModel

Words = Mapping[str, Sequence[str]]
_TEXT_STREAMS = ("text", "words")


@dataclass(frozen=True)
class SampleInputs:
    """A model's inputs for a batch of one, with masks.

    Attributes:
        places: For each stream, where the steps that a model keeps were in the input.
        words: For some streams, a word for each real step.
    """

    batch: dict[str, np.ndarray]
    places: dict[str, np.ndarray]
    words: dict[str, list[str]]

    def real(self, stream: str) -> np.ndarray:
        return self.batch[mask_key(stream)][0] != 0


def encoder_of(model: FusionModel, stream: str) -> Encoder | None:
    return model.front.parts.get(stream) if model.front else None


def pick(split: Split, which: int | str | None) -> Split:
    """The sample at an index, or with an id."""
    count = len(split.require_samples())
    if isinstance(which, str):
        rows = np.flatnonzero(split.ids.astype(str) == which)
        if len(rows) != 1:
            raise ValueError(
                f"The {split.name} split has {len(rows) or 'no'} samples with the id {which!r}. "
                f"Its ids begin with {split.ids[:3].astype(str).tolist()}."
            )
        return split.select(rows)
    index = 0 if which is None and count == 1 else which
    if not isinstance(index, Integral) or not -count <= int(index) < count:
        raise ValueError(
            f"Say which sample of the {split.name} split: an index from 0 to {count - 1}, or an id as text, "
            f"not {which!r}."
        )
    return split.select(np.array([int(index)]))


def as_batch(sample: Mapping[str, Any], spec: Spec) -> dict[str, Any]:
    """A dict of [steps, features] as the dict of lists that `mmf.predict` takes."""
    for name, step in spec.step_shapes.items():
        if len(shape := getattr(sample.get(name), "shape", ())) > 1 + len(step):
            axes = "height, width, channels" if name in spec.frames else "features"
            raise ValueError(f"Give one sample: stream {name!r} must be [steps, {axes}], but is {tuple(shape)}.")
    return {key: None if value is None else [value] for key, value in sample.items()}


def make_sample(
    streams: Mapping[str, Ragged], given: Any, spec: Spec, words: Words, transcript: str | None
) -> SampleInputs:
    """`streams` were read from `given`, which may have had masked steps that they no longer have."""
    sample = SampleInputs(assemble(streams, np.array([0]), length_table(streams, spec.aligned)[0]), {}, {})
    for name in streams:
        (mask,) = (given.get(mask_key(name)) if isinstance(given, Mapping) else None) or [None]
        own = sample.real(name)
        sample.places[name] = np.flatnonzero(own if mask is None or not own.any() else to_numbers("A mask", mask))
    if spec.aligned:
        sample.places.update(dict.fromkeys(streams, reduce(np.union1d, sample.places.values())))

    if not isinstance(words, Mapping):
        raise ValueError("`words` must be a dict from a stream's name to a word for each of its steps.")
    for name, text in words.items():
        steps = sample.real(checks.one_of("a key of words", name, spec.streams)).sum()
        sample.words[name] = text.split() if isinstance(text, str) else [str(word) for word in text]
        if len(sample.words[name]) != steps:
            raise ValueError(f"There are {len(sample.words[name])} words for the {steps} real steps of {name!r}.")
    for name in streams:
        if transcript and name not in words:
            found = _words_of(transcript, name, spec)
            if len(found) == sample.real(name).sum() > 0:
                sample.words[name] = found
    return sample


def _words_of(transcript: str, stream: str, spec: Spec) -> list[str]:
    if stream not in spec.extractors:
        return transcript.split() if stream in _TEXT_STREAMS else []
    try:
        extractor = from_config(spec.extractors[stream])
        return extractor.tokens(transcript) if isinstance(extractor, Tokens) else []
    except (ImportError, OSError, ValueError) as error:  # the features are there, and need no tokenizer
        warnings.warn(f"The steps of {stream!r} are numbered, for want of its words: {error}", stacklevel=4)
        return []
