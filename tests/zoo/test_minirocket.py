"""MiniRocket against its equations."""

from itertools import combinations

import numpy as np
import pytest
from sklearn.linear_model import RidgeCV

import keras_mmfusion as mmf
from keras_mmfusion.ops.rocket import dilations
from keras_mmfusion.zoo import ridge
from tests.helpers import close, normal, toy_data


def test_the_papers_dilations():
    assert dilations(50, 10_000) == {1: 45, 2: 27, 3: 19, 4: 14, 5: 11, 6: 3}
    assert dilations(3, 10_000) == {1: 119}


def test_a_feature_is_the_share_of_steps_above_a_bias():
    values = normal(30, 40, 3).cumsum(axis=1)
    data = mmf.data.from_arrays({"a": values}, np.arange(30.0), split=["train"] * 30)
    model = mmf.zoo.minirocket(data, features=900, include_top=False)
    (part,), sample = model.transforms, values[0, :31]
    found = mmf.predict(model, {"a": [sample]})[0] * part.count**0.5 * part.scale.numpy() + part.mean.numpy()

    x = (sample - values.mean(axis=(0, 1))) / values.std(axis=(0, 1))
    channels, sharpness = part.channels.numpy().reshape(-1, 3, 84), part.sharpness.numpy().reshape(-1, 84)
    assert set(channels.sum(axis=1).ravel()) == {1, 2, 3}
    thresholds, above = iter(part.thresholds.numpy()), []
    for j, (dilation, count) in enumerate(part.plan):
        for k, three in list(enumerate(combinations(range(9), 3))) * count:
            series = np.pad(x @ channels[j, :, k], 4 * dilation)
            response = sum((2 if i in three else -1) * series[i * dilation :][: len(x)] for i in range(9))
            above.append(response * sharpness[j, k] - next(thresholds))
    close(found, np.clip(above, 0, 1).mean(axis=1), 1e-3)
    # The ramp is so narrow that this is the paper's count.
    assert np.abs(found - (np.array(above) > 0).mean(axis=1)).mean() < 0.01
    assert found.mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.one_backend
def test_the_ridge_is_scikit_learns():
    random = np.random.default_rng(0)
    features, weights = normal(40, 90) / 9 + 1, random.uniform(0.5, 2, 40)
    targets = features[:, :2] * 9 + normal(40, 2) / 2
    theirs = RidgeCV(ridge._PENALTIES).fit(features.astype("float64"), targets, weights / weights.mean())
    kernel, bias, _, _ = ridge.ridge(features.copy(), targets, weights)
    close(kernel, theirs.coef_.T, 2e-3)
    close(bias, theirs.intercept_, 2e-2)


@pytest.mark.parametrize(
    "task", ["classification", *(pytest.param(x, marks=pytest.mark.one_backend) for x in ("regression", "multilabel"))]
)
def test_train_fits_the_head_with_no_updates(task):
    data = toy_data(task, count=160)
    model = mmf.train("minirocket", data, features=1500, verbose=0)
    assert int(model.optimizer.iterations.numpy()) == 0
    scores = mmf.evaluate(model, data.test)
    assert scores["mae"] < 0.4 * scores["baseline_mae"] if task == "regression" else scores["accuracy"] > 0.85


@pytest.mark.one_backend
def test_a_missing_stream_counts_as_its_training_mean():
    a, b = list(normal(40, 12, 2)), list(normal(40, 9, 1))
    b[::3] = [None] * len(b[::3])
    data = mmf.data.from_arrays({"a": a, "b": b}, np.arange(40.0), split=["train"] * 36 + ["valid"] * 4)
    model = mmf.train("minirocket", data, features=400, verbose=0)
    present = [x for x in b[:36] if x is not None]
    average = mmf.predict(model, {"a": [a[0]] * len(present), "b": present}).mean()
    close(mmf.predict(model, {"a": a[:1], "b": None})[0, 0], np.array(average), 1e-3)
