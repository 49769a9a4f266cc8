import json
import signal
from dataclasses import replace

import keras
import numpy as np
import pytest

import keras_mmfusion as mmf
from keras_mmfusion.training.callback import RecipeCallback
from keras_mmfusion.training.recipe import recipe_for
from keras_mmfusion.zoo.registry import Recipe
from tests.helpers import BACKEND, close, normal, python, small, small_options, toy_data

SETTINGS = {"epochs": 4, "batch_size": 16, "seed": 5, "verbose": 0, **small_options("gramformer")}
KILLED_IN_EPOCH_3 = f"""
import os, signal, sys
from tests.helpers import mmf, toy_data
from keras_mmfusion.training.callback import RecipeCallback
RecipeCallback.on_train_batch_end = lambda self, *_, **__: len(self.history) == 2 and signal.raise_signal(9)
mmf.train("gramformer", toy_data(), directory=sys.argv[1], **{SETTINGS})
"""


def test_a_killed_run_resumes_to_the_same_model(tmp_path, capsys):
    killed = python("-c", KILLED_IN_EPOCH_3, tmp_path)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    resumed = mmf.train("gramformer", toy_data(), directory=tmp_path, **{**SETTINGS, "verbose": 2})
    assert "Resuming after epoch 2" in capsys.readouterr().out
    straight = mmf.train("gramformer", toy_data(), **SETTINGS)
    losses = [[epoch["loss"] for epoch in model.training_record["history"]] for model in (resumed, straight)]
    close(*map(np.array, losses))
    close(mmf.predict(resumed, toy_data().test), mmf.predict(straight, toy_data().test))

    record = json.loads((tmp_path / "run.json").read_text())
    assert (record["settings"]["seed"], record["settings"]["width"]) == (5, 8)
    assert record["data_hash"] == toy_data().fingerprint()
    assert {"keras", "keras_mmfusion", BACKEND} <= set(record["versions"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["curves.png", "model.keras", "run.json"]

    saved = (tmp_path / "model.keras").read_bytes()
    assert mmf.train("gramformer", toy_data(), directory=tmp_path, **SETTINGS).training_record == record
    with pytest.raises(FileExistsError, match="differs in data"):
        mmf.train("gramformer", toy_data(seed=1), directory=tmp_path, **SETTINGS)
    with pytest.raises(FileExistsError, match="differs in beta, seed"):
        mmf.train("gramformer", toy_data(), directory=tmp_path, **{**SETTINGS, "seed": 6, "beta": 1.0})
    assert (tmp_path / "model.keras").read_bytes() == saved


@pytest.mark.one_backend
def test_a_run_from_before_spread_and_balance_is_one_without_them(tmp_path):
    settings = {**SETTINGS, "epochs": 1, "strides": 1, "directory": tmp_path}
    record = mmf.train("gramformer", toy_data(), balance=False, **settings).training_record
    older = {key: value for key, value in record["settings"].items() if key not in ("spread", "balance")}
    (tmp_path / "run.json").write_text(json.dumps({**record, "settings": older}))
    assert mmf.train("gramformer", toy_data(), balance=False, **settings).training_record == record
    with pytest.raises(FileExistsError, match=r"differs in balance\."):
        mmf.train("gramformer", toy_data(), **settings)


@pytest.mark.one_backend
@pytest.mark.parametrize(("samples", "epochs"), [(32, 60), (511, 60), (512, 40), (853, 40), (854, 20), (9000, 20)])
def test_a_small_training_split_gets_more_epochs(samples, epochs):
    data = toy_data()
    data = replace(data, train=data.train.select(np.zeros(samples, int)))
    assert recipe_for("mult", data, {}).epochs == epochs
    assert recipe_for("mult", data, {"epochs": 3}).epochs == 3


def test_training_stops_early_with_the_best_weights_and_strides_long_streams(capsys):
    # The validation labels contradict the training labels, so that learning makes them worse.
    signs = np.tile([1.0, -1.0], 16)
    inputs = {"slow": signs[:, None, None] + normal(32, 3, 1) / 9, "fast": normal(32, 600, 1)}
    data = mmf.data.from_arrays(inputs, signs * np.repeat([1, -1], 16), split=np.repeat(["train", "valid"], 16))
    model = mmf.train(
        "gramformer", data, **{**SETTINGS, "epochs": 60, "patience": 3, "learning_rate": 0.02, "verbose": 2}
    )
    assert "the strides are {'slow': 1, 'fast': 25}" in capsys.readouterr().out
    losses = [epoch["val_loss"] for epoch in model.training_record["history"]]
    assert len(losses) == model.training_record["best_epoch"] + 3 < 60
    assert mmf.evaluate(model, data.valid)["mae"] == pytest.approx(min(losses), abs=1e-5)


@pytest.mark.one_backend
def test_the_latest_accuracy_within_a_standard_error_of_the_best_wins():
    data = toy_data()
    callback = RecipeCallback(small("mfn", data), Recipe(patience=2), data.spec.task, 100, None, print)
    callback.history = [{"val_accuracy": value} for value in (0.7, 0.9, 0.8, 0.88, 0.86)]
    assert (callback.best_epoch, callback.done) == (4, False)
    callback.history.append({"val_accuracy": 0.85})
    assert (callback.best_epoch, callback.done) == (4, True)


@pytest.mark.one_backend
def test_nothing_starts_without_a_validation_split_or_over_a_users_file(tmp_path):
    only_train = mmf.data.from_arrays({"a": normal(2, 1, 1), "b": normal(2, 1, 1)}, [0, 1], split=["train"] * 2)
    with pytest.raises(ValueError, match="The valid split is empty"):
        mmf.train("mfn", only_train)
    with pytest.raises(ValueError, match="`model` must be one of"):
        mmf.train("bert", toy_data())
    (tmp_path / "model.keras").write_text("mine")
    with pytest.raises(FileExistsError, match="already holds"):
        mmf.train("mfn", toy_data(), directory=tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_trained_model_can_be_trained_further_after_loading(tmp_path):
    data = toy_data()
    mmf.train("mfn", data, epochs=1, directory=tmp_path, verbose=0, **small_options("mfn"))
    losses = (
        keras.saving.load_model(tmp_path / "model.keras")
        .fit(data.train.batches(), epochs=30, verbose=0)
        .history["loss"]
    )
    assert np.mean(losses[-5:]) < np.mean(losses[:5])
