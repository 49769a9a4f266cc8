import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keras_mmfusion.data import from_arrays
from tests.helpers import normal, scatter

pytestmark = pytest.mark.one_backend
INPUTS = {"a": normal(6, 4, 2), "b": normal(6, 3, 1)}
CLASSES = [0, 1, 0, 1, 0, 1]
ALL_TRAIN = ["train"] * 6


@pytest.mark.parametrize(
    ("labels", "task", "outputs", "first"),
    [
        (CLASSES, "classification", 2, 0),
        (["up", "down"] * 3, "classification", 2, 1),
        (np.array([b"up", b"down"] * 3), "classification", 2, 1),
        ([True, False] * 3, "classification", 2, 1),
        (np.eye(3)[[2, 1, 0] * 2], "classification", 3, 2),
        ([[1, 1], [0, 1]] * 3, "multilabel", 2, [1, 1]),
        (np.full((6, 1, 1), 0.5), "regression", 1, 0.5),
        ([[1, 7], [2, 5]] * 3, "regression", 2, [1, 7]),
    ],
)
def test_the_task_follows_from_the_labels(labels, task, outputs, first):
    data = from_arrays(INPUTS, labels, split=ALL_TRAIN)
    assert (data.spec.task, data.spec.num_outputs) == (task, outputs)
    assert data.train.labels[0].tolist() == first


@given(st.lists(st.integers(0, 5), min_size=2, max_size=6).filter(any), st.integers(0, 99))
def test_masked_arrays_and_ragged_lists_are_the_same_data(lengths, seed):
    samples = [normal(length, 2, seed=row) for row, length in enumerate(lengths)]
    padded, mask = scatter(samples, 7, seed)
    options = {"labels": np.arange(len(lengths), dtype=float), "split": ["train"] * len(lengths)}
    ragged = from_arrays({"a": [x if len(x) else None for x in samples]}, **options)
    assert from_arrays({"a": padded}, masks={"a": mask}, **options).fingerprint() == ragged.fingerprint()
    assert from_arrays({"a": padded, "a_mask": mask}, **options).fingerprint() == ragged.fingerprint()
    assert from_arrays({"a": padded + 1}, masks={"a": mask}, **options).fingerprint() != ragged.fingerprint()


def test_class_names_fix_the_order_of_text_labels():
    data = from_arrays(INPUTS, ["up", "down"] * 3, class_names=["up", "level", "down"], split=ALL_TRAIN)
    assert (data.spec.num_outputs, data.train.labels[:2].tolist()) == (3, [0, 2])
    with pytest.raises(ValueError, match="label 'down' of sample 1 is not one of the classes"):
        from_arrays(INPUTS, ["up", "down"] * 3, class_names=["up", "level"])


def test_aligned_data_keeps_holes_and_drops_shared_padding():
    steps = np.arange(5.0).reshape(1, 5, 1)
    masks = {"a": [[0, 1, 0, 1, 0]], "b": [[0, 1, 1, 0, 0]]}
    data = from_arrays({"a": steps, "b": steps}, [1.0], masks=masks, split=["train"], aligned=True)
    batch, _ = data.train.batches()[0]
    assert batch["a"].ravel().tolist() == [1, 2, 3]
    assert (batch["a_mask"].tolist(), batch["b_mask"].tolist()) == ([[1, 0, 1]], [[1, 1, 0]])


@given(st.lists(st.integers(0, 9), min_size=3, max_size=40).filter(lambda x: len(set(x)) > 2), st.integers(0, 99))
def test_the_random_split_is_seeded_and_keeps_groups_together(groups, seed):
    def make():
        return from_arrays({"a": normal(len(groups), 1, 1)}, np.zeros(len(groups)), groups=groups, seed=seed)

    splits = [make().train, make().valid, make().test]
    assert all(map(len, splits))
    assert sorted(np.concatenate([split.ids for split in splits])) == list(range(len(groups)))
    assert sum(len(set(split.groups)) for split in splits) == len(set(groups))


@given(st.lists(st.integers(1, 30), min_size=2, max_size=5).filter(lambda x: sum(x) > 4 * len(x)), st.integers(0, 99))
def test_the_random_split_trains_on_every_class(sizes, seed):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    data = from_arrays({"a": normal(len(labels), 1, 1)}, labels, seed=seed)
    assert set(data.train.labels) == set(labels)


def test_non_finite_values_and_unseen_classes_are_reported():
    dirty = INPUTS["a"].copy()
    dirty[0, :2, 0], dirty[1, 3, 0] = [np.nan, -np.inf], np.nan
    with pytest.warns(UserWarning, match="'a' has 2 non-finite values"):
        from_arrays({"a": dirty}, CLASSES, masks={"a": np.tile([1, 1, 1, 0], (6, 1))})
    with pytest.warns(UserWarning, match=r"\['c'\] have no sample in the training split"):
        from_arrays(INPUTS, list("ababac"), split=[" Train"] * 5 + ["dev"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"inputs": [INPUTS["a"]]}, "must be a dict"),
        ({"inputs": {"a": normal(6, 4)}}, r"'a' must have shape \[samples, steps, features\]"),
        ({"inputs": {"a": [normal(4, 2)] * 5 + [normal(4, 3)]}}, r"Sample 5 of stream 'a'.*\[steps, 2\].*\(4, 3\)"),
        ({"inputs": {"a": [normal(4)] * 6}}, "Sample 0 of stream 'a' must have shape"),
        ({"inputs": {"a": [[["x"]]] * 6}}, "not a regular array of real numbers"),
        ({"inputs": {**INPUTS, "c": normal(5, 1, 1)}}, "same number of samples"),
        ({"inputs": {**INPUTS, "c": None}}, "'c' is missing from every sample"),
        ({"inputs": {"a": []}}, "holds no samples"),
        ({"masks": {"c": np.ones((6, 4))}}, r"masks for \['c'\]"),
        ({"masks": {"a": np.ones((6, 5))}}, r"mask of stream 'a' must have shape \(4,\)"),
        ({"aligned": True}, "sample 0 stream 'b' has 3 steps and another has 4"),
        ({"labels": [0, 1]}, "6 samples, but 2 labels"),
        ({"labels": [0.0, 1, 2, np.nan, 1, 1]}, "no value for sample 3"),
        ({"labels": ["a", "b", np.nan, "a", "b", "a"]}, "no value for sample 2"),
        ({"labels": pd.Series(["a", "b", None, "a", "b", "a"], dtype="string")}, "no value for sample 2"),
        ({"groups": pd.Series([1, 1, 2, 2, 3, None], dtype="Int64")}, "no value for sample 5"),
        ({"labels": [0.0, 1, 2, np.inf, 1, 1]}, "sample 3 is out of range"),
        ({"labels": [0, 1, -1, 0, 1, 0]}, "out of range.*task='regression'"),
        ({"labels": [18, 25, 31, 40, 64, 77]}, "out of range.*task='regression'"),
        ({"labels": [0, 1, 0.5, 0, 1, 0], "task": "classification"}, "label 0.5 of sample 2 is out of range"),
        ({"labels": [0, 1, 2, 0, 1, 0], "class_names": ["x", "y"]}, "label 2 of sample 2 is out of range"),
        ({"labels": [[1, 1], [0, 1]] * 3, "task": "classification"}, "multilabel"),
        ({"split": ["train"] * 5 + ["holdout"]}, "sample 5 must be one of.*'holdout'"),
        ({"groups": [1, 1, 1, 2, 2, 2]}, "With 2 groups, a split would be empty"),
        ({"ids": list("abcdea")}, "id 'a' occurs 2 times"),
    ],
)
def test_bad_input_names_the_cause(changes, message):
    with pytest.raises(ValueError, match=message):
        from_arrays(**{"inputs": INPUTS, "labels": CLASSES, **changes})


def test_token_ids_need_no_last_axis():
    ragged, padded = [[5, 7, 2], np.array([9])], np.array([[5, 7], [9, 0]])
    split = from_arrays({"a": ragged, "b": padded}, [0.0, 1.0], split=ALL_TRAIN[:2]).train
    assert [x.tolist() for x in split.streams["a"].real_steps()] == [[[5], [7], [2]], [[9]]]
    assert split.spec.streams == {"a": 1, "b": 1}
    with pytest.raises(ValueError, match="must have shape"):
        from_arrays({"b": padded / 2}, [0.0, 1.0])


def test_an_empty_cell_is_no_transcript():
    data = from_arrays(INPUTS, CLASSES, split=ALL_TRAIN, text=["nan", None, np.nan, pd.NA, b"yes", 0])
    assert data.train.text.tolist() == ["nan", "", "", "", "yes", "0"]
