"""Ridge regression on more features than samples, with its penalty chosen by leaving one sample out."""

from typing import NamedTuple

import numpy as np

# For features whose squares sum to about 1.
_PENALTIES = np.geomspace(1e-7, 10, 17)
# The penalty is chosen on at most this many samples, since that takes the cube of their number.
_MOST_TRIED = 1500


class Ridge(NamedTuple):
    """`held_out` has the predictions for `rows`, each from the other rows; or NaN where none was made."""

    kernel: np.ndarray
    bias: np.ndarray
    rows: np.ndarray
    held_out: np.ndarray


def ridge(features: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Ridge:
    """Minimises the weighted squared error of the targets that are not NaN. It may overwrite `features`."""
    known = ~np.isnan(targets)
    if known.all():
        return _solve(features, targets, weights)
    kernel, bias = np.zeros((features.shape[1], targets.shape[1]), "float32"), np.zeros(targets.shape[1])
    held_out = np.full(targets.shape, np.nan)
    # Targets that are known for the same samples are solved together.
    for pattern in filter(np.any, np.unique(known, axis=1).T):
        rows, columns = np.flatnonzero(pattern), np.flatnonzero((pattern == known.T).all(axis=1))
        part = _solve(features[rows], targets[np.ix_(rows, columns)], weights[rows])
        kernel[:, columns], bias[columns] = part.kernel, part.bias
        held_out[np.ix_(rows[part.rows], columns)] = part.held_out
    tried = np.flatnonzero(~np.isnan(held_out).all(axis=1))
    return Ridge(kernel, bias, tried, held_out[tried])


def _solve(features: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> Ridge:
    from scipy import linalg

    root = np.sqrt(weights / weights.mean()).astype("float32")[:, None]
    feature_mean, target_mean = ((root[:, 0] ** 2 @ x) / len(x) for x in (features, targets))
    features -= feature_mean
    features *= root
    gram, centred = (features @ features.T).astype("float64"), (targets - target_mean) * root

    rows = np.sort(np.random.default_rng(0).permutation(len(gram))[:_MOST_TRIED])
    # A constant feature that is hardly penalised is the intercept, which leaving a sample out must refit too.
    values, vectors = linalg.eigh(gram[np.ix_(rows, rows)] + 1e3 * root[rows] * root[rows].T, driver="evd")
    projected, squares = vectors.T @ centred[rows], vectors**2
    inverses = 1 / (np.maximum(values, 0) + _PENALTIES[:, None])
    errors = [vectors @ (inverse[:, None] * projected) / (squares @ inverse)[:, None] for inverse in inverses]
    best = int(np.argmin([np.square(error).sum() for error in errors]))

    # Never below the rounding of the products in float32.
    gram[np.diag_indices_from(gram)] += max(_PENALTIES[best], 1e-7 * np.trace(gram) / np.sqrt(len(gram)))
    kernel = features.T @ linalg.solve(gram, centred, assume_a="sym", overwrite_a=True).astype("float32")
    return Ridge(kernel, target_mean - feature_mean @ kernel, rows, targets[rows] - errors[best] / root[rows])
