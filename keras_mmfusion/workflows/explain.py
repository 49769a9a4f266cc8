"""What a model does with one sample."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from keras_mmfusion import checks
from keras_mmfusion.data.dataset import Split
from keras_mmfusion.explaining.explanation import Explanation
from keras_mmfusion.explaining.influence import influence
from keras_mmfusion.explaining.internals import internals
from keras_mmfusion.explaining.sample import Words, as_batch, make_sample, pick
from keras_mmfusion.features import Clip, model_inputs, transcripts
from keras_mmfusion.inference.outputs import model_outputs, read_streams, require_zoo_model
from keras_mmfusion.zoo.fusion_model import FusionModel


def explain(
    model: FusionModel,
    sample: Split | Mapping[str, Any] | Clip | str | os.PathLike[str] | None = None,
    which: int | str | None = None,
    *,
    text: str | None = None,
    words: Words | None = None,
    noise: float = 1.0,
    draws: int = 8,
    seed: int = 0,
) -> Explanation:
    """How much each stream matters to one prediction; and the attention and gates of MulT, GRAMformer and MFN.

    Args:
        model: A zoo model.
        sample: A split; or for each stream an array [steps, features] with an optional `<name>_mask` [steps], or
            None if it is missing; or, for a model that keeps its extractors, a sound or video file.
        which: For a split: the sample's index, or its id as text.
        text: For a model that keeps its extractors, a sentence: alone, or with the file. The default is what
            Whisper hears in the file.
        words: For any stream, a word for each real step, to put on the axes. The default is the sample's transcript.
        noise: The deviation of the noise, in deviations of each feature.
        draws: How often each stream is made noisy.
        seed: The seed of that noise.
    """
    model = require_zoo_model(model, sample)
    spec = model.spec
    noise, draws = checks.non_negative("noise", noise), checks.positive("draws", draws)
    if which is not None and not isinstance(sample, Split):
        raise ValueError("An index or id picks a sample of a split. Give a sentence as `text=`.")
    if text is not None and (isinstance(sample, Split | Mapping) or not isinstance(text, str)):
        raise ValueError("`text` is one sentence, alone or with a file. For a split or streams, give `words`.")
    data: Any
    if isinstance(sample, Split):
        data = pick(sample, which)
        text = None if data.text is None else data.text[0]
    elif isinstance(sample, Mapping):
        data = as_batch(sample, spec)
    elif isinstance(sample, Clip | str | os.PathLike) or (sample is None and text is not None):
        [text] = transcripts(spec, sample, text, warn=True)
        data = model_inputs(spec, sample, text, transcribe=False)
    else:
        raise ValueError(
            f"Give a split, such as `data.test`, a dict of streams, a file or `text=`, not a {type(sample).__name__}."
        )
    streams, _ = read_streams(model, data)
    one = make_sample(streams, data, spec, words or {}, text)
    run = partial(model_outputs, model, batch_size=32)
    return Explanation(model, influence(model, one, run, noise, draws, seed), internals(model, one))
