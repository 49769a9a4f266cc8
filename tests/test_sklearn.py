import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import keras_mmfusion as mmf
from keras_mmfusion.data.sample_rows import from_rows
from keras_mmfusion.sklearn import FusionClassifier, FusionRegressor, to_frame
from tests.helpers import close, normal

pytestmark = [pytest.mark.one_backend, pytest.mark.usefixtures("tiny_models")]
CLASSES = np.array(["sit", "walk"] * 20)
CUBE = normal(40, 3, 3) + 3 * (CLASSES == "walk")[:, None, None]
STREAMS = {"a": CUBE[..., :2], "b": CUBE[..., 2:]}
FLAT = np.hstack([x.reshape(40, -1) for x in STREAMS.values()])
SERIES = pd.DataFrame({name: [pd.Series(x) for x in CUBE[..., n]] for n, name in enumerate("xyz")})


@pytest.mark.parametrize(
    ("rows", "streams", "channels_first"),
    [
        (STREAMS, None, False),
        (to_frame(STREAMS), None, False),
        (to_frame(STREAMS).to_numpy(), {"a": 0, "b": 1}, False),
        ([{"a": x[:, :2], "b": x[:, 2]} for x in CUBE], None, False),
        (SERIES, {"a": ["x", "y"], "b": "z"}, False),
        (CUBE, {"a": 2, "b": 1}, False),
        (list(CUBE), {"a": [0, 1], "b": slice(2, 3)}, False),
        (CUBE.transpose(0, 2, 1), {"a": 2, "b": 1}, True),
        (FLAT, {"a": (3, 2), "b": (3, 1)}, False),
    ],
)
def test_every_form_gives_the_same_streams(rows, streams, channels_first):
    found = from_rows(rows, streams, channels_first)
    assert list(found) == ["a", "b"]
    for name in found:
        close(np.array(found[name]), STREAMS[name])


def test_a_table_of_numbers_is_one_step():
    found = from_rows(pd.DataFrame(CUBE[:, 0], columns=list("xyz")), {"a": ["z", "x"], "b": ["y"]}, False)
    close(found["a"], CUBE[:, :1, [2, 0]])


@pytest.mark.parametrize(
    ("rows", "streams", "message"),
    [
        (CUBE, {"a": 2, "b": 2}, "take 4 columns, but X has 3"),
        (CUBE, {"a": [0], "b": [7]}, "Stream 'b' must be a list or a slice"),
        (CUBE, {"a": (1, 2), "b": 1}, "for a flat X"),
        (SERIES, {"a": ["x", "w"]}, "must name some of X's columns"),
        (CUBE[:, 0, 0], None, r"X must be \[samples"),
        ("watch", None, "a row for each sample"),
    ],
)
def test_mistakes_are_named(rows, streams, message):
    with pytest.raises(ValueError, match=message):
        FusionClassifier("pooled", streams=streams).fit(rows, CLASSES)


def test_a_classifier_is_scored_on_ragged_samples_that_may_lack_a_stream():
    rows = [{"a": x[: 2 + n % 2, :2]} | ({"b": x[:, 2:]} if n < 30 else {}) for n, x in enumerate(CUBE)]
    assert cross_val_score(FusionClassifier("pooled"), rows, CLASSES, cv=2, error_score="raise").min() > 0.8
    fitted = FusionClassifier("pooled", epochs=1).fit(rows, CLASSES)
    close(fitted.predict_proba(rows[30:]), fitted.predict_proba(rows)[30:])


def test_a_search_sets_the_models_options_and_its_best_is_pickled():
    search = GridSearchCV(FusionClassifier("pooled", epochs=1, dropout=0), {"width": [3, 5]}, cv=2, scoring="roc_auc")
    best = search.fit(to_frame(STREAMS), CLASSES).best_estimator_
    assert (best.model_.width, best.model_.dropout) == (search.best_params_["width"], 0)
    assert is_classifier(best) and best.classes_.tolist() == ["sit", "walk"] and "dropout=0" in repr(best)
    close(pickle.loads(pickle.dumps(best)).predict_proba(STREAMS), best.predict_proba(STREAMS))
    with pytest.raises(NotFittedError):
        clone(best).predict(STREAMS)
    close(clone(best).fit(STREAMS, CLASSES).predict_proba(STREAMS), best.predict_proba(STREAMS))
    with pytest.raises(ValueError, match=r"no option .'widht'"):
        clone(best).set_params(widht=3).fit(STREAMS, CLASSES)


def test_a_regressor_ends_a_pipeline():
    regressor, targets = FusionRegressor("pooled", streams={"a": (3, 2), "b": (3, 1)}), CUBE.mean(axis=1)
    pipeline = make_pipeline(StandardScaler(), regressor)
    assert is_regressor(pipeline) and pipeline.fit(FLAT, targets).score(FLAT, targets) > 0.5
    assert pipeline.fit(FLAT, targets[:, 0]).predict(FLAT).shape == (40,)


def test_samples_with_no_weight_do_not_count():
    wrong = np.arange(40) >= 16
    labels = np.where(wrong, CLASSES[::-1], CLASSES)
    weighted = FusionClassifier("pooled", epochs=1, passes=6).fit(STREAMS, labels, sample_weight=1.0 - wrong)
    assert weighted.score(STREAMS, CLASSES) > 0.8


def test_an_array_is_halved_with_a_warning_and_labels_may_be_several():
    labels = (CUBE[:, 0] > 1).astype(int)
    with pytest.warns(UserWarning, match="streams={'first': 2, 'second': 1}"):
        fitted = mmf.sklearn.FusionClassifier("lmf", epochs=1).fit(CUBE, labels, groups=np.arange(40) // 10)
    np.testing.assert_array_equal(fitted.predict(CUBE), fitted.predict_proba(CUBE) > 0.5)
