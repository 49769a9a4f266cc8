"""One object for each task: its labels, loss, activation, metrics and plot."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_mmfusion import checks, metrics
from keras_mmfusion.spec import Spec

_SMOOTHING = 0.1
_DOUBT = 0.02


def known_moments(targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation along the first axis, without the NaNs; zeros where there is nothing else."""
    known = np.ma.masked_invalid(targets.astype("float64"))
    return np.ma.filled(known.mean(axis=0), 0), np.ma.filled(known.std(axis=0), 0)


def _mean_over_known(loss: Callable[[Any], Any], labels: Any, outputs: int) -> Any:
    """The mean of `loss(truth)` over those of a sample's targets that are not NaN."""
    truth = ops.reshape(ops.cast(labels, "float32"), (-1, outputs))
    missing = ops.isnan(truth)
    known = 1 - ops.cast(missing, "float32")
    return ops.sum(loss(ops.where(missing, 0.0, truth)) * known, axis=-1) / ops.maximum(ops.sum(known, axis=-1), 1)


@keras.saving.register_keras_serializable(package="keras_mmfusion")
class KnownLabelAccuracy(keras.metrics.BinaryAccuracy):
    """The share of the labels that are right, among those that are not NaN."""

    def update_state(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> None:
        truth = ops.reshape(ops.cast(y_true, "float32"), ops.shape(y_pred))
        weights = 1 - ops.cast(ops.isnan(truth), "float32")
        if sample_weight is not None:
            weights = weights * ops.reshape(ops.cast(sample_weight, "float32"), (-1, 1))
        super().update_state(ops.expand_dims(truth, -1), ops.expand_dims(y_pred, -1), weights)


class Task:
    """What differs between tasks. `TASKS` holds one of each.

    Attributes:
        name: The value of `Spec.task`.
        loss: The Keras loss of a compiled model.
        objective: The metric by which searches and comparisons rank models.
        output_noun: What one output is called.
        figure: The function in `figures.scores` that draws predictions against the truth.
        label_dtype: How a split stores the labels.
        exclusive: Whether a sample has exactly one of the outputs, as a class index.
        has_units: Whether targets are quantities, which the model scales.
    """

    name: str
    loss: str
    objective: str
    output_noun: str
    figure: str
    label_dtype = "float32"
    exclusive = False
    has_units = False

    def output_names(self, spec: Spec) -> Sequence[str]:
        return spec.class_names or [f"{self.output_noun} {index}" for index in range(spec.num_outputs)]

    def activation(self, scores: Any) -> Any:
        return scores

    def scores_of(self, outputs: Any) -> Any:
        """About the inverse of `activation`: a probability of 0, which trees give, must not be a veto."""
        return outputs

    def keras_metrics(self) -> list[keras.Metric]:
        return []

    def loss_of_scores(self, labels: Any, scores: Any) -> Any:
        """The loss [heads, batch] of several heads' scores [heads, batch, outputs], before the activation."""
        return _mean_over_known(lambda truth: ops.abs(scores - truth), labels, scores.shape[-1])

    def smoothing_loss(self, scores: Any) -> Any:
        """What label smoothing adds to that loss."""
        return 0.0

    def log_prior(self, targets: np.ndarray, outputs: int) -> np.ndarray:
        """The scores of a model that knows only how common each output is."""
        return np.zeros(outputs)

    def prior(self, targets: np.ndarray) -> np.ndarray:
        """What the baseline predicts, from the training split's targets."""
        return np.asarray(known_moments(targets)[0])

    def decide(self, targets: np.ndarray, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The truth and the predictions as `figure` takes them, from a row of each for every sample or real step."""
        return targets, outputs

    def scores(self, targets: np.ndarray, outputs: np.ndarray) -> metrics.Scores:
        """The metrics, from a row of each for every sample or real step."""
        raise NotImplementedError

    def each_output(self, targets: np.ndarray, outputs: np.ndarray) -> list[metrics.Scores]:
        """The metrics of each class, label or target."""
        raise NotImplementedError

    def baseline(self, targets: np.ndarray, prior: np.ndarray) -> metrics.Scores:
        """The score of always predicting `prior`, which may also have an entry for each row."""
        raise NotImplementedError

    def check_spec(self, spec: Spec) -> None:
        """Raises if the task cannot have these streams or outputs."""

    def check_labels(self, spec: Spec, labels: np.ndarray, ids: np.ndarray | None = None) -> None:
        if labels.dtype.kind not in "biuf":
            raise ValueError(f"Labels for {self.name} must be numbers here, but have dtype {labels.dtype}.")
        fits, expected = self._label_shape(labels, 1 if self.exclusive else spec.num_outputs)
        if not fits:
            raise ValueError(f"Labels for this {self.name} must have shape {expected}, but have {labels.shape}.")
        valid, allowed = self._label_range(labels, spec.num_outputs)
        if labels.ndim > 1 and not self.exclusive:
            valid |= np.isnan(labels)
        if not valid.all():
            row = np.nonzero(~valid)[0][0]
            raise ValueError(
                f"The label {labels[~valid][0]} of sample {row if ids is None else ids[row]} is out of range: "
                f"labels for this {self.name} must be {allowed}."
            )

    def _label_shape(self, labels: np.ndarray, columns: int) -> tuple[bool, str]:
        if columns == 1:
            return labels.shape[1:] in ((), (1,)), "[N]"
        return labels.shape[1:] == (columns,), f"[N, {columns}]"

    def _label_range(self, labels: np.ndarray, outputs: int) -> tuple[np.ndarray, str]:
        return np.isfinite(labels), "finite"


class Regression(Task):
    name = "regression"
    loss = "mean_absolute_error"
    objective = "mae"
    output_noun = "target"
    figure = "scatter_plot"
    has_units = True

    def scores(self, targets: np.ndarray, outputs: np.ndarray) -> metrics.Scores:
        return metrics.regression(targets, outputs)

    def each_output(self, targets: np.ndarray, outputs: np.ndarray) -> list[metrics.Scores]:
        return metrics.each_target(targets, outputs)

    def baseline(self, targets: np.ndarray, prior: np.ndarray) -> metrics.Scores:
        return {"baseline_mae": metrics.mean_of_known(np.abs(targets - prior))}


class SequenceRegression(Regression):
    name = "sequence_regression"

    def scores(self, targets: np.ndarray, outputs: np.ndarray) -> metrics.Scores:
        squares = np.square(targets - outputs, dtype="float64")
        return {"mse": metrics.mean_of_known(squares), **super().scores(targets, outputs)}

    def check_spec(self, spec: Spec) -> None:
        if not spec.aligned:
            raise ValueError(f"The task {self.name!r} needs streams with a common step axis: aligned=True.")

    def _label_shape(self, labels: np.ndarray, columns: int) -> tuple[bool, str]:
        return labels.shape[2:] == (columns,), f"[N, steps, {columns}]"


class Classification(Task):
    name = "classification"
    loss = "sparse_categorical_crossentropy"
    objective = "accuracy"
    output_noun = "class"
    figure = "confusion_matrix"
    label_dtype = "int32"
    exclusive = True

    def activation(self, scores: Any) -> Any:
        return ops.softmax(scores)

    def scores_of(self, outputs: Any) -> Any:
        return ops.log(outputs + _DOUBT / outputs.shape[-1])

    def keras_metrics(self) -> list[keras.Metric]:
        return [keras.metrics.SparseCategoricalAccuracy(name="accuracy")]

    def loss_of_scores(self, labels: Any, scores: Any) -> Any:
        truth = ops.one_hot(ops.reshape(ops.cast(labels, "int32"), (-1,)), scores.shape[-1], dtype="float32")
        return -ops.sum(truth * ops.log_softmax(scores), axis=-1)

    def smoothing_loss(self, scores: Any) -> Any:
        return -_SMOOTHING * ops.mean(ops.log_softmax(scores), axis=-1)

    def log_prior(self, targets: np.ndarray, outputs: int) -> np.ndarray:
        counts = np.bincount(targets.ravel(), minlength=outputs)
        # A class that has no sample must not be favoured for being rare.
        return np.log(np.where(counts > 0, counts / counts.max(), 1))

    def prior(self, targets: np.ndarray) -> np.ndarray:
        return np.asarray(np.bincount(targets.ravel()).argmax())

    def decide(self, targets: np.ndarray, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return targets[:, 0], outputs.argmax(axis=1)

    def scores(self, targets: np.ndarray, outputs: np.ndarray) -> metrics.Scores:
        truth, predicted = self.decide(targets, outputs)
        return metrics.classification(truth, predicted) | metrics.class_probabilities(truth, outputs)

    def each_output(self, targets: np.ndarray, outputs: np.ndarray) -> list[metrics.Scores]:
        return metrics.each_class(targets[:, 0], outputs)

    def baseline(self, targets: np.ndarray, prior: np.ndarray) -> metrics.Scores:
        return {"baseline_accuracy": float(np.mean(targets[:, 0] == prior))}

    def check_spec(self, spec: Spec) -> None:
        if spec.num_outputs < 2:
            raise ValueError("Classification needs at least two classes: `num_outputs` is 1.")

    def _label_range(self, labels: np.ndarray, outputs: int) -> tuple[np.ndarray, str]:
        return np.isin(labels, np.arange(outputs)), f"whole numbers from 0 to {outputs - 1}"


class Multilabel(Task):
    name = "multilabel"
    loss = "binary_crossentropy"
    objective = "f1_macro"
    output_noun = "label"
    figure = "label_outcomes"

    def activation(self, scores: Any) -> Any:
        return ops.sigmoid(scores)

    def scores_of(self, outputs: Any) -> Any:
        return ops.log((outputs + _DOUBT / 2) / (1 - outputs + _DOUBT / 2))

    def keras_metrics(self) -> list[keras.Metric]:
        return [KnownLabelAccuracy(name="accuracy")]

    def loss_of_scores(self, labels: Any, scores: Any) -> Any:
        return _mean_over_known(lambda truth: ops.softplus(scores) - truth * scores, labels, scores.shape[-1])

    def log_prior(self, targets: np.ndarray, outputs: int) -> np.ndarray:
        yes, no = (np.nansum(x, axis=0, dtype="float64") for x in (targets, 1 - targets))
        return np.where((yes > 0) & (no > 0), np.log((yes + 1) / (no + 1)), 0)

    def decide(self, targets: np.ndarray, outputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return targets > 0.5, (outputs > 0.5) & ~np.isnan(targets)

    def scores(self, targets: np.ndarray, outputs: np.ndarray) -> metrics.Scores:
        return metrics.multilabel(targets, outputs)

    def each_output(self, targets: np.ndarray, outputs: np.ndarray) -> list[metrics.Scores]:
        return metrics.each_label(targets, outputs)

    def baseline(self, targets: np.ndarray, prior: np.ndarray) -> metrics.Scores:
        right = np.where(np.isnan(targets), np.nan, (targets > 0.5) == (prior > 0.5))
        return {"baseline_accuracy": metrics.mean_of_known(right)}

    def _label_range(self, labels: np.ndarray, outputs: int) -> tuple[np.ndarray, str]:
        return (labels >= 0) & (labels <= 1), "from 0 to 1"


TASKS = {task.name: task for task in (Regression(), Classification(), Multilabel(), SequenceRegression())}


def task_of(spec: Spec) -> Task:
    """The spec's task. Raises if there is no such task, or if it does not suit the spec."""
    task = TASKS[checks.one_of("task", spec.task, TASKS)]
    task.check_spec(spec)
    return task
