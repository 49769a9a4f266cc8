"""What `mmf.train` takes over from `fit`: callbacks, losses, weights of samples, and the objective."""

import csv
from dataclasses import replace

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import callbacks
from sklearn.utils.class_weight import compute_sample_weight

import keras_mmfusion as mmf
from keras_mmfusion.training.sample_weights import weighted
from mmfusion_cli.main import main
from tests.helpers import apart, close, normal, toy_data
from tests.workflows.networks import pinball
from tests.workflows.pooled import outcome, uneven_data

once = pytest.mark.one_backend
pytestmark = pytest.mark.usefixtures("tiny_models")


class Killer(callbacks.Callback):
    """Interrupts after the other callbacks have seen an epoch, and before its checkpoint."""

    def __init__(self, epoch):
        super().__init__()
        self.epoch = epoch

    def on_epoch_end(self, epoch, logs=None):
        if epoch == self.epoch:
            raise KeyboardInterrupt


def train(data, name="pooled", **options):
    return mmf.train(name, data, verbose=0, **options)


def noise(labels, **options):
    """The streams say nothing, so a model can only learn which labels count."""
    inputs = {"a": normal(len(labels), 1, 1) / 9, "b": np.zeros((len(labels), 1, 1))}
    return mmf.data.from_arrays(inputs, labels, split=["train"] * (len(labels) - 12) + ["valid"] * 12, **options)


def test_every_option_resumes_to_the_same_model_with_whole_logs(tmp_path):
    data, run = uneven_data(), tmp_path / "run"
    options = {
        "epochs": 4,
        "weight_decay": 0.1,
        "objective": "auroc",
        "loss": keras.losses.CategoricalFocalCrossentropy(),
    }
    options |= {"class_weight": {0: 3}, "sample_weight": np.arange(19)}

    def listeners(name):
        slower = callbacks.ReduceLROnPlateau("val_auroc", mode="max", patience=2, min_delta=9)
        return [slower, callbacks.CSVLogger(tmp_path / name)]

    with pytest.raises(KeyboardInterrupt):
        train(data, directory=run, callbacks=[*listeners("resumed.csv"), Killer(2)], **options)
    resumed = train(data, directory=run, callbacks=listeners("resumed.csv"), **options)
    close(outcome(resumed), outcome(train(data, callbacks=listeners("straight.csv"), **options)))
    with open(tmp_path / "resumed.csv") as file:
        rows = list(csv.DictReader(file))
    assert [row["epoch"] for row in rows] == ["0", "1", "2", "3"]
    assert float(rows[3]["learning_rate"]) == pytest.approx(float(rows[2]["learning_rate"]) / 10)
    assert [float(row["val_auroc"]) for row in rows] == [x["val_auroc"] for x in resumed.training_record["history"]]
    assert train(data, directory=run, **options).training_record == resumed.training_record


@once
@pytest.mark.parametrize(
    "change",
    [{"loss": "categorical_hinge"}, {"class_weight": "balanced"}, {"sample_weight": {0: 2}}, {"weight_decay": 0.5}],
    ids=lambda change: next(iter(change)),
)
def test_each_option_changes_the_model_and_the_run(change, tmp_path):
    usual = train(uneven_data(), epochs=1, directory=tmp_path)
    apart(usual.mix.kernel, train(uneven_data(), epochs=1, **change).mix.kernel)
    with pytest.raises(FileExistsError, match=f"differs in .*{next(iter(change))}"):
        train(uneven_data(), epochs=1, directory=tmp_path, **change)


@once
def test_tensorboard_keeps_the_epochs_before_a_kill(tmp_path):
    pytest.importorskip("tensorflow")
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    with pytest.raises(KeyboardInterrupt):
        train(uneven_data(), directory=tmp_path, callbacks=[Killer(2), callbacks.TensorBoard(tmp_path / "board")])
    train(uneven_data(), directory=tmp_path, callbacks=[callbacks.TensorBoard(tmp_path / "board")])
    logged = events.EventAccumulator(str(tmp_path / "board" / "validation")).Reload().Tensors("epoch_loss")
    assert sorted(event.step for event in logged) == [0, 1, 2]


@once
def test_a_scheduler_sets_the_rate_and_a_callback_can_stop_the_run():
    rates = []
    listeners = [
        callbacks.LearningRateScheduler(lambda epoch, rate: rate),
        callbacks.LambdaCallback(on_epoch_end=lambda epoch, logs: rates.append(logs["learning_rate"])),
        callbacks.EarlyStopping(min_delta=9, patience=2),
    ]
    train(uneven_data(), epochs=20, callbacks=listeners)
    assert rates == pytest.approx([0.05] * 3)


@once
@pytest.mark.parametrize(("objective", "best"), [("rmse", min), ("ccc", max)])
def test_the_objective_picks_the_epoch(objective, best):
    data = toy_data("regression")
    model = train(data, epochs=5, learning_rate=0.3, objective=objective)
    logged = [logs[f"val_{objective}"] for logs in model.training_record["history"]]
    assert mmf.evaluate(model, data.valid)[objective] == pytest.approx(best(logged), rel=1e-4)


@once
def test_a_loss_of_ones_own_is_minimised_and_the_saved_model_opens_without_it(tmp_path):
    data = noise(np.random.default_rng(0).random(92))
    train(data, loss=pinball, epochs=8, directory=tmp_path)
    assert mmf.predict(keras.saving.load_model(tmp_path / "model.keras"), data.train).mean() > 0.75


@once
@pytest.mark.parametrize(
    ("name", "options"), [("pooled", {}), ("minirocket", {"features": 84}), ("auto", {"seconds": 0})]
)
def test_a_heavy_class_is_predicted(name, options):
    data = noise(["x", "x", "y"] * 14)
    new = {"a": normal(40, 1, 1, seed=1) / 9, "b": np.zeros((40, 1, 1))}
    light, heavy = (train(data, name, epochs=2, class_weight={"y": weight}, **options) for weight in (0.02, 50))
    assert mmf.predict(heavy, new)[:, 1].mean() > mmf.predict(light, new)[:, 1].mean() + 0.05
    assert not heavy.rare_classes


@once
@given(st.lists(st.integers(0, 2), min_size=16, max_size=40))
def test_balanced_is_scikit_learns(classes):
    data = noise(classes, class_names=["x", "y", "z"])
    expected = compute_sample_weight("balanced", data.train.labels)
    close(weighted(data, {"class_weight": "balanced"}).train.weights, expected)


@once
def test_weights_go_by_group_and_a_weight_of_zero_leaves_a_sample_out():
    data = uneven_data()
    data = replace(data, train=replace(data.train, groups=np.array(["ann"] * 9 + ["bo"] * 5 + ["cy"] * 5)))
    train_split = weighted(data, {"sample_weight": {"ann": 0, "bo": 3}}).train
    assert dict(zip(train_split.groups, train_split.weights, strict=True)) == {"bo": 1.5, "cy": 0.5}


@once
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class_weight": {"w": 2}}, "has 'w', but the classes are 0 to 2, named"),
        ({"class_weight": {1: 2}}, "could be the class named '1'"),
        ({"class_weight": {"1": -1}}, "at least 0"),
        ({"class_weight": "balanced", "rare_classes": 0.5}, "Give only one"),
        ({"sample_weight": [1, 2]}, "each of the 12 training samples"),
        ({"sample_weight": [np.nan] * 12}, "finite numbers"),
        ({"sample_weight": {"nobody": 1}}, "has .*nobody"),
        ({"objective": "rmse"}, "must be one of .*auroc"),
        ({"loss": "best"}, "must be a Keras loss"),
        ({"loss": keras.losses.SparseCategoricalCrossentropy(from_logits=True)}, "gets probabilities"),
        ({"callbacks": callbacks.Callback()}, "a list of Keras callbacks"),
        ({"weight_decay": -1}, "at least 0"),
        ({"name": "auto", "loss": "mse", "callbacks": [callbacks.Callback()]}, r"no option \['callbacks', 'loss'\]"),
    ],
)
def test_a_wrong_option_is_named_before_training(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        train(noise(["1", "2", "3"] * 8), directory=tmp_path, **options)
    assert not list(tmp_path.iterdir())


@once
def test_the_command_takes_the_options(tmp_path):
    toy_data().save(tmp_path / "data")
    options = "--class-weight calm=2 1=3 --weight-decay 0.01 --objective balanced_accuracy --no-calibrate --csv-log"
    assert main(["train", "pooled", str(tmp_path / "data"), "--directory", str(tmp_path), *options.split()]) == 0
    settings = keras.saving.load_model(tmp_path / "model.keras").training_record["settings"]
    assert (settings["class_weight"], settings["calibrate"]) == ({"calm": 2, "1": 3}, False)
    assert "val_balanced_accuracy" in (tmp_path / "log.csv").read_text()
