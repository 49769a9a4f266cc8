from pathlib import Path

import numpy as np
import pytest

import keras_mmfusion as mmf
from tests.helpers import normal

pytestmark = pytest.mark.one_backend
GOOD = {"a": normal(3, 4, 2), "a_lengths": np.array([4, 0, 2]), "label": np.array([0, 1, 0])}


def test_watch_is_small_and_split_by_person():
    data = mmf.data.load("watch")
    assert data.spec.streams == {"accelerometer": 3, "gyroscope": 3}
    assert data.spec.class_names == ("PEN", "ABD", "FEL", "IR", "ER", "TRAP", "ROW")
    assert [sorted(set(data[name].groups)) for name in ("train", "valid", "test")] == [
        [1, 2, 3, 4, 5, 6],
        [7, 8],
        [9, 10],
    ]
    folder = Path(mmf.data.__file__).parent / "builtin" / "watch"
    assert sum(path.stat().st_size for path in folder.iterdir()) < 3e6


@pytest.mark.parametrize(
    ("name", "sizes", "task", "outputs", "streams"),
    [
        ("mex_mini", [1555, 337, 687], "classification", 7, {"thigh": 3, "wrist": 3, "depth": 48, "mat": 32}),
        ("mosi", [1284, 229, 686], "regression", 1, {"text": 300, "timing": 3, "audio": 73}),
        ("mosi_aligned_valid", [0, 229, 0], "regression", 1, {"text": 300, "vision": 47, "audio": 74}),
        ("pom", [600, 100, 203], "regression", 17, {"audio": 43, "vision": 41}),
    ],
)
def test_real_folders(shared, name, sizes, task, outputs, streams):
    data = mmf.data.load(shared / "data" / name)
    assert [len(data.train), len(data.valid), len(data.test)] == sizes
    assert (data.spec.task, data.spec.num_outputs, data.spec.streams) == (task, outputs, streams)
    first = next(iter(streams))
    assert (
        data.valid.streams[first].lengths.tolist()
        == np.load(shared / "data" / name / "valid.npz")[f"{first}_lengths"].tolist()
    )


def test_padding_can_be_kept_and_a_missing_split_is_named(tmp_path):
    np.savez(tmp_path / "test.npz", **GOOD)
    assert mmf.data.load(tmp_path).test.streams["a"].lengths.tolist() == [4, 0, 2]
    assert mmf.data.load(tmp_path, keep_padding=True).test.streams["a"].lengths.tolist() == [4, 4, 4]
    with pytest.raises(ValueError, match="The train split is empty"):
        mmf.data.load(tmp_path).train.batches()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"label": None}, "but .*holds.*'label'"),
        ({"label": np.array([{}, {}, {}])}, "plain arrays"),
        ({"label": np.array([0, 1])}, "there are 3 samples"),
        ({"a_lengths": np.array([4, 5, 2])}, "'a_lengths' must be 3 integers from 0 to 4"),
        ({"a": normal(3, 4, 5)}, "width 5.*width 2"),
        ({"b": normal(3, 4, 5)}, "no 'b_lengths'"),
    ],
)
def test_a_bad_file_is_named(tmp_path, changes, message):
    np.savez(tmp_path / "train.npz", **GOOD)
    np.savez(tmp_path / "valid.npz", **{key: x for key, x in {**GOOD, **changes}.items() if x is not None})
    with pytest.raises(ValueError, match=rf"valid\.npz.*{message}"):
        mmf.data.load(tmp_path)


def test_a_truncated_file_and_a_wrong_path_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"built-in sets \['watch'\]"):
        mmf.data.load("wach")
    with pytest.raises(ValueError, match="is not a dataset"):
        mmf.data.load(tmp_path)
    np.savez(tmp_path / "train.npz", **GOOD)
    (tmp_path / "train.npz").write_bytes((tmp_path / "train.npz").read_bytes()[:300])
    with pytest.raises(ValueError, match=r"train\.npz' is not a whole"):
        mmf.data.load(tmp_path)
