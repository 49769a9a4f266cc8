import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats
from sklearn import metrics as sk

from keras_mmfusion import metrics
from keras_mmfusion.inference.scoring import Scorer
from keras_mmfusion.spec import Spec
from keras_mmfusion.tasks import TASKS

pytestmark = [pytest.mark.one_backend, pytest.mark.filterwarnings("error::RuntimeWarning")]
SEEDS = st.integers(0, 2**16).map(np.random.default_rng)


def scored(task, targets, outputs, prior=None):
    spec = Spec({"x": 1}, task, outputs.shape[1], tuple("abcd"[: outputs.shape[1]]), aligned=True)
    return Scorer(spec, per_output=True)(targets, outputs, prior)


def among(scores, expected, suffix=""):
    assert {name: scores[name + suffix] for name in expected} == pytest.approx(expected, abs=1e-6)


def with_gaps(random, targets):
    """The first two rows stay whole."""
    return np.where((random.random(targets.shape) < 0.3) & (np.arange(len(targets)) > 1)[:, None], np.nan, targets)


def binary_by_scikit_learn(truth, said, probability):
    return {
        "accuracy": sk.accuracy_score(truth, said),
        "balanced_accuracy": sk.balanced_accuracy_score(truth, said),
        "recall": sk.recall_score(truth, said),
        "f1": sk.f1_score(truth, said),
        "f1_weighted": sk.f1_score(truth, said, average="weighted"),
        "auroc": sk.roc_auc_score(truth, probability),
        **({"precision": sk.precision_score(truth, said)} if said.any() else {}),
    }


def test_always_negative_on_the_class_counts_of_mosi():
    truth = np.repeat([-1.0, 0.0, 1.0], [379, 30, 277])
    scores = metrics.sentiment(truth, np.full(686, -1.0))
    assert (round(100 * scores["acc2_non0"], 2), round(100 * scores["f1_non0"], 2)) == (57.77, 42.31)
    assert scores["acc2_has0"] == pytest.approx(379 / 686)


def test_f1_is_weighted_by_the_true_counts():
    counts = [328, 51, 104, 203]
    scores = metrics.sentiment(np.repeat([-1.0, -1, 1, 1], counts), np.repeat([-1.0, 1, -1, 1], counts))
    assert round(100 * scores["f1_has0"], 2) == 77.08


def test_classes_are_clipped_and_halves_round_to_even():
    scores = metrics.sentiment(np.array([0.5, 1.5, 2.5, 3.0, -3.0]), np.array([0.0, 2.0, 2.0, 9.0, -2.0]))
    assert (scores["acc7"], scores["acc5"]) == (0.8, 1.0)


def test_a_prediction_of_zero_is_positive_only_in_has0():
    scores = metrics.sentiment(np.array([1.0]), np.array([0.0]))
    assert (scores["acc2_has0"], scores["acc2_non0"]) == (1, 0)


def test_the_real_mosi_labels(shared):
    truth = np.load(shared / "data" / "mosi" / "test.npz")["label"]
    assert round(100 * metrics.sentiment(truth, np.full(686, -1.0))["f1_non0"], 2) == 42.31
    away_from_zero = np.sign(truth) * np.floor(np.abs(truth) + 0.5)
    assert round(686 * (1 - metrics.sentiment(truth, away_from_zero)["acc7"])) == 13


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=30))
def test_f1_equals_scikit_learns(pairs):
    truth, predicted = np.array(pairs).T
    expected = [sk.f1_score(truth, predicted, average=average) for average in ("macro", "weighted")]
    assert metrics.f1_scores(truth, predicted) == pytest.approx(expected)


def test_regression_and_multilabel():
    truth = np.array([[1.0, 0], [2, 1], [3, 2]])
    scores = metrics.regression(truth, np.array([[6.0, 1], [4, 1], [2, 1]]))
    assert (scores["mae"], scores["corr"]) == pytest.approx((10 / 6, -0.5))
    scores = metrics.multilabel(np.array([[1.0, 0], [1, 1]]), np.array([[1.0, 0], [0, 1]]))
    assert (scores["accuracy"], scores["exact_match"], scores["f1_macro"]) == pytest.approx((0.75, 0.5, 5 / 6))


@settings(max_examples=12)
@given(SEEDS, st.integers(2, 4))
def test_classes_are_scored_as_by_scikit_learn(random, classes):
    truth = np.append(np.arange(classes), random.integers(classes, size=30))
    counts = random.integers(1, 5, (len(truth), classes))  # so that many probabilities tie
    outputs = counts / counts.sum(axis=1, keepdims=True)
    scores, predicted = scored("classification", truth[:, None], outputs), outputs.argmax(axis=1)
    auroc = sk.roc_auc_score(truth, outputs if classes > 2 else outputs[:, 1], multi_class="ovr")
    among(scores, {"auroc": auroc, "balanced_accuracy": sk.balanced_accuracy_score(truth, predicted)})
    among(scores, binary_by_scikit_learn(truth == 0, predicted == 0, outputs[:, 0]), "/a")


@settings(max_examples=12)
@given(SEEDS)
def test_known_labels_are_scored_as_by_scikit_learn(random):
    truth = with_gaps(random, np.vstack([np.eye(2), random.integers(2, size=(30, 2))]))
    outputs = random.random(truth.shape).round(1)
    scores, known = scored("multilabel", truth, outputs), ~np.isnan(truth)
    each = [
        binary_by_scikit_learn(x[own], y[own] > 0.5, y[own])
        for x, y, own in zip(truth.T, outputs.T, known.T, strict=True)
    ]
    among(scores, each[1], "/b")
    among(scores, {name: (each[0][name] + each[1][name]) / 2 for name in ("accuracy", "balanced_accuracy", "auroc")})


@given(SEEDS)
def test_known_targets_are_scored_as_by_scikit_learn_and_scipy(random):
    whole, outputs = random.normal(3, 2, (2, 20, 2))
    expected = {"rmse": sk.root_mean_squared_error(whole, outputs), "mae": sk.mean_absolute_error(whole, outputs)}
    among(scored("regression", whole, outputs), expected)
    truth = with_gaps(random, whole)
    scores = scored("sequence_regression", truth, outputs, np.full(2, 3))
    x, y = (values[~np.isnan(truth[:, 1]), 1] for values in (truth, outputs))
    r = stats.pearsonr(x, y).statistic
    ccc = 2 * r * x.std() * y.std() / (x.var() + y.var() + (x.mean() - y.mean()) ** 2)
    among(scores, {"corr": r, "ccc": ccc, "rmse": sk.root_mean_squared_error(x, y), "support": len(x)}, "/b")
    among(scores, {"baseline_mae": np.nanmean(np.abs(truth - 3), axis=0).mean()})


@given(SEEDS)
def test_calibration_error_is_the_mean_gap_over_fifteen_bins(random):
    truth, outputs = random.integers(3, size=60), special.softmax(2 * random.normal(size=(60, 3)), axis=1)
    labels = np.eye(3)[truth]
    cases = {
        "classification": (truth[:, None], outputs.argmax(axis=1) == truth, outputs.max(axis=1)),
        "multilabel": (labels, labels.ravel(), outputs.ravel()),
    }
    for task, (targets, right, confidence) in cases.items():
        gaps = stats.binned_statistic(confidence, confidence - right, "sum", 15, (0, 1)).statistic
        assert scored(task, targets, outputs)["ece"] == pytest.approx(np.abs(gaps).sum() / len(right))


@pytest.mark.parametrize("task", TASKS)
def test_one_sample_gives_valid_json_with_a_direction_for_every_metric(task):
    targets = np.array([[1]] if task == "classification" else [[1, np.nan]])
    scores = scored(task, targets, np.array([[0.2, 0.8]]))
    assert "auroc" not in json.loads(json.dumps(scores, allow_nan=False))
    assert [name for name in scores if metrics.higher_is_better(name) is None] == ["support/a", "support/b"]
