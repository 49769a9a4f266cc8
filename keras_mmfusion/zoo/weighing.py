"""How much each sample, and each set of scores, should count."""

import numpy as np
from keras import ops

from keras_mmfusion.tasks import Task

# Held-out samples are seldom independent, so they never count for more than this many.
_MOST_EVIDENCE = 100


def sample_weights(task: Task, targets: np.ndarray, rare_classes: float) -> np.ndarray:
    """With a mean of 1, and more for a sample of a rare class."""
    if not task.exclusive:
        return np.ones(len(targets))
    weights = np.bincount(targets[:, 0])[targets[:, 0]] ** -float(rare_classes)
    return weights / weights.mean()


def likely_factors(
    task: Task, scores: np.ndarray, targets: np.ndarray, weights: np.ndarray, candidates: np.ndarray
) -> np.ndarray:
    """The mean of `candidates` [candidates, members], by how well each combines `scores` [members, samples, outputs].

    Where the samples cannot tell the candidates apart, that is their plain mean, and not the luckiest one.
    """
    losses = []
    for some in np.array_split(candidates, -(-len(candidates) * scores[0].size // 2**22)):
        combined = ops.convert_to_tensor(np.tensordot(some, scores, 1), "float32")
        losses.append(ops.convert_to_numpy(task.loss_of_scores(targets, combined)) @ weights / weights.sum())
    loss = np.concatenate(losses)
    # An absolute error is a log likelihood in units of the usual error.
    loss = loss / max(loss.min(), 1e-6) if task.has_units else loss
    likelihood = np.exp(-min(len(targets), _MOST_EVIDENCE) * (loss - loss.min()))
    return likelihood @ candidates / likelihood.sum()
