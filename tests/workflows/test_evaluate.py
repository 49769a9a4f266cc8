import json

import numpy as np
import pytest
from sklearn.metrics import log_loss, mean_absolute_error

import keras_mmfusion as mmf
from keras_mmfusion import metrics
from tests.cli.test_commands import run
from tests.helpers import WIDTHS, normal, small, toy_data

pytestmark = [pytest.mark.one_backend, pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture(scope="module")
def classifier():
    data = toy_data()
    return small("concatenation", data), data


def test_own_metrics_and_each_classes_scores_through_python_and_the_command(classifier, tmp_path, capsys):
    model, data = classifier
    scores = mmf.evaluate(model, data.test, metrics=[log_loss], per_output=True)
    assert scores["log_loss"] == pytest.approx(log_loss(data.test.labels, mmf.predict(model, data.test)), rel=1e-5)
    assert (scores["samples"], scores["support/calm"]) == (8, 2)
    model.save(tmp_path / "model.keras")
    data.save(tmp_path / "data")
    command = ["evaluate", tmp_path / "model.keras", tmp_path / "data", "--per-output"]
    printed = run(capsys, *command, "--import", "sklearn.metrics", "--own-metric", "log_loss", "--json")[1]
    assert json.loads(printed) == pytest.approx(scores)
    assert run(capsys, *command)[1].splitlines()[-3].split()[:2] == ["calm", "2"]


@pytest.mark.parametrize(
    ("own", "message"),
    [
        (["accuracy"], "your own functions"),
        ([lambda *_: 0], "cannot be called '<lambda>'"),
        ({"samples": log_loss}, "cannot be called 'samples'"),
        ({"rows": lambda targets, _: targets}, r"one finite number, but gave an array of shape \(8,\)"),
        ({"none": lambda *_: np.nan}, "one finite number, but gave nan"),
    ],
)
def test_a_wrong_metric_is_refused(classifier, own, message):
    with pytest.raises(ValueError, match=message):
        mmf.evaluate(classifier[0], classifier[1].test, metrics=own)


def test_sentiment_is_one_target_of_several():
    inputs = {name: normal(9, 2, width) for name, width in WIDTHS.items()}
    labels = np.stack([np.arange(9.0), np.append(np.linspace(-3, 3, 8), np.nan)], axis=1)
    data = mmf.data.from_arrays(inputs, labels, split=["train"] * 9, class_names=["happy", "sentiment"], sentiment=True)
    model = small("concatenation", data)
    truth, predicted = labels[:8, 1], mmf.predict(model, data.train)[:8, 1]
    expected = metrics.sentiment(truth, predicted) | {"mae/sentiment": mean_absolute_error(truth, predicted)}
    scores = mmf.evaluate(model, data.train)
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert "mae/happy" in mmf.evaluate(model, data.train, sentiment=(0, 8), sentiment_target=0)
    happy = small("concatenation", task="regression", class_names=["happy"])
    assert "acc7" not in mmf.evaluate(happy, data.train)
    with pytest.raises(ValueError, match=r"which of the targets \['happy', 'sentiment'\]"):
        mmf.evaluate(model, data.train, sentiment_target="mood")
