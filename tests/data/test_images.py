import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keras_mmfusion as mmf
from tests.data.layouts import SPLITS, joined, load, samples
from tests.helpers import normal

pytestmark = [pytest.mark.one_backend, pytest.mark.filterwarnings("ignore::UserWarning")]
VIDEO = np.random.default_rng(0).integers(256, size=(4, 3, 6, 5, 3), dtype="uint8")
ALL_TRAIN = {"split": ["train"] * 4}


def holds(data, clips, dtype="uint8"):
    assert data.spec.frames == {"video": (6, 5, 3)} and data.train.streams["video"].values.dtype == dtype
    np.testing.assert_equal(samples(data, "video"), [np.reshape(clip, (-1, 90)) for clip in clips])


@given(st.lists(st.integers(0, 3), min_size=3, max_size=3), st.sampled_from(["uint8", "float32"]), st.booleans())
def test_frames_keep_their_shape_and_type_on_disk(lengths, dtype, masked):
    lengths, video = [3, *lengths], VIDEO.astype(dtype)
    clips = [clip[:length] for clip, length in zip(video, lengths, strict=True)]
    inputs = {"video": video, "video_mask": np.arange(3) < np.array(lengths)[:, None]} if masked else {"video": clips}
    data = mmf.data.from_arrays(inputs, np.ones(4), **ALL_TRAIN)
    with tempfile.TemporaryDirectory() as folder:
        data.save(folder)
        holds(again := mmf.data.load(folder), clips, dtype)
        assert again.fingerprint() == data.fingerprint()


def test_version_4_opens():
    data, _ = load(Path(__file__).parent / "saved" / "version_4")
    assert (data.spec.frames, data.train.streams["video"].values.dtype) == ({"video": (1, 2, 1)}, "uint8")
    np.testing.assert_equal(samples(data, "video"), [[[0, 255], [1, 2]], [[3, 4]]])
    np.testing.assert_equal(data.train.labels, [[0.5, np.nan], [1.5, 2]])


def test_channels_first_must_be_stated_and_a_missing_axis_is_not_guessed():
    first = np.moveaxis(VIDEO, -1, 2)
    for video in (first, list(first)):
        holds(mmf.data.from_arrays({"video": video}, np.ones(4), channels_first=True, **ALL_TRAIN), VIDEO)
        with pytest.raises(ValueError, match=r"they are \[3, 6, 5\].*channels_first"):
            mmf.data.from_arrays({"video": video}, np.ones(4))
    for video in (VIDEO[..., 0], list(VIDEO[..., 0])):
        with pytest.raises(ValueError, match="even with one step or one channel"):
            mmf.data.from_arrays({"video": video}, np.ones(4))


def test_frames_from_files_and_from_a_recording(tmp_path):
    (tmp_path / "study" / "video").mkdir(parents=True)
    for row, clip in enumerate(VIDEO):
        np.save(tmp_path / "study" / "video" / f"s{row}.npy", clip)
    (tmp_path / "study" / "labels.csv").write_text("id,label\n" + "".join(f"s{row},{row}.5\n" for row in range(4)))
    holds(mmf.data.convert(tmp_path / "study", tmp_path / "saved", split="train"), VIDEO)
    np.savez(tmp_path / "train.npz", video=VIDEO, video_lengths=np.full(4, 2), label=np.ones(4))
    holds(mmf.data.load(tmp_path / "train.npz", split="train"), VIDEO[:, :2])
    recording = {"video": {"r": (np.arange(12.0), np.concatenate(VIDEO))}}
    holds(mmf.data.from_recordings(recording, [("r", 0, 12, 0.5, "train")], window=3), VIDEO)
    for odd, message in ((VIDEO[3] / 255, "float32 steps.*uint8"), (VIDEO[3].swapaxes(1, 2), r"\(5, 6, 3\)")):
        np.save(tmp_path / "study" / "video" / "s3.npy", odd)
        with pytest.raises(ValueError, match=message):
            mmf.data.load(tmp_path / "study")


def test_vision_and_touch(tmp_path):
    arrays = {
        "image": VIDEO[:, 0],
        "depth_data": np.full((4, 6, 5), [0, 0.5, 1, 2, 3], "float32"),
        "ee_forces_continuous": normal(4, 50, 6),
        "proprio": normal(4, 8),
        "action": normal(4, 4),
        "contact": np.eye(50)[:4] * [[1], [0], [1], [0]],
    }
    for name in (f"20190408_triangle_0_journal_{run}_{chunk}_1000.h5" for run in range(4) for chunk in (0, 19)):
        with h5py.File(tmp_path / name, "w") as file:
            file.update(arrays)
    data, _ = load(tmp_path)
    assert data.spec.step_shapes == {
        "image": (6, 5, 3),
        "force": (6,),
        "proprio": (8,),
        "depth": (6, 5, 1),
        "action": (4,),
    }
    assert sum(len(set(data[name].groups)) for name in SPLITS) == len(set(joined(data, "groups"))) == 4
    assert joined(data, "labels") == [0, 1, 0] * 8
    second = {name: samples(data, name)[1] for name in data.spec.streams}
    np.testing.assert_equal(second["image"].ravel(), VIDEO[1, 0].ravel())
    np.testing.assert_equal(second["force"], arrays["ee_forces_continuous"][1, -32:])
    np.testing.assert_equal(second["action"], arrays["action"][2:3])
    assert second["depth"][0, :5].tolist() == [0, 0.5, 1, 0, 0]
    poses, said = load(tmp_path, label="ee_yaw_next", streams=["force", "action"])
    np.testing.assert_equal(poses.test.labels[:3], arrays["proprio"][1:, :4])
    assert f"MAE of {np.abs(np.diff(arrays['proprio'][:, :4], axis=0)).mean():.3g}" in said
    with h5py.File(tmp_path / name, "a") as file:
        del file["action"]
    with pytest.raises(ValueError, match=f"'action' with 2 axes.*{name}' has none"):
        load(tmp_path)
