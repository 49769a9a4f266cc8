import json
import shutil
import signal
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_mmfusion as mmf
from keras_mmfusion.training.callback import RecipeCallback
from keras_mmfusion.training.recipe import build_for_training, recipe_for, training_batches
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


@pytest.mark.one_backend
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
def test_a_finished_run_of_an_earlier_release_loads_under_the_same_call(tmp_path, capsys):
    run = shutil.copytree(Path(__file__).parent / "saved" / "run_format_1", tmp_path / "run")
    options = {"epochs": 1, "width": 6, "directory": run}
    record = json.loads((run / "run.json").read_text())
    record["settings"]["backend"] = BACKEND
    (run / "run.json").write_text(json.dumps(record))
    model = mmf.train("lf_lstm", toy_data(), **options)
    assert "under the defaults of version 0.3.0" in capsys.readouterr().out
    close(mmf.predict(model, toy_data().test), np.load(run / "outputs.npy"))
    with pytest.raises(FileExistsError, match=r"differs in epochs\."):
        mmf.train("lf_lstm", toy_data(), **{**options, "epochs": 2})

    shutil.copytree(run, tmp_path / "comparison" / "lf_lstm" / "seed-0")
    compared = {"baselines": False, "verbose": 0, **options, "directory": tmp_path / "comparison"}
    assert len(mmf.compare(toy_data(), "lf_lstm", seeds=1, **compared).rows) == 1
    with pytest.raises(FileExistsError, match="takes no new ones"):
        mmf.compare(toy_data(), "lf_lstm", seeds=2, **compared)


@pytest.mark.one_backend
@pytest.mark.parametrize(
    ("samples", "fewest", "most"), [(32, 160, 160), (120, 450, 650), (700, 430, 650), (9000, 2800, 2830)]
)
def test_the_recipe_counts_updates(samples, fewest, most):
    data = toy_data()
    data = replace(data, train=data.train.select(np.zeros(samples, int)))

    def updates(**options):
        recipe = recipe_for("mult", data, options)
        return recipe.epochs * len(training_batches(data.train, recipe, 0))

    assert fewest <= updates() <= most
    assert updates(epochs=3) == 3 * -(-samples // 32)
    assert updates(updates=6000) == pytest.approx(6000, rel=0.05)


@pytest.mark.one_backend
@pytest.mark.parametrize("name", mmf.zoo.list_models())
def test_a_builder_and_train_share_their_defaults(name):
    data = mmf.data.from_arrays({"a": normal(9, 70, 2), "b": normal(9, 50, 300)}, ["x", "y", "z"] * 3)
    built, trained = getattr(mmf.zoo, name)(data), build_for_training(name, data, 0, {})
    assert built.get_config() | {"name": ""} == trained.get_config() | {"name": ""}
    assert float(built.optimizer.learning_rate.numpy()) == float(trained.optimizer.learning_rate.numpy())


@pytest.mark.one_backend
@pytest.mark.parametrize("task", ["classification", "multilabel"])
def test_a_rare_class_is_found_more_often_than_its_odds_would_have_it(task):
    rare = np.arange(1500) % 12 == 0
    inputs = {"a": normal(1500, 1, 1) + 1.3 * rare[:, None, None], "b": np.zeros((1500, 1, 1))}
    labels = rare.astype(int) if task == "classification" else np.stack([rare, ~rare], axis=1)
    data = mmf.data.from_arrays(inputs, labels, task=task, split=np.repeat(["train", "valid", "test"], 500))

    def recall(**options):
        model = mmf.train("concatenation", data, epochs=12, verbose=0, **options)
        return np.mean(mmf.predict(model, data.test)[rare[1000:], int(task == "classification")] > 0.5)

    assert recall() > max(0.25, recall(rare_classes=0) + 0.05)


@pytest.mark.one_backend
def test_training_stops_early_with_the_best_weights_and_strides_long_streams():
    # The validation labels contradict the training labels, so that learning makes them worse.
    signs = np.tile([1.0, -1.0], 16)
    inputs = {"slow": signs[:, None, None] + normal(32, 3, 1) / 9, "fast": normal(32, 600, 1)}
    data = mmf.data.from_arrays(inputs, signs * np.repeat([1, -1], 16), split=np.repeat(["train", "valid"], 16))
    model = mmf.train(
        "gramformer", data, **{**SETTINGS, "epochs": 60, "patience": 3, "learning_rate": 0.02, "verbose": 2}
    )
    assert model.strides == (1, 80)
    losses = [epoch["val_loss"] for epoch in model.training_record["history"]]
    assert len(losses) == model.training_record["best_epoch"] + 3 < 60
    assert mmf.evaluate(model, data.valid)["mae"] == pytest.approx(min(losses), abs=1e-5)


@pytest.mark.one_backend
def test_the_latest_macro_f1_within_a_standard_error_of_the_best_wins():
    callback = RecipeCallback(small("mfn", toy_data()), Recipe(epochs=20, patience=2), 100, None, print)
    callback.history = [{"val_f1_macro": value} for value in (0.7, 0.9, 0.8, 0.88, 0.86)]
    assert (callback.best_epoch, callback.done) == (4, False)
    callback.history.append({"val_f1_macro": 0.85})
    assert (callback.best_epoch, callback.done) == (4, True)


@pytest.mark.one_backend
def test_augmentation_is_eased_only_while_it_keeps_the_model_from_fitting():
    callback = RecipeCallback(small("mfn", toy_data()), Recipe(epochs=20), 100, None, print)
    for fit, held_out, share in [(0.99, 1.0, 1), (0.8, 0.4, 1), (0.7, 0.8, 0)]:
        callback.history = [{"accuracy": fit, "val_accuracy": held_out}] * 4
        assert callback.augmented == share


@pytest.mark.parametrize("task", ["classification", "multilabel"])
@pytest.mark.thorough("jax")
def test_the_recorded_macro_f1_is_evaluates_and_is_not_left_on_the_model(task):
    data = toy_data(task)
    model = mmf.train("concatenation", data, epochs=1, stem_width=4, verbose=0)
    recorded = model.training_record["history"][0]["val_f1_macro"]
    assert recorded == pytest.approx(mmf.evaluate(model, data.valid)["f1_macro"], abs=1e-5)
    assert list(model.evaluate(data.valid.batches(), verbose=0, return_dict=True)) in (
        ["loss", "accuracy"],
        ["accuracy", "loss"],
    )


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


@pytest.mark.one_backend
def test_a_trained_model_can_be_trained_further_after_loading(tmp_path):
    data = toy_data()
    mmf.train("mfn", data, epochs=1, directory=tmp_path, verbose=0, **small_options("mfn"))
    losses = (
        keras.saving.load_model(tmp_path / "model.keras")
        .fit(data.train.batches(), epochs=30, verbose=0)
        .history["loss"]
    )
    assert np.mean(losses[-5:]) < np.mean(losses[:5])
