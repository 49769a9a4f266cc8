import warnings
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import LeaveOneGroupOut, StratifiedKFold

import keras_mmfusion as mmf
from keras_mmfusion.data.folds import make_folds, pooled
from tests.helpers import normal

pytestmark = [pytest.mark.one_backend, pytest.mark.filterwarnings("ignore:A class of")]


def samples_of(labels, values=None, **described):
    values = normal(len(labels), 2, 1) if values is None else values
    return mmf.data.from_arrays({"a": values}, labels, split=["train"] * len(labels), **described).train


def everything(data):
    return pooled(data.train, data.valid, data.test)


def steps(split):
    return {step.tobytes() for sample in split.streams["a"].real_steps() for step in sample}


def assert_apart(folds, contents):
    for data in folds.datasets:
        train, valid, test = (set(contents(data[name])) for name in ("train", "valid", "test"))
        assert train and valid and test and not (train & valid or train & test or valid & test)
    assert sorted(np.concatenate([data.test.ids for data in folds.datasets])) == sorted(folds.samples.ids)


@given(st.integers(2, 5), st.integers(1, 8), st.integers(2, 4), st.integers(0, 99))
def test_every_sample_is_held_out_once_and_no_group_is_on_two_sides(count, spare, classes, seed):
    random = np.random.default_rng(seed)
    groups = np.repeat(np.arange(count + spare + 2), classes * random.integers(1, 5, count + spare + 2))
    folds = make_folds(samples_of(np.arange(len(groups)) % classes, groups=groups), count, seed)
    assert (folds.unit, len(folds.datasets)) == ("groups", count)
    assert_apart(folds, lambda split: split.groups)


def test_the_folds_are_scikit_learns():
    labels, groups = np.arange(60) % 5 // 2, np.arange(60) // 10
    for folds, samples, expected in [
        (4, samples_of(labels), StratifiedKFold(4, shuffle=True, random_state=3).split(labels, labels)),
        ("group", samples_of(labels, groups=groups), LeaveOneGroupOut().split(labels, labels, groups)),
    ]:
        found = [data.test.ids.tolist() for data in make_folds(samples, folds, 3).datasets]
        assert found == [rows.tolist() for _, rows in expected]


def test_patients_of_one_class_each_are_spread_by_class():
    groups = np.arange(40) // 2
    folds = make_folds(samples_of((groups < 5).astype(int), groups=groups), 5, 0)
    assert [data.test.labels.sum() for data in folds.datasets] == [2] * 5


def test_a_rare_label_among_several_is_spread():
    labels = np.stack([np.arange(60) % 2 == 0, np.arange(60) < 5], axis=1)
    assert [data.test.labels[:, 1].sum() for data in make_folds(samples_of(labels), 5, 0).datasets] == [1] * 5


def test_pooling_restores_the_order_also_of_splits_that_share_no_array():
    values = normal(20, 3, 2)
    data = mmf.data.from_arrays({"a": values}, np.arange(20) % 2)
    assert everything(data).ids.tolist() == list(range(20))
    whole = pooled(
        data.train,
        replace(data.test, streams={"a": samples_of([0, 1] * 10, values + 1).streams["a"].select(data.test.ids)}),
    )
    np.testing.assert_array_equal(list(whole.streams["a"].real_steps())[-1], values[data.test.ids[-1]] + 1)


def test_a_baseline_knows_only_its_folds_training_samples():
    for data in make_folds(samples_of(np.arange(20.0) + 0.5), 3, 0).datasets:
        assert data.test.prior == pytest.approx(data.train.labels.mean())


def test_copies_of_a_sample_stay_together():
    assert_apart(make_folds(samples_of(np.arange(60) % 2, np.tile(normal(20, 2, 1), (3, 1, 1))), 4, 0), steps)


def windows(recordings, tmp_path):
    for number in range(recordings):
        rows = [f"{t / 10},{x},{'ab'[t // 100 % 2]}" for t, x in enumerate(normal(400, seed=number))]
        (tmp_path / f"r{number}.csv").write_text("\n".join(["time,a_x,label", *rows]))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        samples = everything(mmf.data.load(tmp_path, window=1, hop=0.3))
    return replace(samples, groups=None, streams={"a": next(iter(samples.streams.values()))})


def test_overlapping_windows_of_one_recording_share_no_step(tmp_path):
    with pytest.warns(UserWarning, match="folds are stretches of time"):
        folds = make_folds(windows(1, tmp_path), 3, 0)
    assert_apart(folds, steps)
    assert all(set(data.test.labels) == {0, 1} for data in folds.datasets)


def test_recordings_stay_whole_where_there_are_enough(tmp_path):
    folds = make_folds(windows(4, tmp_path), 4, 0)
    assert folds.unit == "recordings"
    assert_apart(folds, lambda split: np.char.rpartition(split.ids, "@")[:, 0])


@pytest.mark.filterwarnings("ignore:There are too few recordings")
@pytest.mark.parametrize(("recordings", "unit"), [(1, "stretches of time"), (6, "recordings")])
def test_windows_that_a_user_cut_are_known_by_their_values(recordings, unit):
    values = np.array([x[start : start + 10] for x in normal(recordings, 200, 2) for start in range(0, 190, 4)])
    folds = make_folds(samples_of(np.arange(len(values)) // 12 % 2, values), 3, 0)
    assert folds.unit == unit
    assert_apart(folds, steps)


def test_a_class_that_a_fold_lacks_is_named():
    samples = samples_of(["sit", "walk"] * 7 + ["fall"] * 2, groups=np.arange(16) // 4)
    with pytest.warns(UserWarning, match=r"\['fall'\] is absent from the training samples of folds \['4'\]"):
        folds = make_folds(samples, "group", 0)
    assert all(0 in data.train.labels for data in folds.datasets[:3])  # validation never takes a class away


@pytest.mark.parametrize(
    ("folds", "groups", "message"),
    [
        (5, np.arange(12) % 3, "5 folds need at least 5 different groups, but the data has 3"),
        ("group", None, "needs each sample's group"),
        (13, None, "13 different samples"),
        (1, None, "`folds` must be"),
        (2.5, None, "`folds` must be"),
        ("people", None, "`folds` must be"),
    ],
)
def test_impossible_folds_are_refused(folds, groups, message):
    with pytest.raises(ValueError, match=message):
        make_folds(samples_of(np.arange(12) % 2, groups=groups), folds, 0)
