import json
import shutil
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_mmfusion as mmf
from keras_mmfusion.data import storage
from keras_mmfusion.data.ragged import Ragged
from tests.data import layouts
from tests.data.layouts import SPLITS, joined, load, samples
from tests.helpers import normal, toy_data

pytestmark = [pytest.mark.one_backend, pytest.mark.filterwarnings("ignore::UserWarning")]
VERSION_1 = Path(__file__).parent / "saved" / "version_1"


@st.composite
def datasets(draw):
    task = draw(st.sampled_from(["regression", "classification", "multilabel", "sequence_regression"]))
    aligned = task == "sequence_regression" or draw(st.booleans())
    names = draw(st.lists(st.text("a/.é ", min_size=1, max_size=3), min_size=1, max_size=3, unique=True))
    count, random = draw(st.integers(3, 9)), np.random.default_rng(draw(st.integers(0, 999)))
    inputs = {name: random.normal(size=(count, 5, random.integers(1, 4))) for name in names}
    inputs[names[0]][0, 0, 0] = draw(st.sampled_from([1.0, np.nan, -np.inf]))
    share = draw(st.sampled_from([0.3, 0.8, 1]))
    masks = {name: random.random((count, 5)) < share for name in names}
    masks[names[0]][:, 0] = True
    labels = {
        "regression": random.normal(size=count),
        "classification": np.array(["é", "=b"])[np.arange(count) % 2],
        "multilabel": random.random((count, 3)) < 0.5,
        "sequence_regression": random.normal(size=(count, 5, 2)),
    }[task]
    ids = draw(st.sampled_from([None, [f"ü{row}" for row in range(count)]]))
    groups = draw(st.sampled_from([None, np.arange(count) % 3]))
    split = draw(st.sampled_from([None, ["test"] * count]))
    return mmf.data.from_arrays(
        inputs, labels, masks=masks, task=task, aligned=aligned, ids=ids, groups=groups, split=split
    )


@given(datasets())
def test_a_saved_dataset_comes_back_the_same(data):
    with tempfile.TemporaryDirectory() as folder:
        data.save(folder)
        back = mmf.data.load(folder)
        assert back.spec == data.spec
        for ours, theirs in ((data[name], back[name]) for name in SPLITS):
            for part in ("labels", "ids", "groups", "uneven"):
                np.testing.assert_array_equal(getattr(theirs, part), getattr(ours, part), strict=True)
            np.testing.assert_allclose(theirs.prior, ours.prior)
            if len(ours):
                np.testing.assert_equal(list(theirs.batches(2)), list(ours.batches(2)))
        assert back.fingerprint() == data.fingerprint()


def test_version_1_opens():
    data, said = load(VERSION_1)
    assert (data.spec.class_names, data.spec.feature_names, data.spec.aligned) == (
        ("down", "up"),
        {"a": ("x", "y")},
        True,
    )
    assert (joined(data, "ids"), joined(data, "labels")) == (["p", "q", "r"], [1, 0, 1])
    assert (joined(data, "groups"), joined(data, "text")) == ([7, 7, 8], ["one", "two", "três"])
    assert [len(data[name]) for name in SPLITS] == [2, 0, 1]
    np.testing.assert_equal(samples(data, "a"), [[[1, 2], [3, 4]], [[5, np.nan]], [[7, 8]]])
    assert data.train.batches(shuffle=False)[0][0]["b_mask"].tolist() == [[0, 1], [0, 0]]
    assert "'a' has 1 non-finite" in said


def test_version_2_opens_with_its_empty_classes():
    data, _ = load(VERSION_1.with_name("version_2"))
    assert (data.spec.extractors["audio"]["kind"], data.spec.num_outputs) == ("log_mel", 4)
    assert (joined(data, "labels"), samples(data, "audio")[1].tolist()) == ([1, 3, 1], [[5, 6]])


def test_version_3_opens_with_its_shared_steps_and_its_reading():
    data, _ = load(VERSION_1.with_name("version_3"))
    assert [steps.ravel().tolist() for steps in samples(data, "a")] == [[0, 1, 2], [1, 2, 3], [2, 3, 4]]
    assert (len(data.test.streams["a"].values), data.reading.options) == (5, {"window": 3, "hop": 1})


@pytest.mark.parametrize("layout", ["mult_unaligned", "mmsa", "mag_bert", "mfn", "csd", "own_files"])
def test_converting_changes_nothing(layout, clips, tmp_path):
    (tmp_path / "in").mkdir()
    path = getattr(layouts, layout)(tmp_path / "in", clips)
    data, converted = mmf.data.load(path), mmf.data.convert(path, tmp_path / "out")
    assert (converted.fingerprint(), joined(converted, "ids")) == (data.fingerprint(), joined(data, "ids"))
    np.testing.assert_equal(converted.test.text, data.test.text)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in", "out"]


def test_nothing_holds_a_large_set_in_memory(tmp_path):
    for stream in "ab":
        (tmp_path / "in" / stream).mkdir(parents=True)
        for row in range(100):
            np.save(tmp_path / "in" / stream / f"{row}.npy", normal(250, 100))
    (tmp_path / "in" / "labels.csv").write_text("id,label\n" + "".join(f"{row},0.5\n" for row in range(100)))
    tracemalloc.start()
    mmf.data.inspect(tmp_path / "in")
    data = mmf.data.convert(tmp_path / "in", tmp_path / "out")
    data.fingerprint()
    data.train.streams["a"].movement(data.train.streams["a"].moments()[0], 2)
    assert sum(len(labels) for _, labels in data.train.batches(2)) == 70
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * 100 * 250 * 100 * 4 / 5


@given(st.lists(st.integers(0, 7), min_size=1, max_size=6), st.sampled_from([0, 1e6]), st.integers(1, 3))
def test_statistics_are_those_of_the_finite_values(lengths, offset, run):
    values = normal(sum(lengths) + 2, 2) + np.float32(offset)
    values[:-2:3, 0] = np.nan
    stream = Ragged.from_lengths(values, np.array([*lengths, 2]))
    mean, deviation = stream.moments()
    np.testing.assert_allclose(
        [mean, deviation], [f(values.astype(float), axis=0) for f in (np.nanmean, np.nanstd)], atol=1e-9
    )
    pooled = [
        np.where(np.isnan(x), mean, x)[: len(x) // run * run].reshape(-1, run, 2).mean(axis=1)
        for x in stream.real_steps()
    ]
    changes = np.concatenate([np.diff(x, axis=0) for x in pooled])
    np.testing.assert_allclose(
        stream.movement(mean, run), np.sqrt((changes**2).sum(axis=0) / max(len(changes), 1)), atol=1e-8
    )


def test_only_a_saved_dataset_is_replaced_and_only_when_asked(tmp_path, monkeypatch):
    folder = tmp_path / "saved"
    toy_data().save(folder)
    opened = mmf.data.load(folder)
    with pytest.raises(FileExistsError, match="overwrite"):
        toy_data(seed=1).save(folder)
    opened.save(folder, overwrite=True)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(storage, "count_non_finite", lambda _: 1 / 0)
        toy_data(seed=1).save(folder, overwrite=True)
    assert mmf.data.load(folder).fingerprint() == toy_data().fingerprint()
    assert [path.name for path in tmp_path.iterdir()] == ["saved"]
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match="holds more than a saved dataset"):
        opened.save(folder, overwrite=True)


def test_one_writer_at_a_time_and_nothing_left_of_a_killed_one(tmp_path):
    left_over = tmp_path / ".saved.writing" / "new"
    left_over.mkdir(parents=True)
    (left_over / "stream_0.npy").write_text("half")
    full = pytest.raises(OSError, match=r"No space.*saved")
    with full, storage.writing(tmp_path / "saved", overwrite=False) as scratch:
        assert not list(scratch.iterdir())
        with pytest.raises(FileExistsError, match="Another process is writing"):
            toy_data().save(tmp_path / "saved")
        raise OSError(28, "No space left on device")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("file", sorted(path.name for path in VERSION_1.iterdir()))
def test_a_truncated_part_is_named(file, tmp_path):
    folder = shutil.copytree(VERSION_1, tmp_path / "copy")
    (folder / file).write_bytes((folder / file).read_bytes()[:-2])
    with pytest.raises(ValueError, match=f"{file}' is not"):
        mmf.data.load(folder)


def test_a_later_version_and_another_task_are_refused(tmp_path):
    with pytest.raises(ValueError, match="saved for classification, not regression"):
        mmf.data.load(VERSION_1, task="regression")
    index = shutil.copytree(VERSION_1, tmp_path / "copy") / "dataset.json"
    index.write_text(json.dumps({**json.loads(index.read_text()), "version": 99}))
    with pytest.raises(ValueError, match="needs a newer keras_mmfusion"):
        mmf.data.load(index.parent)
