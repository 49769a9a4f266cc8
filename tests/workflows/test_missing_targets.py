import json

import keras
import numpy as np
import pandas as pd
import pytest

import keras_mmfusion as mmf
from keras_mmfusion.tasks import TASKS
from keras_mmfusion.training.blending import weigh_members
from keras_mmfusion.training.solving import solve
from keras_mmfusion.zoo.ridge import ridge
from keras_mmfusion.zoo.summary_trees import SummaryTrees
from tests.data.layouts import load
from tests.helpers import BACKEND, close, gradients, normal, small

pytestmark = pytest.mark.filterwarnings("ignore:.*targets are missing")
LEVELS = np.arange(60) % 3
INPUTS = {name: 0.2 * normal(60, 6, width) + LEVELS[:, None, None] for name, width in (("a", 2), ("b", 3))}
WHOLE = {
    "regression": np.stack([1000 + 50.0 * LEVELS, -1.0 * LEVELS], axis=1),
    "multilabel": np.stack([LEVELS > 0, LEVELS > 1], axis=1).astype(float),
    "sequence_regression": INPUTS["a"][..., :1] * 10,
}


def with_gaps(task, **options):
    labels = np.where(np.random.default_rng(0).random(WHOLE[task].shape) < 0.4, np.nan, WHOLE[task])
    options |= {"task": task} if task == "sequence_regression" else {}
    return mmf.data.from_arrays(INPUTS, labels, split=["train"] * 42 + ["valid"] * 9 + ["test"] * 9, **options)


@pytest.mark.parametrize("task", WHOLE)
def test_the_loss_is_each_samples_mean_over_its_known_targets(task):
    data = with_gaps(task)
    # The streams' own heads are slow to compile, so JAX and TensorFlow check their loss alone, below.
    form = {} if BACKEND == "torch" or data.spec.per_step else {"plain": True}
    model = small("lf_lstm" if data.spec.per_step else "concatenation", data, **form)
    inputs, truth = {name: x[:16] for name, x in INPUTS.items()}, data.train.labels[:16]
    outputs, logs = mmf.predict(model, inputs), model.test_on_batch(inputs, truth, return_dict=True)
    errors = np.abs(outputs - truth)
    losses = np.ma.masked_invalid(-np.log(1 - errors) if task == "multilabel" else errors)
    assert logs["loss"] == pytest.approx(losses.reshape(16, -1).mean(axis=1).filled(0).mean(), rel=1e-4)
    if task == "multilabel":
        assert logs["accuracy"] == pytest.approx(np.mean(errors[~np.isnan(truth)] < 0.5))
    assert np.isfinite(model.train_on_batch(inputs, truth)).all()
    assert all(np.isfinite(weight).all() for weight in model.get_weights())


@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_only_known_targets_give_a_heads_scores_a_gradient(task):
    truth = np.array([[1, np.nan], [np.nan, np.nan], [0, 1]], "float32")
    (found,) = gradients(lambda x: keras.ops.sum(TASKS[task].loss_of_scores(truth, x)), [normal(1, 3, 2)])
    np.testing.assert_equal(found[0] == 0, np.isnan(truth))


@pytest.mark.one_backend
def test_a_saved_model_goes_on_training_with_any_loss(tmp_path):
    data = with_gaps("multilabel")
    small("concatenation", data).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    assert model.loss == "binary_crossentropy"
    assert np.isfinite(model.fit(data.train.batches(), verbose=0).history["loss"]).all()
    model.compile("adam", "mse")
    assert np.isfinite(model.fit(data.train.batches(), verbose=0).history["loss"]).all()


@pytest.mark.one_backend
@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_closed_forms_learn_from_the_known_targets_and_blend(task, tmp_path):
    data = with_gaps(task)
    assert data.spec.task == task
    trees = SummaryTrees(data.spec, trees=10)
    trees.adapt(data.train)
    solve(trees, data.train, data.valid)
    models = {"trees": trees, "rocket": mmf.train("minirocket", data, features=600, verbose=0)}
    outputs = {name: mmf.predict(model, data.test) for name, model in models.items()}
    for found in outputs.values():
        assert (np.abs(found - WHOLE[task][-9:]) / WHOLE[task].std(axis=0)).mean() < 0.35
    assert np.isfinite(list(weigh_members(data.spec, outputs, data.test.target_rows()).values())).all()
    json.dumps(mmf.evaluate(trees, data.test, per_output=True, plot=tmp_path / "scores.png"), allow_nan=False)


@pytest.mark.one_backend
def test_ridge_solves_each_target_on_its_own_samples():
    features, targets = normal(12, 30) / 5, normal(12, 3)
    targets[:4, 1], targets[:, 2] = np.nan, np.nan
    found = ridge(features.copy(), targets, np.ones(12))
    close(found.kernel[:, 1:2], ridge(features[4:].copy(), targets[4:, 1:2], np.ones(8)).kernel)
    assert not found.kernel[:, 2].any() and (np.isnan(found.held_out) == np.isnan(targets)).all()


@pytest.mark.one_backend
def test_blanks_in_a_label_table_and_in_a_saved_dataset(tmp_path):
    (tmp_path / "study" / "a").mkdir(parents=True)
    for row in range(4):
        np.save(tmp_path / "study" / "a" / f"s{row}.npy", INPUTS["a"][row])
    rows = ["id,split,joy,fear", "s0,train,1.5,", "s1,train,2.5,n/a", "s2,valid,,3", "s3,test,0.5,1"]
    (tmp_path / "study" / "labels.csv").write_text("\n".join(rows))
    data, said = load(tmp_path / "study")
    assert "3 of 8 targets are missing" in said and "no value of ['fear']" in said
    assert mmf.data.inspect(tmp_path / "study")["labels"]["fear"]["valid"]["mean"] == 3
    json.dumps(mmf.data.inspect(tmp_path / "study"), allow_nan=False)
    data.save(tmp_path / "saved")
    again, _ = load(tmp_path / "saved")
    np.testing.assert_equal(again.train.labels, [[1.5, np.nan], [2.5, np.nan]])
    close(small("single_stream", again).head.target_mean, [2, 0])


@pytest.mark.one_backend
def test_which_blanks_are_refused():
    def of(labels, **options):
        return mmf.data.from_arrays({"a": INPUTS["a"][:4]}, labels, split=["train"] * 4, **options)

    frame = pd.DataFrame({"x": [1, 0, None, 1], "y": [1, None, 0, 0]}, dtype="Int64")
    assert of(frame).spec.task == of([[1, 1], [0, None], [None, 0], [1, 0]]).spec.task == "multilabel"
    with pytest.raises(ValueError, match="write 0 for 'no'"):
        of([[1, 1], [1, None], [None, 1], [1, None]])
    with pytest.raises(ValueError, match="one-hot classes, but have no value for sample 2"):
        of([[1, 0], [0, 1], [None, None], [1, 0]])
    with pytest.raises(ValueError, match="Every target is missing"):
        of(np.full((4, 2), np.nan))
    with pytest.raises(ValueError, match="label inf of sample 1"):
        of([[1, 2], [np.inf, 1], [None, 2], [1, 0]])
