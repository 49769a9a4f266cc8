"""Predictions for a split, for ragged lists, or for clips and sentences."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal, overload

import numpy as np

from keras_mmfusion import checks
from keras_mmfusion.data import Reading, load
from keras_mmfusion.data.dataset import Split
from keras_mmfusion.features import Clip, model_inputs
from keras_mmfusion.features.sources import Transcribe
from keras_mmfusion.inference.outputs import model_outputs, output_names, require_zoo_model
from keras_mmfusion.zoo.fusion_model import FusionModel


@overload
def predict(
    model: FusionModel,
    data: Any = None,
    *,
    text: Any = None,
    transcribe: Transcribe = True,
    named: Literal[False] = False,
    batch_size: int = 32,
) -> np.ndarray: ...
@overload
def predict(
    model: FusionModel,
    data: Any = None,
    *,
    text: Any = None,
    transcribe: Transcribe = True,
    named: Literal[True],
    batch_size: int = 32,
) -> list[dict[str, Any]]: ...
def predict(
    model: FusionModel,
    data: Any = None,
    *,
    text: Any = None,
    transcribe: Transcribe = True,
    named: bool = False,
    batch_size: int = 32,
) -> np.ndarray | list[dict[str, Any]]:
    """Scores [samples, outputs], or probabilities, in the order of the input.

    For "sequence_regression" it is [samples, steps, outputs]: each step is where the input has it, `steps` is the
    longest sample's (for a split, that of its labels), and there are zeros where no stream is real.

    Args:
        model: A zoo model, or a Keras model of your own.
        data: A split; or for each stream an array [samples, steps, features] with an optional `<name>_mask`,
            or a list of [steps, features] arrays. None, for a sample or a whole stream, is a missing stream.
            Columns that have names, in a split or in data frames, are matched to the model's by them.
            Or, for a model that was trained on recordings, the path of new ones, which are read in the same way.
            Or, for a model that has extractors, a list of sound or video files. Text here is always a file's name.
        text: For a model that keeps its extractors, a list of sentences: alone, or one for each file.
        transcribe: For a model that reads text, what gives the words of a file that has no sentence: True, a Whisper
            model's name or folder, or a `features.Transcriber`. A warning shows them. False leaves the text missing.
        named: Whether to give each sample as a dict from the name of each class or target to its output.
        batch_size: The most samples that run at once.
    """
    checks.positive("batch_size", batch_size)
    model = require_zoo_model(model, data)
    spec = model.spec
    if isinstance(data, str | os.PathLike) and text is None and not spec.extractors and Reading.of(spec).timed:
        data = load(data, like=spec, labelled=False, split="test").test
    if not isinstance(data, Split | Mapping) and (text is not None or _names_files(data)):
        data = model_inputs(spec, data, text, transcribe)
    elif text is not None:
        raise ValueError("`text` goes alone or with a list of files, not with a split or streams.")
    results = model_outputs(model, data, batch_size, warn=True)
    if named:
        return [dict(zip(output_names(model), sample.T.tolist(), strict=True)) for sample in results]
    return results


def _names_files(data: Any) -> bool:
    if isinstance(data, str) or not isinstance(data, Iterable):
        return isinstance(data, str | os.PathLike | Clip)
    return isinstance(data, Iterator) or any(isinstance(item, str | os.PathLike | Clip) for item in data)
