"""Whether the gap between two models' scores is more than luck."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_mmfusion.tuning.estimate import critical_value, squared_error


class Gap(NamedTuple):
    """A difference, with its standard error and that error's degrees of freedom."""

    difference: float
    error: float
    freedom: float

    @property
    def p(self) -> float:
        """Two-sided, by Student's t."""
        from scipy import stats

        if not self.error:
            return float(not self.difference)
        return float(2 * stats.t.sf(abs(self.difference) / self.error, self.freedom))

    @property
    def interval(self) -> tuple[float, float]:
        reach = critical_value(self.freedom) * self.error
        return self.difference - reach, self.difference + reach


def gap_over_folds(difference: float, by_fold: np.ndarray, by_unit: np.ndarray) -> Gap:
    """From the paired differences. Folds share most of their training data, so they agree more than fresh data
    would: Nadeau and Bengio's correction (2003) allows for that. And a few may agree exactly, by chance."""
    count = int(np.isfinite(by_fold).sum())
    corrected = squared_error(by_fold) * (1 + count / max(count - 1, 1))
    return Gap(difference, math.sqrt(np.fmax(corrected, squared_error(by_unit))), count - 1)


def gap_over_seeds(ours: np.ndarray, theirs: np.ndarray, by_unit: np.ndarray) -> Gap:
    """From each seed's score, and the paired differences on the one held-out split, whose luck all seeds share."""
    # The seeds count once, not once for each model: that holds however unequal the two spreads are.
    parts = [(squared_error(ours) + squared_error(theirs), len(ours) - 1)]
    if math.isfinite(sampling := squared_error(by_unit)):
        parts.append((sampling, len(by_unit) - 1))
    total = sum(variance for variance, _ in parts)
    freedom = 1 / sum((variance / total) ** 2 / own for variance, own in parts) if total else parts[0][1]
    return Gap(float(ours.mean() - theirs.mean()), math.sqrt(total), freedom)


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that the level holds for all the tests together. NaN stays NaN."""
    values = np.array(p_values, "float64")
    order = np.argsort(values)
    values[order] = np.minimum(np.maximum.accumulate(values[order] * np.arange(len(values), 0, -1)), 1)
    return values.tolist()
