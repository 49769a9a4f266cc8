"""The default split, and what a model remembers of it."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_mmfusion as mmf
from keras_mmfusion.data import from_arrays
from tests.data.layouts import SPLITS
from tests.helpers import normal, small

pytestmark = [pytest.mark.one_backend, pytest.mark.filterwarnings("ignore::UserWarning")]
SIZES = st.lists(st.integers(4, 60), min_size=2, max_size=4)


def study(labels, rows=None, named=False, **options):
    """A sample's first value is its number."""
    rows = np.arange(len(labels)) if rows is None else np.asarray(rows)
    values = normal(400, 3, 2)[rows]
    values[:, 0, 0] = rows
    return from_arrays({"a": values, "b": values}, np.asarray(labels)[rows], ids=rows if named else None, **options)


def places(data):
    return {int(steps[0, 0]): name for name in SPLITS for steps in data[name].streams["a"].real_steps()}


@given(SIZES, st.integers(0, 9), st.booleans())
def test_each_class_is_shared_out_within_one_sample(sizes, seed, named):
    data = study(np.repeat(np.arange(len(sizes)), sizes), named=named, seed=seed)
    for name, share in zip(SPLITS, (0.7, 0.15, 0.15), strict=True):
        counts = np.bincount(data[name].labels, minlength=len(sizes))
        assert counts.all()
        assert np.abs(counts - share * np.array(sizes)).max() <= 1


@given(SIZES, st.integers(0, 9), st.booleans())
def test_the_order_of_rows_does_not_matter(sizes, seed, named):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    assert places(study(labels, shuffled, named)) == places(study(labels, None, named))


@given(SIZES, st.booleans())
def test_a_new_sample_moves_two_at_most_and_none_between_train_and_test(sizes, named):
    labels = np.append(np.repeat(np.arange(len(sizes)), sizes), 0)
    before, after = places(study(labels, range(len(labels) - 1), named)), places(study(labels, None, named))
    moved = [{before[row], after[row]} for row in before if before[row] != after[row]]
    assert len(moved) <= 2
    assert {"train", "test"} not in moved


def test_patients_of_one_class_each_are_shared_out_by_class():
    for seed in range(10):
        data = study(np.arange(100) // 50, groups=np.arange(100) // 10, seed=seed)
        assert [np.bincount(data[name].labels).tolist() for name in SPLITS] == [[30, 30], [10, 10], [10, 10]]


def test_what_a_model_saw_is_never_scored_as_unseen(tmp_path):
    import keras

    labels = np.arange(100) % 2
    data = study(labels)
    model = small("mfn", data)
    model.remember(data.valid)
    model.save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    redrawn = study(labels, range(99, -1, -1), seed=1)
    unseen = [row for row, x in enumerate(redrawn.test.streams["a"].real_steps()) if places(data)[x[0, 0]] == "test"]
    with pytest.warns(UserWarning, match=f"on {len(redrawn.test) - len(unseen)} of these 16 samples.*left out"):
        assert mmf.evaluate(model, redrawn.test) == mmf.evaluate(model, redrawn.test.select(unseen))
    assert mmf.evaluate(model, redrawn.test, include_seen=True)["seen"] == 16 - len(unseen)
    other_study = from_arrays(dict.fromkeys("ab", normal(100, 3, 2, seed=5)), labels, split=["test"] * 100)
    assert "seen" not in mmf.evaluate(model, other_study.test, include_seen=True)


def test_a_person_that_a_model_saw_is_not_new():
    data = study(np.arange(40) % 2, groups=[f"person {row // 4}" for row in range(40)])
    model = small("mfn", data)
    assert "person" not in str(model.provenance)
    again = from_arrays(
        dict.fromkeys("ab", normal(2, 3, 2, seed=9)), [0, 1], groups=data.train.groups[:2], split=["test"] * 2
    )
    with pytest.raises(ValueError, match=r"2 of these 2 samples, or on their groups.*include_seen"):
        mmf.evaluate(model, again.test)


def test_a_named_split_may_share_people():
    data = study(np.arange(40) % 2, groups=np.arange(40) % 4, split=np.repeat(SPLITS, [20, 10, 10]))
    assert "seen" not in mmf.evaluate(small("mfn", data), data.test, include_seen=True)


def test_an_old_model_is_scored_only_on_a_named_split_or_its_own():
    labels = np.arange(40) % 2
    data = study(labels)
    model = small("mfn", data)
    model.provenance, model.training_record = None, {"data_hash": data.fingerprint()}
    expected = mmf.evaluate(model, data.test)
    with pytest.raises(ValueError, match="Name the test samples"):
        mmf.evaluate(model, study(labels, seed=1).test)
    named = study(labels, split=[places(data)[row].replace("valid", "train") for row in range(40)])
    assert mmf.evaluate(model, named.test)["accuracy"] == expected["accuracy"]


def test_sentiment_metrics_need_a_scale():
    valence, ratings = (study(np.resize(values, 20), split=["train"] * 20) for values in ([-0.9, 0.8], [1.0, 2, 5]))
    assert "acc7" not in mmf.evaluate(small("mfn", valence), valence.train)
    model = small("mfn", ratings)
    with pytest.raises(ValueError, match=r"from 1 to 5.*sentiment=\(1, 5\)"):
        mmf.evaluate(model, ratings.train, sentiment=True)
    right = (mmf.predict(model, ratings.train)[:, 0] >= 3) == (ratings.train.labels >= 3)
    assert mmf.evaluate(model, ratings.train, sentiment=(1, 5))["acc2_has0"] == right.mean()
