"""`mmf.train("auto", ...)`, and the blend that it returns."""

import json
from dataclasses import replace

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.ensemble import ExtraTreesRegressor

import keras_mmfusion as mmf
from keras_mmfusion.data.folds import fold_rows
from keras_mmfusion.spec import Spec
from keras_mmfusion.training import auto
from keras_mmfusion.training.blending import weigh_members
from keras_mmfusion.zoo.summary_trees import Forest
from mmfusion_cli.main import main
from tests.helpers import WIDTHS, close, normal, toy_data
from tests.zoo.test_contract import SAMPLES, batch, without

once = pytest.mark.one_backend
QUICK = {"epochs": 1, "verbose": 0}


def well_validated(task="classification"):
    data = toy_data(task, count=200)
    return replace(data, train=data.train.select(np.arange(80)), valid=data.train.select(np.arange(80, 184), "valid"))


@pytest.mark.thorough("jax")
def test_a_blend_is_an_ordinary_model(tmp_path):
    data = toy_data()
    model = mmf.train("auto", data, seconds=0, directory=tmp_path, **QUICK)
    assert [part["model"] for part in model.made_of] == ["trees", "minirocket", "gramformer"]
    assert sum(part["share"] for part in model.made_of) == pytest.approx(1, abs=1e-3)
    assert mmf.evaluate(model, data.test)["accuracy"] == 1

    loaded, samples = keras.saving.load_model(tmp_path / "model.keras", safe_mode=True), without(SAMPLES, "face", [1])
    assert loaded.made_of == model.made_of == json.loads((tmp_path / "run.json").read_text())["made_of"]
    together = model.predict_on_batch(batch(samples))
    close(loaded.predict_on_batch(batch(samples, seed=1)), together, 1e-4)
    close(mmf.predict(model, {key: x[0][None] for key, x in samples.items()})[0], together[0], 1e-4)
    with pytest.raises(ValueError, match="'voice' must have shape"):
        model.predict({**batch(), "voice": normal(3, 12, 9)})


@once
def test_a_blend_explains_and_trains_further():
    data = toy_data()
    model = mmf.train("auto", data, seconds=0, **QUICK)
    assert all(name in str(mmf.explain(model, data.test, 0)) for name in WIDTHS)
    assert np.isfinite(model.fit(data.train.batches(), verbose=0).history["loss"]).all()


@once
@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_a_large_validation_split_weighs_every_member(task):
    data = well_validated(task)
    model = mmf.train("auto", data, **QUICK)
    assert [part["model"] for part in model.made_of] == ["trees", "minirocket", "gramformer", "mfn"]
    scores = mmf.evaluate(model, data.test)
    assert scores["mae"] < 0.3 * scores["baseline_mae"] if task == "regression" else scores["accuracy"] > 0.9


@once
def test_one_stream_with_no_validation_split_and_targets_at_every_step():
    one = mmf.data.from_arrays(
        {"a": normal(24, 5, 2) + np.arange(24)[:, None, None] % 2 * 3}, [0, 1] * 12, split=["train"] * 24
    )
    model = mmf.train("auto", one, **QUICK)
    assert [part["model"] for part in model.made_of] == ["trees", "minirocket", *["single_stream"] * 4]
    assert mmf.evaluate(model, one.train)["accuracy"] == 1

    inputs = {"a": normal(24, 5, 2), "b": normal(24, 5, 1)}
    steps = mmf.data.from_arrays(inputs, 100 + inputs["b"], task="sequence_regression")
    model = mmf.train("auto", steps, seconds=0, **QUICK)
    close(mmf.predict(model, steps.test), mmf.predict(model.members[0], steps.test), 1e-4)


@once
def test_an_interrupted_run_keeps_its_finished_members(tmp_path, monkeypatch):
    data, train_model = well_validated(), auto.train_model

    def interrupted(name, *arguments, **options):
        if name == "mfn":
            raise KeyboardInterrupt
        return train_model(name, *arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(auto, "train_model", interrupted)
        mmf.train("auto", data, directory=tmp_path, **QUICK)
    finished = tmp_path / "members" / "gramformer" / "model.keras"
    written = finished.stat().st_mtime_ns
    resumed = mmf.train("auto", data, directory=tmp_path, **QUICK)
    assert finished.stat().st_mtime_ns == written
    close(mmf.predict(resumed, data.test), mmf.predict(mmf.train("auto", data, **QUICK), data.test), 1e-4)
    with pytest.raises(FileExistsError, match="differs in seed"):
        mmf.train("auto", data, directory=tmp_path, seed=1, **QUICK)
    with pytest.raises(ValueError, match=r"no option \['width'\]"):
        mmf.train("auto", data, width=8)


@once
def test_the_command_says_what_the_blend_is_made_of(tmp_path, capsys):
    toy_data().save(tmp_path / "data")
    assert main(["train", "auto", str(tmp_path / "data"), "--seconds", "0", "--directory", str(tmp_path / "run")]) == 0
    assert "minirocket" in capsys.readouterr().out


@once
def test_members_count_by_their_merit_and_alike_where_there_is_little_evidence():
    random, spec = np.random.default_rng(0), Spec({"a": 1}, "classification", 3)
    labels = random.integers(3, size=(400, 1))
    scores = {"good": 2 * np.eye(3)[labels[:, 0]] + normal(400, 3), "loud noise": 9 * normal(400, 3, seed=1)}
    outputs = {name: (np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)).astype("float32") for name, x in scores.items()}
    assert weigh_members(spec, outputs, labels)["good"][0] > 0.85
    assert 0.4 < weigh_members(spec, {name: x[:1] for name, x in outputs.items()}, labels[:1])["good"][0] < 0.7


@once
@given(st.integers(8, 40), st.integers(1, 9), st.integers(0, 99))
def test_folds_hold_out_every_sample_once_and_keep_groups_whole(count, groups, seed):
    inputs, members = {"a": normal(count, 1, 1)}, np.arange(count) % groups
    split = mmf.data.from_arrays(inputs, np.arange(count) % 2, groups=members, split=["train"] * count).train
    rests, folds = zip(*fold_rows(split, 4, seed), strict=True)
    assert all(sorted([*rest, *rows]) == list(range(count)) for rest, rows in zip(rests, folds, strict=True))
    assert sorted(np.concatenate(folds)) == list(range(count)) and all(map(len, folds))
    if groups >= 4:
        assert sum(len(set(members[rows])) for rows in folds) == len(set(members))


@once
def test_overlapping_windows_are_not_on_both_sides_of_a_fold():
    signal = normal(400, 1)
    windows = np.stack([signal[start : start + 20] for start in range(0, 380, 5)])
    split = mmf.data.from_arrays({"a": windows}, np.arange(76) // 38, split=["train"] * 76).train
    folds = fold_rows(split, 4, 0)
    assert len(folds) == 4
    for rest, rows in folds:
        assert len(rest) > 38 and not np.intersect1d(windows[rest], windows[rows]).size


def test_the_forest_predicts_what_scikit_learns_does():
    features, targets = normal(200, 6), normal(200, 2)
    theirs = ExtraTreesRegressor(5, max_leaf_nodes=30, max_depth=20, random_state=0).fit(features[:, 1:], targets)
    trees, forest = [each.tree_ for each in theirs.estimators_], Forest(5, 32, 2)
    forest.assign(trees, np.arange(1, 6), [tree.value[:, :, 0] for tree in trees])
    new = normal(50, 6, seed=1)
    close(forest.mean_leaf(keras.ops.convert_to_tensor(new)), theirs.predict(new[:, 1:]))
