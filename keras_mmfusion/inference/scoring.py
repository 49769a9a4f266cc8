"""A model's predictions on a labelled split, and their metrics."""

from typing import NamedTuple

import numpy as np

from keras_mmfusion import metrics
from keras_mmfusion.data.dataset import Split
from keras_mmfusion.inference.outputs import model_outputs
from keras_mmfusion.tasks import task_of
from keras_mmfusion.zoo.fusion_model import FusionModel


class Outcome(NamedTuple):
    """The truth and the predictions as `Task.decide` gives them, and their metrics."""

    truth: np.ndarray
    predicted: np.ndarray
    scores: dict[str, float]


def score(model: FusionModel, split: Split, batch_size: int = 32, sentiment: bool | None = None) -> Outcome:
    split = split.require_labels().like(model.spec)
    model.check_split(split)
    one_score = (model.spec.task, model.spec.num_outputs) == ("regression", 1)
    if sentiment and not one_score:
        raise ValueError("The sentiment metrics need a regression with one target.")
    outputs = model_outputs(model, split, batch_size)
    if broken := np.count_nonzero(~np.isfinite(outputs).reshape(len(split), -1).all(axis=1)):
        raise ValueError(f"The model's output is not finite for {broken} of {len(split)} samples.")
    task = task_of(model.spec)
    truth, predicted = task.decide(split.target_rows(), outputs[split.real_steps()] if model.spec.per_step else outputs)
    results = task.scores(truth, predicted, split.prior)
    if sentiment or (sentiment is None and one_score and -3 <= truth.min() < 0 < truth.max() <= 3):
        results |= metrics.sentiment(truth[:, 0], predicted[:, 0])
    return Outcome(truth, predicted, {name: float(value) for name, value in results.items()})
