"""A model's scores on held-out samples, and how much they owe to which samples those were."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from keras_mmfusion.data.folds import Folds
from keras_mmfusion.inference.scoring import Scorer
from keras_mmfusion.metrics import Scores, higher_is_better
from keras_mmfusion.tasks import task_of

LEVEL = 0.05
# More units than this are left out a block at a time.
_MOST_BLOCKS = 50
# Means over samples, which mean the same in a fold that lacks a class.
_SAMPLE_MEANS = ("accuracy", "exact_match", "mae", "mse", "rmse", "baseline_accuracy", "baseline_mae")
_UNBOUNDED = ("mae", "mse", "rmse", "baseline_mae")
Values = dict[str, np.ndarray]


class Estimate:
    """Takes each fold's outputs, a row for each target row of its held-out samples.

    Attributes:
        per_fold: Each fold's metrics.
        mean: Their mean. But if a fold lacks a class, or a target is constant in one, F1, correlation and the
            like are those of all folds together.
    """

    def __init__(self, folds: Folds, outputs: Sequence[np.ndarray], scorer: Scorer) -> None:
        samples = folds.samples
        steps = samples.real_steps().sum(axis=1) if samples.spec.per_step else 1
        self.folds, self._scorer = folds, scorer
        self.owners = np.repeat(np.arange(len(samples)), steps)
        self._targets, fold = samples.target_rows(), folds.held_out_in[self.owners]
        self._rows = [np.flatnonzero(fold == index) for index in range(len(outputs))]
        self.outputs = np.empty((len(fold), outputs[0].shape[1]), "float32")
        self.outputs[np.concatenate(self._rows)] = np.concatenate(outputs)
        self._priors = np.array([data.train.prior for data in folds.datasets])[fold]
        self._priors = self._priors if task_of(samples.spec).exclusive else self._priors.reshape(len(fold), -1)
        self.per_fold = [self.score(rows) for rows in self._rows]
        self._pooled = [name for name in self.pooled if name not in _SAMPLE_MEANS] if self._unlike_folds() else []
        self.mean = self._mean(self.per_fold, self.pooled)

    def score(self, rows: np.ndarray) -> Scores:
        return defined_scores(self._scorer, self._targets[rows], self.outputs[rows], self._priors[rows])

    @cached_property
    def pooled(self) -> Scores:
        return self.score(np.arange(len(self.owners)))

    def _unlike_folds(self) -> bool:
        def variety(targets: np.ndarray) -> list[int]:
            counts = [len(np.unique(column[~np.isnan(column)])) for column in targets.T]
            return counts if task_of(self.folds.samples.spec).exclusive else np.minimum(counts, 2).tolist()

        whole = variety(self._targets)
        return any(variety(self._targets[rows]) != whole for rows in self._rows)

    def _mean(self, per_fold: list[Scores], pooled: Scores) -> Scores:
        found = {name: [scores[name] for scores in per_fold if name in scores] for name in self.pooled}
        means = {name: sum(values) / len(values) if values else math.nan for name, values in found.items()}
        return means | {name: pooled.get(name, math.nan) for name in self._pooled}

    def _jackknife(self, parts: np.ndarray) -> Values:
        """For each metric, a value for each part of the rows. Their standard error is that of `mean`."""
        count, without = int(parts.max()) + 1, []
        for part in range(count):
            kept = parts != part
            folds = zip(self._rows, self.per_fold, strict=True)
            per_fold = [scores if kept[rows].all() else self.score(rows[kept[rows]]) for rows, scores in folds]
            without.append(self._mean(per_fold, self.score(np.flatnonzero(kept)) if self._pooled else {}))
        left = {name: np.array([scores[name] for scores in without]) for name in self.mean}
        return {name: self.mean[name] + (count - 1) * (_where_known(np.mean, x) - x) for name, x in left.items()}

    @cached_property
    def by_unit(self) -> Values:
        """From leaving out each person, or whatever the unit is, in turn."""
        units = self.folds.units
        return self._jackknife(
            (np.random.default_rng(0).permutation(units.max() + 1) % _MOST_BLOCKS)[units[self.owners]]
        )

    @cached_property
    def by_fold(self) -> Values:
        """For a plain mean, these are the folds' scores."""
        return self._jackknife(self.folds.held_out_in[self.owners])

    @cached_property
    def interval(self) -> dict[str, tuple[float, float]]:
        """95% intervals. Resampling with replacement would make them too narrow for the few people of most studies."""
        found = {}
        for name, values in self.by_unit.items():
            reach = critical_value(np.isfinite(values).sum() - 1) * math.sqrt(squared_error(values))
            low, high = np.clip([self.mean[name] - reach, self.mean[name] + reach], *_bounds(name))
            found[name] = float(low), float(high)
        return found


def defined_scores(scorer: Scorer, targets: np.ndarray, outputs: np.ndarray, prior: np.ndarray) -> Scores:
    """Like ours, a user's metric is left out where a few samples do not define it."""
    scores = replace(scorer, own={})(targets, outputs, prior)
    for name, function in scorer.own.items():
        with suppress(ValueError, KeyError):
            scores[name] = Scorer(scorer.spec, own={name: function})(targets, outputs)[name]
    return scores


def _where_known(function: Callable[[np.ndarray], float], values: np.ndarray) -> float:
    known = values[np.isfinite(values)]
    return float(function(known)) if len(known) > 1 else math.nan


def deviation(values: np.ndarray) -> float:
    return _where_known(lambda known: known.std(ddof=1), values)


def squared_error(values: np.ndarray) -> float:
    """That of their mean."""
    return _where_known(lambda known: known.var(ddof=1) / len(known), values)


def critical_value(freedom: float) -> float:
    from scipy import stats

    return float(stats.t.isf(LEVEL / 2, freedom))


def _bounds(name: str) -> tuple[float, float]:
    kind = name.partition("/")[0]
    if kind in _UNBOUNDED:
        return 0, math.inf
    if higher_is_better(name) is None and kind != "baseline_accuracy":
        return -math.inf, math.inf
    return -1 if kind in ("corr", "ccc") else 0, 1
