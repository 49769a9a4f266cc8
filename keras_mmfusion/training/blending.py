"""Chooses how much each kind of member counts in a blend, from its outputs on samples that it did not train on."""

from collections.abc import Mapping
from itertools import product

import numpy as np
from keras import ops

from keras_mmfusion.spec import Spec
from keras_mmfusion.tasks import known_moments, task_of
from keras_mmfusion.training.calibration import confidence_factor
from keras_mmfusion.zoo.weighing import likely_factors, sample_weights

_RARE_CLASSES = 0.75
_MOST_SAMPLES = 3000
_STEPS = 10
_SHARPNESSES = np.geomspace(0.3, 3, 15)[:, None]


def weigh_members(spec: Spec, outputs: Mapping[str, np.ndarray], targets: np.ndarray) -> dict[str, tuple[float, float]]:
    """For each member, its share and the factor on its scores. Outputs and targets have a row for each sample."""
    task, rows = task_of(spec), np.random.default_rng(0).permutation(len(targets))[:_MOST_SAMPLES]
    scores = np.stack([ops.convert_to_numpy(task.scores_of(ops.convert_to_tensor(x[rows]))) for x in outputs.values()])
    targets, weights = targets[rows], sample_weights(task, targets[rows], _RARE_CLASSES)
    own = np.ones(len(outputs))
    if task.has_units:  # each target counts alike, whatever its unit
        centre, deviation = known_moments(targets)
        unit = np.maximum(deviation, 1e-30)
        scores, targets = (scores - centre) / unit, (targets - centre) / unit
    else:  # an overconfident member would otherwise outvote the others
        own = np.array([likely_factors(task, x[None], targets, weights, _SHARPNESSES)[0] for x in scores])
    scores = scores * own[:, None, None]
    grid = np.array([parts for parts in product(range(_STEPS + 1), repeat=len(outputs)) if sum(parts) == _STEPS])
    shares = likely_factors(task, scores, targets, weights, grid / _STEPS)
    overall = 1 if task.has_units else confidence_factor(task, np.tensordot(shares, scores, 1), targets)
    return {name: (float(s), float(s * f * overall)) for name, s, f in zip(outputs, shares, own, strict=True)}
