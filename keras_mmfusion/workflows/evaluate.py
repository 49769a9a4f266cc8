"""A model's metrics on a split, beside the baseline's."""

import numpy as np

from keras_mmfusion import metrics
from keras_mmfusion.data.dataset import Split
from keras_mmfusion.workflows.predict import predict, require_zoo_model
from keras_mmfusion.zoo.fusion_model import FusionModel


def evaluate(
    model: FusionModel, split: Split, *, batch_size: int = 32, sentiment: bool | None = None
) -> dict[str, float]:
    """Metrics over the whole split. `baseline_*` always predicts the training split's majority or mean.

    Args:
        model: A zoo model.
        split: Such as `data.test`.
        batch_size: The most samples that run at once.
        sentiment: Whether to add the sentiment accuracies. By default they are added for one target that
            takes both signs and stays within -3 to 3.
    """
    if not isinstance(split, Split):
        raise ValueError(f"Give a split, such as `data.test`, not a {type(split).__name__}.")
    if not require_zoo_model(model).include_top:
        raise ValueError("The model was built with include_top=False, so it has no predictions to score.")
    split = split.require_labels().like(model.spec)
    model.check_split(split)
    one_score = (model.spec.task, model.spec.num_outputs) == ("regression", 1)
    if sentiment and not one_score:
        raise ValueError("The sentiment metrics need a regression with one target.")
    predicted = predict(model, split, batch_size=batch_size)
    if broken := np.count_nonzero(~np.isfinite(predicted).reshape(len(split), -1).all(axis=1)):
        raise ValueError(f"The model's output is not finite for {broken} of {len(split)} samples.")

    if model.spec.task == "classification":
        results = metrics.classification(split.labels, predicted.argmax(axis=1))
        return {**results, "baseline_accuracy": float(np.mean(split.labels == split.prior))}
    truth = split.target_rows()
    if model.spec.task == "multilabel":
        results = metrics.multilabel(truth > 0.5, predicted > 0.5)
        return {**results, "baseline_accuracy": float(np.mean((truth > 0.5) == (split.prior > 0.5)))}
    if model.spec.per_step:
        predicted = predicted[split.real_steps()]
    results = metrics.regression(truth, predicted)
    if model.spec.per_step:
        results["mse"] = float(np.square(truth - predicted, dtype="float64").mean())
    if sentiment or (sentiment is None and one_score and -3 <= truth.min() < 0 < truth.max() <= 3):
        results |= metrics.sentiment(truth[:, 0], predicted[:, 0])
    return {**results, "baseline_mae": float(np.abs(truth - split.prior).mean())}
