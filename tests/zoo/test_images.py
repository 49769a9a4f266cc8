"""Image streams keep the contract. Their encoder is in the stem, which all models share."""

import keras
import numpy as np
import pytest

import keras_mmfusion as mmf
from keras_mmfusion.layers.inner.frame_encoder import FrameEncoder
from tests.helpers import apart, close, normal, randomize, scatter, small, to_numpy
from tests.zoo.test_contract import weight_gradients

FRAME = (9, 6, 2)
STREAMS = {"video": FRAME, "voice": 3}
CLIPS = [normal(steps, *FRAME) for steps in (3, 1, 0)]
VOICE = normal(3, 4, 3)


def padded(seed):
    """The clips with NaN before, between and after their frames."""
    values, mask = scatter([clip.reshape(len(clip), 108) for clip in CLIPS], 6, seed)
    return {"video": values.reshape(3, 6, *FRAME), "video_mask": mask, "voice": VOICE}


def bars(count=160):
    """Bytes, in which a bar lies or stands at a random place."""
    random, classes = np.random.default_rng(0), np.arange(count) % 2
    video = random.integers(40, size=(count, 2, 8, 8, 1), dtype="uint8")
    for clip, stands in zip(video, classes, strict=True):
        (clip.swapaxes(1, 2) if stands else clip)[:, random.integers(8)] = 255
    split = ["train"] * (count - 20) + ["valid"] * 8 + ["test"] * 12
    return mmf.data.from_arrays({"video": video, "voice": normal(count, 2, 3)}, classes, split=split), video


def test_padding_changes_nothing_and_gradients_reach_every_weight():
    model = randomize(small("concatenation", STREAMS, plain=True, stream_dropout=0.0))
    together = model.predict_on_batch(padded(0))
    close(model.predict_on_batch(padded(1)), together)
    close(mmf.predict(model, {"video": CLIPS, "voice": VOICE}), together)
    apart(model.predict_on_batch({**padded(0), "video": padded(0)["video"] + 1}), together)
    assert all(np.isfinite(x).all() and x.any() for x in weight_gradients(model, padded(0), training=True))


def test_augmentation_moves_all_frames_of_a_sample_alike():
    clips = normal(20, 2, 16, 8, 2)
    moved = to_numpy(FrameEncoder(0, (16, 8, 2), 4).shifted(keras.ops.convert_to_tensor(clips.reshape(20, 2, -1))))
    padded_clips, found = np.pad(clips, [(0, 0), (0, 0), (2, 2), (1, 1), (0, 0)], "edge"), set()
    for clip, result in zip(padded_clips, moved.reshape(clips.shape), strict=True):
        (move,) = [(y, x) for y, x in np.ndindex(5, 3) if np.array_equal(clip[:, y : y + 16, x : x + 8], result)]
        found.add(move)
    assert len(found) > 5


@pytest.mark.one_backend
@pytest.mark.parametrize("name", mmf.zoo.list_models())
def test_every_model_takes_images(name):
    model = randomize(small(name, STREAMS))
    alone = model.predict_on_batch({"video": CLIPS[1][None], "voice": VOICE[1:2]})
    close(model.predict_on_batch(padded(0))[1:2], alone)
    assert np.isfinite(model.train_on_batch(padded(0), np.ones(3)))


@pytest.mark.one_backend
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_shapes_are_learned_from_a_saved_folder_and_the_model_is_saved(tmp_path):
    data, video = bars()
    data.save(tmp_path / "data")
    data = mmf.data.load(tmp_path / "data")
    model = mmf.train("concatenation", data, stem_width=8, epochs=3, passes=3, learning_rate=0.01, verbose=0)
    assert mmf.evaluate(model, data.test)["accuracy"] > 0.9
    model.save(tmp_path / "model.keras")
    inputs = {"video": video[-12:], "voice": normal(160, 2, 3)[-12:]}
    close(keras.saving.load_model(tmp_path / "model.keras").predict(inputs, verbose=0), mmf.predict(model, data.test))
    accuracy = mmf.robustness(model, data.test, noise=[0.1], gaps=[]).set_index(["change", "stream"])["accuracy"]
    assert accuracy["removed", "video"] < 0.9 < accuracy["noise", "video"]


@pytest.mark.one_backend
@pytest.mark.parametrize("declared", [[], [keras.Input((None, None, 2))]], ids=["unbuilt", "any size"])
def test_a_backbone_sees_each_frame(declared, tmp_path):
    backbone = keras.Sequential([*declared, keras.layers.Conv2D(4, 3)])
    model = randomize(small("concatenation", STREAMS, encoders={"video": backbone}))
    assert not model.stem.framewise and model.stem.spec.streams["video"] == 4
    model.save(tmp_path / "model.keras")
    close(keras.saving.load_model(tmp_path / "model.keras")(padded(1)), model(padded(0)))


@pytest.mark.one_backend
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_plain_keras_model_gets_whole_frames():
    data, video = bars(40)
    clips = keras.Input((None, 8, 8, 1), name="video")
    pooled = keras.layers.GlobalMaxPooling3D()(keras.layers.Conv3D(2, (1, 3, 3))(clips / 255))
    network = keras.Model({"video": clips}, keras.layers.Dense(2, activation="softmax")(pooled))
    close(data.test.batches()[0][0]["video"], video[-12:])
    close(mmf.predict(network, data.test), network({"video": video[-12:].astype("float32")}))


@pytest.mark.one_backend
def test_frames_of_another_shape_are_refused():
    model, turned = small("concatenation", STREAMS), {"video": normal(3, 2, 6, 9, 2), "voice": VOICE}
    split = mmf.data.from_arrays(turned, np.ones(3), split=["test"] * 3).test
    for use in (model.predict_on_batch, lambda x: mmf.predict(model, x), lambda _: mmf.predict(model, split)):
        with pytest.raises(ValueError, match=r"'video' must have .*9, 6, 2.*6, 9, 2"):
            use(turned)
    with pytest.raises(ValueError, match=r"takes \(6, 9, 2\), but must take one frame of \(9, 6, 2\)"):
        backbone = keras.Sequential([keras.Input((6, 9, 2)), keras.layers.Flatten()])
        small("concatenation", STREAMS, encoders={"video": backbone})
