"""Outputs against targets: the task's metrics, the field's for sentiment, and a user's own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from keras_mmfusion import checks, metrics
from keras_mmfusion.data.dataset import Split
from keras_mmfusion.data.reading import Reading
from keras_mmfusion.inference.outputs import model_outputs
from keras_mmfusion.metrics import Scores
from keras_mmfusion.spec import Spec
from keras_mmfusion.tasks import task_of
from keras_mmfusion.zoo.fusion_model import FusionModel

Scale = bool | Sequence[float] | None
Metric = Callable[[np.ndarray, np.ndarray], float]
OwnMetrics = Mapping[str, Metric] | Sequence[Metric] | Metric | None
# The keys of `mmf.evaluate`, and the other columns of `mmf.robustness`.
_TAKEN = (*metrics.HIGHER_IS_BETTER, "baseline_accuracy", "baseline_mae", "samples", "seen", "flagged")
_TAKEN += ("change", "stream", "level")


class Sentiment(NamedTuple):
    """Which target is a sentiment score, and the ends of its scale."""

    column: int
    low: float
    high: float


@dataclass(frozen=True)
class Scorer:
    """Scores outputs against targets, with no model. `Scorer.of` makes one from the options of `mmf.evaluate`."""

    spec: Spec
    sentiment: Sentiment | None = None
    own: Mapping[str, Metric] = field(default_factory=dict)
    per_output: bool = False

    @classmethod
    def of(
        cls,
        split: Split,
        *,
        metrics: OwnMetrics = None,
        per_output: bool = False,
        sentiment: Scale = None,
        sentiment_target: str | int | None = None,
    ) -> "Scorer":
        found = _sentiment(split, sentiment, sentiment_target)
        return cls(split.spec, found, _named(metrics), checks.flag("per_output", per_output))

    def __call__(self, targets: np.ndarray, outputs: np.ndarray, prior: np.ndarray | None = None) -> Scores:
        """The metrics that are defined for these rows.

        Args:
            targets: Rows of `split.target_rows()`.
            outputs: The same rows of `output_rows(split, outputs)`.
            prior: `split.prior`, or one for each row, to add the baseline's score.
        """
        task = task_of(self.spec)
        if not (known := ~np.isnan(targets).all(axis=1)).any():
            return {}
        scores = task.scores(targets, outputs) | ({} if prior is None else task.baseline(targets, prior))
        if self.sentiment:
            scores |= self._sentiment_scores(targets, outputs, *self.sentiment)
        for name, function in self.own.items():
            scores[name] = _own_score(name, function, targets[known], outputs[known])
        if self.per_output:
            for output, own in zip(task.output_names(self.spec), task.each_output(targets, outputs), strict=True):
                scores |= {f"{name}/{output}": value for name, value in own.items()}
        return scores

    def _sentiment_scores(
        self, targets: np.ndarray, outputs: np.ndarray, column: int, low: float, high: float
    ) -> Scores:
        known = ~np.isnan(targets[:, column])
        if not known.any():
            return {}
        truth, predicted = targets[known, column], outputs[known, column]
        middle, unit = (low + high) / 2, (high - low) / 6
        scores = metrics.sentiment((truth - middle) / unit, (predicted - middle) / unit)
        if self.spec.num_outputs > 1:  # the field quotes this target's own, not the means over all
            own, output = metrics.quantity(truth, predicted), task_of(self.spec).output_names(self.spec)[column]
            scores |= {f"{name}/{output}": own[name] for name in ("mae", "corr")}
        return scores


class Outcome(NamedTuple):
    """A model's outputs, a row for each of `split.target_rows()`, and their metrics."""

    outputs: np.ndarray
    scores: Scores


def score(model: FusionModel, split: Split, batch_size: int = 32, **options: Any) -> Outcome:
    """Runs the model on a labelled split. The options are those of `Scorer.of`."""
    split, scorer = scorer_for(model, split, **options)
    outputs = output_rows(split, model_outputs(model, split, batch_size))
    return Outcome(outputs, scorer(split.target_rows(), outputs, split.prior))


def scorer_for(model: FusionModel, split: Split, **options: Any) -> tuple[Split, Scorer]:
    """The split in the model's terms, and what scores the model's outputs for it."""
    split = split.require_labels().like(model.spec)
    model.check_split(split)
    if options.get("sentiment") is None and _is_sentiment_preset(model, split):
        options["sentiment"] = (-3, 3)
    names = model.spec.class_names or split.spec.class_names
    named = replace(split, spec=replace(split.spec, num_outputs=model.spec.num_outputs, class_names=names))
    return split, Scorer.of(named, **options)


def output_rows(split: Split, outputs: np.ndarray) -> np.ndarray:
    """From what `mmf.predict` gives for a split to a row for each of its `target_rows()`."""
    if broken := np.count_nonzero(~np.isfinite(outputs).reshape(len(split), -1).all(axis=1)):
        raise ValueError(f"The model's output is not finite for {broken} of {len(split)} samples.")
    return outputs[split.real_steps()] if split.spec.per_step else outputs


def _named(given: OwnMetrics) -> dict[str, Metric]:
    listed = [] if given is None else [given] if callable(given) or isinstance(given, str) else given
    pairs = listed.items() if isinstance(listed, Mapping) else [(getattr(f, "__name__", ""), f) for f in listed]
    named: dict[str, Metric] = {}
    for name, function in pairs:
        if not callable(function):
            raise ValueError(f"`metrics` takes your own functions of (targets, outputs), but got {function!r}.")
        if not isinstance(name, str) or name in {"", "<lambda>", *named, *_TAKEN} or "/" in name:
            raise ValueError(f"A metric cannot be called {name!r}. Give it a new name: metrics={{'name': function}}.")
        named[name] = function
    return named


def _own_score(name: str, function: Metric, targets: np.ndarray, outputs: np.ndarray) -> float:
    # Without their axis of 1, targets and outputs cannot broadcast against each other by mistake.
    value = function(*(x[:, 0].copy() if x.shape[1] == 1 else x.copy() for x in (targets, outputs)))
    number = np.asarray(value)
    if number.size != 1 or number.dtype.kind not in "biuf" or not np.isfinite(number).all():
        found = f"an array of shape {number.shape}" if number.size > 1 else repr(value)
        advice = " Targets that are not known are NaN." if np.isnan(targets).any() else ""
        raise ValueError(f"The metric {name!r} must return one finite number, but gave {found}.{advice}")
    return float(number.item())


def _is_sentiment_preset(model: FusionModel, split: Split) -> bool:
    untouched = not model.training_record and "salt" not in (model.provenance or {})
    named = (model.spec.task, model.spec.class_names) == ("regression", ("sentiment",))
    return untouched and named and bool(np.nanmax(np.abs(split.labels)) <= 3)


def _sentiment(split: Split, stated: Scale, target: str | int | None) -> Sentiment | None:
    """The score and its scale, if the user or the data's format gives them."""
    spec, known = split.spec, Reading.of(split.spec).sentiment
    names = list(task_of(spec).output_names(spec))
    if stated is None:
        stated = target is not None or (
            known and spec.task == "regression" and (len(names) == 1 or "sentiment" in names)
        )
    if not stated:
        return None
    if spec.task != "regression":
        raise ValueError(f"The sentiment metrics need a regression, but the task is {spec.task}.")
    if target is None:
        target = 0 if len(names) == 1 else "sentiment"
    column = ({str(place): place for place in range(len(names))} | {x: i for i, x in enumerate(names)}).get(str(target))
    if column is None:
        raise ValueError(
            f"Say which of the targets {names} is the sentiment score, by its name or its place from 0: "
            "sentiment_target=... or --sentiment-target."
        )
    values = split.target_rows()[:, column]
    low, high = np.fmin.reduce(values), np.fmax.reduce(values)
    scale = (-3, 3) if stated is True else stated
    doubtful = stated is True and low >= 0 and not known
    if len(scale) != 2 or scale[0] >= scale[1] or low < scale[0] or high > scale[1] or doubtful:
        raise ValueError(
            f"The labels run from {low:g} to {high:g}, which does not suit the sentiment scale {tuple(scale)}. "
            "Give its ends, such as sentiment=(1, 5) or --sentiment 1 5."
        )
    return Sentiment(column, *scale)
