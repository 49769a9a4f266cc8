import gc
import json
import signal
import socket
import subprocess
import sys
import weakref
from dataclasses import replace
from pathlib import Path

import keras
import keras_tuner
import numpy as np
import pytest

import keras_mmfusion as mmf
from keras_mmfusion.tuning import trials as runs
from keras_mmfusion.tuning.tuner import make_oracle
from mmfusion_cli.main import main
from tests.helpers import BACKEND, close, python, toy_data
from tests.workflows.pooled import PRELUDE, outcome, uneven_data

pytestmark = pytest.mark.usefixtures("tiny_models")
one_backend = pytest.mark.one_backend


def tune(name="pooled", data=None, **options):
    return mmf.tune(name, data or uneven_data(), **{"verbose": 0, **options})


def summary(search):
    return [(row["model"], row["options"], pytest.approx(row["score"])) for row in search.trials]


def test_a_search_starts_with_the_defaults_and_keeps_no_trial_in_memory(monkeypatch):
    models = []

    def train(*arguments, **options):
        models.append(weakref.ref(model := mmf.train(*arguments, **options)))
        return model

    monkeypatch.setattr(runs, "train_any", train)
    search = tune(max_trials=1, epochs=1)
    assert [model() for model in models] == ([] if BACKEND == "tensorflow" else [None])  # there, in children
    (first,) = (row["options"] for row in search.trials)
    assert (first["width"], first["learning_rate"], first["batch_size"]) == (4, 0.05, 8)
    assert search.best_model.width == search.best_hyperparameters["width"] == search.best_options["width"]


@one_backend
@pytest.mark.parametrize("method", ["random", "bayesian", "hyperband"])
def test_every_method_starts_with_the_default_run_and_returns_the_best(method):
    data = uneven_data()
    search = tune(data=replace(data, test=replace(data.test, labels=np.full(6, -1))), method=method, max_trials=5)
    assert len(search.trials) == 5
    default = search.tuner.load_model(search.tuner.oracle.get_trial("0"))
    close(outcome(default), outcome(mmf.train("pooled", data, verbose=0)))
    best = max(row["score"] for row in search.trials)
    assert mmf.evaluate(search.best_model, data.valid)["accuracy"] == best
    close(outcome(mmf.train(search.best_name, data, verbose=0, **search.best_options)), outcome(search.best_model))
    close(outcome(search.tuner.get_best_models()[0]), outcome(search.best_model))
    folder = Path(search.tuner.directory)
    del search
    gc.collect()
    assert not folder.exists()


@one_backend
def test_hyperband_promotes_the_best_short_trials_within_the_budget():
    trials = tune(method="hyperband", max_trials=9, epochs=9, objective="f1_macro").trials
    assert [row["epochs"] for row in trials] == [9, 3, 3, 3, 3, 3, 9, 9, 9]
    best = max(trials[1:6], key=lambda row: row["score"])
    assert trials[6]["options"] == {**best["options"], "epochs": 9}


@one_backend
def test_a_killed_search_resumes_to_the_same_trials_and_refuses_other_data(tmp_path, capsys):
    script = f"""{PRELUDE}from keras_mmfusion.training.callback import RecipeCallback
def die(self, *_, **__):
    if self.folder.model.parent.name == "3" and self.history: os.kill(os.getpid(), signal.SIGKILL)
RecipeCallback.on_train_batch_end = die
mmf.tune("pooled", uneven_data(), max_trials=5, method="bayesian", directory=sys.argv[1])"""
    killed = python("-c", script, tmp_path)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    settings = {"max_trials": 5, "method": "bayesian"}
    resumed = tune(directory=tmp_path, verbose=1, **settings)
    said = capsys.readouterr().out
    assert "Resuming: 3 of 5" in said and "Trial 2" not in said
    assert summary(resumed) == summary(tune(**settings))
    close(outcome(keras.saving.load_model(tmp_path / "model.keras")), outcome(resumed.best_model))
    assert (tmp_path / "trials.txt").read_text() == resumed.table + "\n"
    assert (tmp_path / "trials.png").read_bytes().startswith(b"\x89PNG")

    with pytest.raises(FileExistsError, match="a search that differs in data"):
        tune(data=uneven_data(seed=1), directory=tmp_path, **settings)
    with pytest.raises(FileExistsError, match="differs in method, options"):
        tune(directory=tmp_path, epochs=2)
    assert summary(tune(directory=tmp_path, **{**settings, "max_trials": 6}))[:5] == summary(resumed)


@one_backend
def test_a_search_of_another_version_opens_but_takes_no_more_trials(tmp_path):
    search = tune(directory=tmp_path, max_trials=1)
    record = json.loads((tmp_path / "search.json").read_text())
    del record["version"]
    record["settings"]["space"].append("Choice(name: 'an option that is searched no more')")
    (tmp_path / "search.json").write_text(json.dumps(record))
    assert summary(tune(directory=tmp_path, max_trials=1)) == summary(search)
    with pytest.raises(FileExistsError, match="other defaults"):
        tune(directory=tmp_path, max_trials=2)
    with pytest.raises(FileExistsError, match="differs in space"):
        tune(directory=tmp_path, max_trials=1, space={"width": [3, 5]})


@one_backend
def test_failed_trials_are_listed_and_the_search_goes_on():
    space = {"width": [4, 0, -1, -2, -3, 3]}
    fixed = {"learning_rate": 0.1, "batch_size": 8, "stream_dropout": 0, "offset_noise": 0, "epochs": 1}
    search = tune(space=space, max_trials=9, **fixed)
    assert sorted(row["options"]["width"] for row in search.trials if row["score"] is not None) == [3, 4]
    assert search.table.count("`width` must be a positive integer") == 4
    with pytest.raises(ValueError, match=r"No trial has succeeded.*not finite"):
        tune(max_trials=1, learning_rate=1e30)


@one_backend
def test_a_list_starts_with_each_models_defaults_and_leaves_out_one_that_refuses():
    with pytest.warns(UserWarning, match="fussy is left out of the search. It has too many"):
        search = tune(["pooled", "fussy", "mfn"], toy_data("regression"), max_trials=4, epochs=1, memory_units=5)
    assert [(row["model"], row["default"]) for row in search.trials[:2]] == [("pooled", True), ("mfn", True)]
    assert search.trials[1]["options"]["width"] == 32
    assert search.objective == "mae"
    assert search.require_best()["score"] == min(row["valid"]["mae"] for row in search.trials)


@one_backend
def test_nothing_starts_on_a_mistake_or_over_a_users_file(tmp_path):
    (tmp_path / "model.keras").write_text("mine")
    with pytest.raises(FileExistsError, match="already holds"):
        tune(directory=tmp_path)
    for options, message in [
        ({"method": "grid"}, "`method` must be one of"),
        ({"objective": "mae"}, "`objective` must be one of .'accuracy'"),
        ({"name": "fussy"}, "too many streams"),
        ({"max_trials": 0}, "`max_trials` must be"),
    ]:
        with pytest.raises(ValueError, match=message):
            tune(directory=tmp_path / "new", **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@one_backend
def test_a_chief_hands_trials_to_a_worker(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        monkeypatch.setenv("KERASTUNER_ORACLE_PORT", str(free.getsockname()[1]))
    monkeypatch.setenv("KERASTUNER_ORACLE_IP", "127.0.0.1")
    monkeypatch.setenv("no_grpc_proxy", "127.0.0.1")
    monkeypatch.setenv("KERASTUNER_TUNER_ID", "chief")
    call = "mmf.tune(['pooled', 'mfn'], uneven_data(), max_trials=4, epochs=1, directory=sys.argv[1])"
    chief = subprocess.Popen([sys.executable, "-c", PRELUDE + call, tmp_path], stdout=subprocess.DEVNULL)
    try:
        monkeypatch.setenv("KERASTUNER_TUNER_ID", "worker0")
        worker = tune(["pooled", "mfn"], max_trials=4, epochs=1, directory=tmp_path)
        assert chief.wait() == 0
    finally:
        chief.kill()
    assert (tmp_path / "trials.txt").read_text() == worker.table + "\n"
    monkeypatch.delenv("KERASTUNER_ORACLE_IP")
    assert summary(worker) == summary(tune(["pooled", "mfn"], max_trials=4, epochs=1))


@one_backend
def test_the_command(tmp_path, capsys):
    words = ["tune", "pooled", "watch", "--max-trials", "2", "--epochs", "1", "--directory", str(tmp_path), "--json"]
    assert main([*words, "--set", "batch_size=256", "--space", "width=[3,5]"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [row["options"]["batch_size"] for row in result["trials"]] == [256, 256]
    assert keras.saving.load_model(result["model"]).width == result["best"]["options"]["width"] in (3, 5)
    assert main(words) == 1
    assert "differs in options, space" in capsys.readouterr().err


@one_backend
def test_a_plain_tuner_trains_with_the_recipe(tmp_path):
    data, hp = uneven_data(), keras_tuner.HyperParameters()
    space = mmf.zoo.search_space("pooled", data)
    hp.Fixed("width", 3)
    tuner = keras_tuner.RandomSearch(space, "val_accuracy", 2, seed=1, hyperparameters=hp, directory=tmp_path)
    tuner.search(verbose=0)
    name, options = space.settings(tuner.get_best_hyperparameters()[0])
    expected = mmf.train(name, data, verbose=0, calibrate=False, **options)
    assert options["width"] == 3
    close(mmf.predict(tuner.get_best_models()[0], data.test), mmf.predict(expected, data.test))
    score = tuner.oracle.get_best_trials()[0].score
    assert score == pytest.approx(mmf.evaluate(expected, data.valid)["accuracy"])


@one_backend
@pytest.mark.parametrize("form", ["batches", "arrays"])
def test_plain_hyperband_takes_a_users_data_and_callbacks(form, tmp_path):
    data = uneven_data()
    space = mmf.zoo.search_space(["pooled", "mfn"] if form == "arrays" else "pooled", data, width=3)
    tuner = keras_tuner.Hyperband(space, "val_loss", max_epochs=2, factor=2, seed=1, directory=tmp_path)
    train, valid = data.train.batches(32), data.valid.batches(32)
    x, valid = ((train,), valid) if form == "batches" else (train[0], valid[0])
    tuner.search(*x, validation_data=valid, callbacks=[keras.callbacks.TerminateOnNaN()], verbose=0)
    trials = tuner.oracle.trials.values()
    assert {trial.status for trial in trials} == {"COMPLETED"}
    assert any("tuner/trial_id" in trial.hyperparameters for trial in trials)
    loss = tuner.get_best_models()[0].evaluate(data.valid.batches(), verbose=0)[0]
    assert loss == pytest.approx(min(trial.score for trial in trials), abs=1e-5)


@one_backend
def test_executions_of_one_trial_differ_in_seed():
    space, hp = mmf.zoo.search_space("pooled", uneven_data(), epochs=1), keras_tuner.HyperParameters()
    assert len({space.fit(hp, space.build(hp), verbose=0)["loss"] for _ in range(2)}) == 2


@one_backend
def test_a_bayesian_search_gives_workers_different_trials():
    space = mmf.zoo.search_space("pooled", uneven_data())
    oracle = make_oracle("bayesian", space, keras_tuner.Objective("val_accuracy", "max"), 8)
    oracle.save = oracle._save_trial = lambda *_: None
    for score in (0.5, 0.7, 0.6):
        trial = oracle.create_trial("first")
        oracle.update_trial(trial.trial_id, {"val_accuracy": score})
        trial.status = "COMPLETED"
        oracle.end_trial(trial)
    first, second = (oracle.create_trial(worker).hyperparameters.values for worker in ("first", "second"))
    assert first != pytest.approx(second, rel=0.01)
