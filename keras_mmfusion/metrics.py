"""Metrics over a whole split, in NumPy. Rates are fractions of 1, and a metric that is undefined is left out."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

Scores = dict[str, float]

_ERRORS = ("mae", "mse", "rmse", "ece")
_AGREEMENTS = (
    *("accuracy", "balanced_accuracy", "exact_match", "f1_macro", "f1_weighted", "auroc", "f1", "precision", "recall"),
    *("corr", "ccc", "rounded_accuracy", "acc7", "acc5", "acc2_has0", "f1_has0", "acc2_non0", "f1_non0"),
)
# Every metric by which models can be ranked. Counts and the baseline's scores are not among them.
HIGHER_IS_BETTER = dict.fromkeys(_AGREEMENTS, True) | dict.fromkeys(_ERRORS, False)
_CALIBRATION_BINS = 15


def higher_is_better(name: str) -> bool | None:
    """For a key such as "mae" or "f1/happy". None for one that is not a metric of ours."""
    return HIGHER_IS_BETTER.get(name.partition("/")[0])


def f1_scores(truth: np.ndarray, predicted: np.ndarray) -> tuple[float, float]:
    """The classes' F1: their plain mean, and their mean weighted by the true class counts."""
    classes, indices = np.unique(np.concatenate([truth, predicted]), return_inverse=True)
    actual, guessed = np.split(indices, 2)
    support, claimed, hits = (
        np.bincount(x, minlength=len(classes)) for x in (actual, guessed, actual[actual == guessed])
    )
    f1 = 2 * hits / (support + claimed)
    return float(f1.mean()), float(f1 @ support / len(truth))


def auroc(truth: np.ndarray, probability: np.ndarray) -> float:
    """How often a positive is ranked above a negative, with a tie as half. The boolean `truth` must have both."""
    positives, negatives = np.sort(probability[truth]), np.sort(probability[~truth])
    below = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(below.mean() / (2 * len(negatives)))


def calibration_error(right: np.ndarray, confidence: np.ndarray) -> float:
    """The mean gap between confidence and how often it is right, over 15 equal bins that include their upper ends."""
    bins = np.searchsorted(np.linspace(0, 1, _CALIBRATION_BINS + 1)[1:-1], confidence)
    return float(np.abs(np.bincount(bins, confidence.astype("float64") - right)).sum() / len(right))


def yes_or_no(truth: np.ndarray, said: np.ndarray, probability: np.ndarray) -> Scores:
    """For one label, or one class against the rest. `truth` and `said` are boolean [N]."""
    rejected, false_alarms, missed, found = np.bincount(2 * truth + said, minlength=4).tolist()
    yes, no, wrong = found + missed, rejected + false_alarms, missed + false_alarms
    sides = [(hits, count) for hits, count in ((found, yes), (rejected, no)) if count]
    ratios = {
        "accuracy": (found + rejected, len(truth)),
        "balanced_accuracy": (sum(hits / count for hits, count in sides), len(sides)),
        "precision": (found, found + false_alarms),
        "recall": (found, yes),
        "f1": (2 * found, 2 * found + wrong),
        "f1_weighted": (sum(count * 2 * hits / (2 * hits + wrong) for hits, count in sides), len(truth)),
    }
    scores = {"support": yes} | {name: part / whole for name, (part, whole) in ratios.items() if whole}
    return scores | ({"auroc": auroc(truth, probability)} if yes and no else {})


def quantity(truth: np.ndarray, predicted: np.ndarray) -> Scores:
    """For one target [N]. The correlation with a constant counts as 0, and so does the concordance."""
    truth, predicted = truth.astype("float64"), predicted.astype("float64")
    error, a, b = predicted - truth, truth - truth.mean(), predicted - predicted.mean()
    varies = np.ptp(truth) > 0 and np.ptp(predicted) > 0
    return {
        "support": len(truth),
        "mae": float(np.abs(error).mean()),
        "rmse": float(np.sqrt(error @ error / len(error))),
        "corr": float(a @ b / np.sqrt((a @ a) * (b @ b))) if varies else 0.0,
        "ccc": float(2 * (a @ b) / (a @ a + b @ b + len(error) * error.mean() ** 2)) if varies else 0.0,
        "rounded_accuracy": float(np.mean(np.round(truth) == np.round(predicted))),
    }


def each_class(truth: np.ndarray, probabilities: np.ndarray) -> list[Scores]:
    """For class indices [N] and probabilities [N, classes]."""
    predicted = probabilities.argmax(axis=1)
    # Of two classes the second's probability ranks both, since rounding may tie one near 1 and not the other near 0.
    columns = (-probabilities[:, 1], probabilities[:, 1]) if probabilities.shape[1] == 2 else probabilities.T
    return [yes_or_no(truth == index, predicted == index, column) for index, column in enumerate(columns)]


def each_label(truth: np.ndarray, probabilities: np.ndarray) -> list[Scores]:
    """For [N, labels], where a NaN in `truth` is not known."""
    return _each_known(lambda actual, chance: yes_or_no(actual > 0.5, chance > 0.5, chance), truth, probabilities)


def each_target(truth: np.ndarray, predicted: np.ndarray) -> list[Scores]:
    """For [N, targets], where a NaN in `truth` is not known."""
    return _each_known(quantity, truth, predicted)


def _each_known(
    measure: Callable[[np.ndarray, np.ndarray], Scores], truth: np.ndarray, outputs: np.ndarray
) -> list[Scores]:
    columns = zip(truth.T, outputs.T, ~np.isnan(truth.T), strict=True)
    return [measure(actual[known], given[known]) if known.any() else {"support": 0} for actual, given, known in columns]


def averaged(each: Sequence[Scores], names: Iterable[str]) -> Scores:
    """Each named metric's mean over the outputs for which it is defined."""
    found = {name: [scores[name] for scores in each if name in scores] for name in names}
    return {name: sum(values) / len(values) for name, values in found.items() if values}


def mean_of_known(values: np.ndarray) -> float:
    """For [N, outputs]: the mean over the outputs of each one's mean, without the NaNs."""
    return float(np.nanmean(values[:, ~np.isnan(values).all(axis=0)], axis=0, dtype="float64").mean())


def classification(truth: np.ndarray, predicted: np.ndarray) -> Scores:
    """For class indices [N]. The balanced accuracy is the mean recall of the classes in `truth`."""
    macro, weighted = f1_scores(truth, predicted)
    counts, hits = np.bincount(truth), np.bincount(truth, truth == predicted)
    return {
        "accuracy": float(np.mean(truth == predicted)),
        "balanced_accuracy": float(np.mean(hits[counts > 0] / counts[counts > 0])),
        "f1_macro": macro,
        "f1_weighted": weighted,
    }


def class_probabilities(truth: np.ndarray, probabilities: np.ndarray) -> Scores:
    """The mean AUROC of each class against the rest, and the calibration of the likeliest class."""
    error = calibration_error(probabilities.argmax(axis=1) == truth, probabilities.max(axis=1))
    return {**averaged(each_class(truth, probabilities), ["auroc"]), "ece": error}


def multilabel(truth: np.ndarray, probabilities: np.ndarray) -> Scores:
    """Means over the labels. F1 is that of a label's positives, and leaves out a label that never occurs."""
    each, known = each_label(truth, probabilities), ~np.isnan(truth)
    matches = ((truth > 0.5) == (probabilities > 0.5)) | ~known
    return {
        **averaged(each, ["accuracy", "balanced_accuracy"]),
        "exact_match": float(matches.all(axis=1)[known.any(axis=1)].mean()),
        "f1_macro": averaged(each, ["f1"]).get("f1", 0.0),
        **averaged(each, ["auroc"]),
        "ece": calibration_error(truth[known] > 0.5, probabilities[known]),
    }


def regression(truth: np.ndarray, predicted: np.ndarray) -> Scores:
    """Means over the targets."""
    return averaged(each_target(truth, predicted), ["mae", "rmse", "corr", "ccc"])


def sentiment(truth: np.ndarray, predicted: np.ndarray) -> Scores:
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
