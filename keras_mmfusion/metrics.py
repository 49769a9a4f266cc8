"""Metrics over a whole split, in NumPy. Rates are fractions of 1."""

import numpy as np


def f1_scores(truth: np.ndarray, predicted: np.ndarray) -> tuple[float, float]:
    """The classes' F1: their plain mean, and their mean weighted by the true class counts."""
    classes, indices = np.unique(np.concatenate([truth, predicted]), return_inverse=True)
    actual, guessed = np.split(indices, 2)
    support, claimed, hits = (
        np.bincount(x, minlength=len(classes)) for x in (actual, guessed, actual[actual == guessed])
    )
    f1 = 2 * hits / (support + claimed)
    return float(f1.mean()), float(f1 @ support / len(truth))


def classification(truth: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    macro, weighted = f1_scores(truth, predicted)
    return {"accuracy": float(np.mean(truth == predicted)), "f1_macro": macro, "f1_weighted": weighted}


def multilabel(truth: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """For boolean [N, labels]. F1 is that of each label's positives; a label that never occurs is left out."""
    hits, mentions = (truth & predicted).sum(axis=0), truth.sum(axis=0) + predicted.sum(axis=0)
    f1 = 2 * hits[mentions > 0] / mentions[mentions > 0]
    return {
        "accuracy": float(np.mean(truth == predicted)),
        "exact_match": float(np.mean((truth == predicted).all(axis=1))),
        "f1_macro": float(f1.mean()) if f1.size else 0.0,
    }


def regression(truth: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """For [N, targets], averaged over the targets. The correlation with a constant counts as 0."""
    truth, predicted = truth.astype("float64"), predicted.astype("float64")
    a, b = truth - truth.mean(axis=0), predicted - predicted.mean(axis=0)
    spread = np.sqrt((a * a).sum(axis=0) * (b * b).sum(axis=0))
    correlation = (a * b).sum(axis=0) / np.where(spread == 0, np.inf, spread)
    return {"mae": float(np.abs(truth - predicted).mean()), "corr": float(correlation.mean())}


def sentiment(truth: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """The field's accuracies for scores [N] from -3 to 3. Halves round to even, and F1 is weighted."""
    results = {}
    for classes in (7, 5):
        actual, guessed = (np.round(np.clip(x, -(classes // 2), classes // 2)) for x in (truth, predicted))
        results[f"acc{classes}"] = float(np.mean(actual == guessed))
    polar = truth != 0
    variants = {"has0": (truth >= 0, predicted >= 0), "non0": (truth[polar] > 0, predicted[polar] > 0)}
    for name, (actual, guessed) in variants.items():
        if actual.size:
            results[f"acc2_{name}"] = float(np.mean(actual == guessed))
            results[f"f1_{name}"] = f1_scores(actual, guessed)[1]
    return results
