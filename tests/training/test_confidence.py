"""Calibration, and the flags on input that is unlike the training data."""

import warnings

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax

import keras_mmfusion as mmf
from keras_mmfusion.inference.flags import flags_of
from keras_mmfusion.tasks import TASKS
from keras_mmfusion.training import calibration
from tests.helpers import close, normal, small

pytestmark = pytest.mark.one_backend


@settings(max_examples=8)
@given(st.floats(0.35, 3), st.sampled_from(["classification", "multilabel"]))
def test_the_factor_undoes_a_known_exaggeration(exaggeration, task):
    random = np.random.default_rng(0)
    scores = 2 * random.normal(size=(3000, 4))
    if task == "classification":
        targets = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)[:, None]
    else:
        targets = (random.random(scores.shape) < expit(scores)).astype(float)
    factor = calibration.confidence_factor(TASKS[task], exaggeration * scores, targets)
    assert factor * exaggeration == pytest.approx(1, abs=0.15)


def test_a_few_right_answers_do_not_make_a_model_certain():
    factor = calibration.confidence_factor(TASKS["classification"], np.eye(2)[[0, 1] * 3], np.array([[0], [1]] * 3))
    assert 1 < factor < 2.5


@pytest.fixture(scope="module")
def data():
    labels = np.arange(200) % 3
    size = np.exp(0.2 * normal(200, 1, 1))
    streams = {"acc": size * normal(200, 50, 3) + labels[:, None, None] / 4, "gyro": size * normal(200, 50, 2)}
    return mmf.data.from_arrays(streams, labels)


@pytest.mark.parametrize("name", mmf.zoo.list_models())
def test_calibrating_scales_the_whole_score(name, data, monkeypatch):
    monkeypatch.setattr(calibration, "confidence_factor", lambda *_: 0.5)
    model, few = small(name, data), data.valid.select(np.arange(4))
    before = mmf.predict(model, few)
    calibration.calibrate(model, few)
    close(mmf.predict(model, few), softmax(0.5 * np.log(before), axis=1), 1e-4)


def test_training_calibrates_without_changing_a_prediction(data, tiny_models, tmp_path):
    raw = mmf.train("pooled", data, epochs=2, verbose=0, calibrate=False)
    mmf.train("pooled", data, epochs=2, verbose=0, directory=tmp_path)
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert (mmf.predict(model, data.test).argmax(axis=1) == mmf.predict(raw, data.test).argmax(axis=1)).all()
    losses = [each.evaluate(data.valid.batches(32), verbose=0)[0] for each in (model, raw)]
    assert losses[0] < losses[1]


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    small("concatenation", data).save(path := tmp_path_factory.mktemp("flags") / "model.keras")
    return keras.saving.load_model(path)


def changed(data, **changes):
    streams = {name: list(stream.real_steps()) for name, stream in data.test.streams.items()}
    return {name: [changes.get(name, np.copy)(x) for x in samples] for name, samples in streams.items()}


@pytest.mark.parametrize(
    ("gyro", "fault"),
    [
        (np.degrees, "far from the training data"),
        (lambda x: x / 100, "far from the training data"),
        (lambda x: x + 20, "far from the training data"),
        (lambda x: 0 * x, "stuck"),
        (lambda x: np.c_[x[:, 0], np.full(len(x), x[0, 1])], "stuck"),
        (lambda x: np.where(np.arange(len(x))[:, None] < 20, x, x[20]), "stuck"),
        (lambda x: x[:5], "nearly empty"),
        (lambda x: np.where(np.arange(len(x))[:, None] % 10, np.nan, x), "nearly empty"),
        (lambda x: None, "missing"),
    ],
)
def test_a_faulty_sensor_is_named(data, model, gyro, fault):
    with pytest.warns(UserWarning, match=rf"30 of 30 samples are unlike .*gyro: {fault} \(30\)"):
        mmf.predict(model, changed(data, gyro=gyro))


def test_ordinary_samples_are_not_flagged(data, model):
    with warnings.catch_warnings(action="error", category=UserWarning):
        assert "flagged" not in mmf.evaluate(model, data.test)
        mmf.predict(model, changed(data, gyro=lambda x: np.r_[x, x[::-1]]))


def test_evaluate_counts_the_flagged_samples(data, model):
    odd = mmf.data.from_arrays(changed(data, acc=lambda x: 9.8 * x), data.test.labels, split=["test"] * 30)
    with pytest.warns(UserWarning, match="acc: far from the training data"):
        assert mmf.evaluate(model, odd.test)["flagged"] == 30


def test_what_training_had_is_no_fault():
    """A thermometer that rests, and a stream that is often absent."""
    level = np.round(30 + normal(100, 1, 1) + 0.02 * normal(100, 40, 1))
    labs = [normal(row % 4, 2, seed=row) if row % 4 else None for row in range(100)]
    data = mmf.data.from_arrays({"temp": level, "labs": labs}, np.arange(100) % 2)
    assert set(flags_of(small("concatenation", data), data.test.streams)) == {""}
