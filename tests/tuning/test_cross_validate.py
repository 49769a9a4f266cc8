import json
import sys

import keras
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import f1_score, roc_auc_score

import keras_mmfusion as mmf
from keras_mmfusion import children
from keras_mmfusion.data.folds import make_folds, pooled
from keras_mmfusion.inference.scoring import Scorer
from keras_mmfusion.training.callback import RecipeCallback
from keras_mmfusion.tuning import compile_once
from keras_mmfusion.tuning.candidates import check_candidate
from keras_mmfusion.tuning.estimate import Estimate
from mmfusion_cli.main import main
from tests.helpers import BACKEND, close, normal
from tests.workflows.networks import functional

pytestmark = pytest.mark.usefixtures("tiny_models")
one_backend = pytest.mark.one_backend
QUICK = {"epochs": 1, "verbose": 0}
PEOPLE = np.array(["=ann", "bo", "cy", "di"]).repeat(12)


def people_data(labels=None, groups=PEOPLE, **described):
    labels = np.array(["sit", "walk"] * 24) if labels is None else labels
    inputs = {"a": normal(48, 3, 2) + 0.7 * (np.arange(48) % 2)[:, None, None], "b": normal(48, 3, 1, seed=1)}
    return mmf.data.from_arrays(inputs, labels, groups=groups, **described)


@one_backend
def test_each_person_is_scored_by_a_model_that_never_saw_them_and_the_run_resumes(tmp_path, monkeypatch):
    found = mmf.cross_validate("pooled", people_data(), folds="group", directory=tmp_path, **QUICK)
    rows = found.predictions
    assert (rows["id"].tolist(), rows["group"].tolist()) == (list(range(48)), PEOPLE.tolist())
    accuracies = (rows["label"] == rows["prediction"]).groupby(rows["group"]).mean()
    close(found.folds["accuracy"], accuracies)
    close(found.groups["accuracy"], accuracies)
    assert found.mean["accuracy"] == pytest.approx(accuracies.mean())
    close(found.interval["accuracy"], np.clip(stats.ttest_1samp(accuracies, 0).confidence_interval(), 0, 1))
    assert found.pooled["auroc"] == pytest.approx(roc_auc_score(rows["label"], rows["probability/walk"]))
    model, data = keras.saving.load_model(tmp_path / "fold-2" / "model.keras"), found.datasets[1]
    close(mmf.predict(model, data.test), found.outputs[12:24])
    assert mmf.evaluate(model, data.test)["samples"] == 12  # it would leave out any that the model saw
    assert pd.read_csv(tmp_path / "predictions.csv")["group"][0] == "'=ann"

    (tmp_path / "fold-4" / "model.keras").unlink()
    again = mmf.cross_validate("pooled", people_data(), folds="group", directory=tmp_path, **QUICK)
    close(again.outputs, found.outputs)
    monkeypatch.delattr(RecipeCallback, "run")  # nothing may train again
    mmf.cross_validate("pooled", people_data(), folds="group", directory=tmp_path, **QUICK)
    with pytest.raises(FileExistsError, match=r"a cross-validation that differs in .*folds"):
        mmf.cross_validate("pooled", people_data(), folds=2, directory=tmp_path, **QUICK)
    for options, message in [({"widht": 3}, "no option"), ({"folds": 5}, "but the data has 4")]:
        with pytest.raises(ValueError, match=message):
            mmf.cross_validate("pooled", people_data(), **{"folds": 2, **options})


@one_backend
@pytest.mark.parametrize(
    ("model", "labels", "task", "column", "options"),
    [
        (
            "minirocket",
            np.where(normal(48, 2) > 1, np.nan, normal(48, 2)),
            "regression",
            "label/target 0",
            {"features": 168},
        ),
        ("pooled", normal(48, 2) > 0, "multilabel", "prediction/label 1", {}),
        ("lf_lstm", normal(48, 3, 2), "sequence_regression", "prediction/target 1", {"width": 4}),
        ("auto", normal(48), "regression", "prediction", {"seconds": 0}),
    ],
)
def test_other_tasks_and_models_with_no_groups(model, labels, task, column, options, tmp_path):
    def worst(targets, outputs):
        return np.nanmax(np.abs(targets - outputs))

    data = people_data(labels, None, task=task)
    found = mmf.cross_validate(model, data, folds=2, metrics=[worst], directory=tmp_path, **QUICK, **options)
    assert len(found.predictions[column]) == len(found.outputs) == 48 and found.groups.empty
    assert found.pooled["worst"] == pytest.approx(worst(labels.reshape(found.outputs.shape), found.outputs))
    assert all(low <= found.mean[name] <= high for name, (low, high) in found.interval.items())


@one_backend
def test_a_users_keras_model_starts_each_fold_afresh_and_one_that_has_seen_the_data_is_refused():
    data = people_data()
    network = functional(data)
    before = network.get_weights()
    variants = {"model": network, "function": functional, "wide": (functional, {"width": 6}), "ours": "pooled"}
    found = mmf.compare(data, variants, folds=2, width=2, **QUICK)
    sizes = dict(zip(found.frame["label"], found.frame["parameters"], strict=True))
    assert not found.failures and sizes["function"] < sizes["wide"] < sizes["model"]
    for now, then in zip(network.get_weights(), before, strict=True):
        np.testing.assert_array_equal(now, then)
    with pytest.raises(ValueError, match="trained or chosen on 36 of these samples"):
        mmf.cross_validate(mmf.train("pooled", data, **QUICK), data, folds=2)
    network.compile("sgd", "sparse_categorical_crossentropy")
    network.train_on_batch({"a": normal(2, 3, 2), "b": normal(2, 3, 1)}, np.arange(2))
    with pytest.warns(UserWarning, match="do not record their training data"):
        check_candidate(network, make_folds(pooled(data.train, data.valid, data.test), 2, 0).datasets, {})


def estimate(samples, folds, right):
    folds = make_folds(samples, folds, 0)
    outputs = np.eye(2)[np.where(right, samples.labels, 1 - samples.labels)]
    return Estimate(folds, [outputs[data.test.ids] for data in folds.datasets], Scorer(samples.spec))


@one_backend
def test_f1_is_pooled_where_each_person_has_one_class():
    labels, right = np.arange(48) // 12 % 2, normal(48) > -1
    with pytest.warns(UserWarning, match="over all folds together"):
        found = estimate(pooled(*(people_data(labels)[name] for name in ("train", "valid", "test"))), "group", right)
    assert found.mean["f1_macro"] == pytest.approx(
        f1_score(labels, np.where(right, labels, 1 - labels), average="macro")
    )
    assert found.interval["auroc"][0] < found.mean["auroc"] == pytest.approx(found.pooled["auroc"])


@one_backend
def test_intervals_cover_the_mean_of_all_people():
    groups, random = np.arange(300) // 30, np.random.default_rng(0)
    samples = mmf.data.from_arrays(
        {"a": normal(300, 1, 1)}, np.arange(300) % 2, groups=groups, split=["train"] * 300
    ).train
    trials = (estimate(samples, "group", random.random(300) < random.beta(7, 3, 10)[groups]) for _ in range(40))
    assert np.mean([low < 0.7 < high for low, high in (each.interval["accuracy"] for each in trials)]) >= 0.9


@pytest.mark.skipif(BACKEND != "jax", reason="only JAX's functions take the weights as arguments")
def test_folds_share_one_compilation_and_give_the_same_results(monkeypatch):
    traces, model = [], mmf.zoo.lmf(people_data())
    step = type(model).train_step
    monkeypatch.setattr(type(model), "train_step", lambda *arguments: traces.append(1) or step(*arguments))
    options = {"folds": 2, "epochs": 2, "batch_size": 12, "plain": True, "verbose": 0}
    shared = mmf.cross_validate("lmf", people_data(), **options)
    assert len(traces) == 1
    monkeypatch.setattr(compile_once, "is_built_in", lambda cls: False)
    np.testing.assert_array_equal(mmf.cross_validate("lmf", people_data(), **options).outputs, shared.outputs)
    assert len(traces) == 3


@one_backend
def test_workers_give_the_same_results_each_with_a_gpu_of_its_own(monkeypatch):
    monkeypatch.setitem(sys.modules, "keras_tuner", None)
    expected, seen, start = mmf.cross_validate("pooled", people_data(), folds=3, **QUICK), [], children.Child.__init__

    def start_without_gpu(child, CUDA_VISIBLE_DEVICES, **environment):
        seen.append(CUDA_VISIBLE_DEVICES)
        start(child, **environment)

    monkeypatch.setattr(children, "_gpus", lambda: ["3", "5"])
    monkeypatch.setattr(children.Child, "__init__", start_without_gpu)
    monkeypatch.delattr(RecipeCallback, "run")  # nothing may train in this process
    close(mmf.cross_validate("pooled", people_data(), folds=3, workers=2, **QUICK).outputs, expected.outputs)
    assert seen == ["3", "5"]


@one_backend
def test_a_search_scores_its_trials_over_folds_that_leave_the_test_split_alone(tmp_path):
    data = people_data(split=["train"] * 24 + ["valid"] * 12 + ["test"] * 12)
    search = mmf.tune("pooled", data, folds="group", max_trials=2, directory=tmp_path, **QUICK)
    rest = mmf.data.Dataset(data.spec, data.train, data.valid, data.test.select(np.arange(0)))
    expected = mmf.cross_validate("pooled", rest, folds="group", verbose=0, **search.best_options)
    assert search.require_best()["score"] == pytest.approx(expected.mean["accuracy"])
    saved, trained = (
        keras.saving.load_model(tmp_path / "model.keras"),
        mmf.train("pooled", data, verbose=0, **search.best_options),
    )
    close(mmf.predict(saved, data.test), mmf.predict(trained, data.test))
    with pytest.raises(FileExistsError, match=r"differs in .*folds"):
        mmf.tune("pooled", data, max_trials=2, directory=tmp_path, **QUICK)


@one_backend
def test_the_command(tmp_path, capsys):
    people_data().save(tmp_path / "data")
    words = ["cross-validate", "pooled", str(tmp_path / "data"), "--folds", "2", "--epochs", "1", "--per-output"]
    assert main([*words, "--directory", str(tmp_path / "run"), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (len(result["folds"]), len(result["groups"]), len(result["interval"]["f1/walk"])) == (2, 4, 2)
