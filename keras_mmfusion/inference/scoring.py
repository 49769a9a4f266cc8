"""A model's predictions on a labelled split, and their metrics."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_mmfusion import metrics
from keras_mmfusion.data.dataset import Split
from keras_mmfusion.data.reading import Reading
from keras_mmfusion.inference.outputs import model_outputs
from keras_mmfusion.tasks import task_of
from keras_mmfusion.zoo.fusion_model import FusionModel

Scale = bool | Sequence[float] | None


class Outcome(NamedTuple):
    """The truth and the predictions as `Task.decide` gives them, and their metrics."""

    truth: np.ndarray
    predicted: np.ndarray
    scores: dict[str, float]


def score(model: FusionModel, split: Split, batch_size: int = 32, sentiment: Scale = None) -> Outcome:
    split = split.require_labels().like(model.spec)
    model.check_split(split)
    scale = _sentiment_scale(model, split, sentiment)
    outputs = model_outputs(model, split, batch_size)
    if broken := np.count_nonzero(~np.isfinite(outputs).reshape(len(split), -1).all(axis=1)):
        raise ValueError(f"The model's output is not finite for {broken} of {len(split)} samples.")
    task = task_of(model.spec)
    truth, predicted = task.decide(split.target_rows(), outputs[split.real_steps()] if model.spec.per_step else outputs)
    results = task.scores(truth, predicted, split.prior)
    if scale:
        middle, unit = (scale[0] + scale[1]) / 2, (scale[1] - scale[0]) / 6
        results |= metrics.sentiment((truth[:, 0] - middle) / unit, (predicted[:, 0] - middle) / unit)
    return Outcome(truth, predicted, {name: float(value) for name, value in results.items()})


def _sentiment_scale(model: FusionModel, split: Split, stated: Scale) -> Sequence[float] | None:
    """The lowest and highest score, if the user, the data's format or a preset's target gives them."""
    one_score = (model.spec.task, model.spec.num_outputs) == ("regression", 1)
    low, high = split.labels.min(), split.labels.max()
    preset = model.spec.class_names == ("sentiment",) and not model.training_record and not model.provenance
    known = Reading.of(split.spec).sentiment or (preset and low >= -3 and high <= 3)
    if not stated:
        return (-3, 3) if stated is None and one_score and known else None
    if not one_score:
        raise ValueError("The sentiment metrics need a regression with one target.")
    scale = (-3, 3) if stated is True else stated
    if len(scale) != 2 or not scale[0] <= low <= high <= scale[1] or (stated is True and low >= 0 and not known):
        raise ValueError(
            f"The labels run from {low:g} to {high:g}, which does not suit the sentiment scale {tuple(scale)}. "
            "Give its ends, such as sentiment=(1, 5) or --sentiment 1 5."
        )
    return scale
