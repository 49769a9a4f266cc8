import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from keras_mmfusion import metrics

pytestmark = pytest.mark.one_backend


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
    expected = [f1_score(truth, predicted, average=average) for average in ("macro", "weighted")]
    assert metrics.f1_scores(truth, predicted) == pytest.approx(expected)


def test_regression_and_multilabel():
    truth = np.array([[1.0, 0], [2, 1], [3, 2]])
    scores = metrics.regression(truth, np.array([[6.0, 1], [4, 1], [2, 1]]))
    assert (scores["mae"], scores["corr"]) == pytest.approx((10 / 6, -0.5))
    scores = metrics.multilabel(np.array([[1.0, 0], [1, 1]]), np.array([[1.0, 0], [0, 1]]))
    assert (scores["accuracy"], scores["exact_match"], scores["f1_macro"]) == pytest.approx((0.75, 0.5, 5 / 6))
