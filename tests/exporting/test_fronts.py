"""Models with more than the zoo's own layers: users' encoders and networks, and sound."""

from dataclasses import replace

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import layers, ops

import keras_mmfusion as mmf
from keras_mmfusion.exporting.waveform import log_mel_arrays, log_mel_inputs
from tests.exporting.support import agrees, load, on_tensorflow, padded_batch, tiny
from tests.helpers import close, normal, randomize, scatter
from tests.zoo.test_encoders import KINDS, WORDS


@on_tensorflow
@pytest.mark.parametrize(
    ("kind", "file"),
    [
        ("backbone", "model.tflite"),
        ("backbone", "model.onnx"),
        ("subclassed", "serving"),
        ("recurrent", "model.tflite"),
        ("strided", "model.onnx"),
        ("images", "model.tflite"),
    ],
)
def test_a_model_with_an_encoder(kind, file, tmp_path):
    width, make = KINDS[kind]
    encoder = keras.Sequential(made) if isinstance(made := make(), list) else made
    model = tiny("concatenation", {"text": width, "voice": 3}, encoders={"text": encoder}, plain=True)
    report = mmf.export(model, tmp_path / file)
    dtype = "float32" if kind in ("strided", "images") else "int32"
    text, mask = scatter([np.random.default_rng(0).integers(1, WORDS, (n, width)) for n in (5, 2, 0)], 11, fill=99)
    voice = {"voice": normal(3, 2, 3), "voice_mask": np.ones((3, 2), "int32")}
    agrees(report, model, {"text": text.astype(dtype), "text_mask": mask, **voice})


@on_tensorflow
@pytest.mark.parametrize("file", ["model.tflite", "model.onnx"])
def test_a_users_own_model_with_the_memory_in_a_keras_rnn(file, tmp_path):
    words, voice = keras.Input((None, 5), name="words"), keras.Input((None, 3), name="voice")
    mask = keras.Input((None,), dtype="int32", name="words_mask")
    steps = layers.LSTM(4, return_sequences=True)(words, mask=mask > 0)
    memory = layers.RNN(mmf.layers.MultiViewGatedMemory(4, hidden_units=5))(steps, mask=mask > 0)
    scores = layers.Dense(3, activation="softmax")(layers.Concatenate()([memory, layers.GRU(2)(voice)]))
    model = randomize(keras.Model({"words": words, "words_mask": mask, "voice": voice}, scores))
    batch = {key: np.nan_to_num(x[:3]) for key, x in padded_batch(tiny("lmf")).items()}
    batch["voice_mask"][:] = 1
    output = load(mmf.export(model, tmp_path / file))(batch)["output"]
    close(output, model({key: batch[key] for key in model.input}), 1e-4)


def tone_in_quiet(samples):
    """Loud at one frequency, which a rounded transform would spill into the quiet bands."""
    return (0.8 * np.sin(np.arange(samples) * 0.3) + 1e-3 * normal(samples)).astype("float32")


@on_tensorflow
@pytest.mark.parametrize(("file", "quantize"), [("model.onnx", None), ("model.tflite", "int8")])
def test_an_artifact_that_takes_sound(file, quantize, tmp_path):
    extractor, sound = mmf.features.LogMel(bands=12, rate=30), tone_in_quiet(3001)
    model = tiny("concatenation", {"audio": 12, "voice": 3}, plain=True)
    model.spec = replace(model.spec, extractors={"audio": extractor.to_config()})
    report = mmf.export(model, tmp_path / file, waveform=True, quantize=quantize)
    assert report.description["rates"] == {"audio": 16_000}
    voice = {"voice": normal(1, 2, 3), "voice_mask": np.ones((1, 2), "int32")}
    output = load(report)({"audio": sound.reshape(1, -1, 1), "audio_mask": np.ones((1, 3001), "int32"), **voice})
    close(output["output"], model({"audio": extractor.from_samples(sound)[None], **voice}), 0.02 if quantize else 1e-3)


@pytest.mark.one_backend
@given(st.integers(1, 3000), st.integers(0, 500), st.sampled_from([100, 50, 30, 29.97, 12.5]))
def test_log_mel_in_the_graph_equals_the_extractor(samples, padding, rate):
    extractor = mmf.features.LogMel(rate=rate)
    clips = [0.1 * normal(samples, 1), tone_in_quiet(samples // 2)[:, None]]
    batch = dict(zip(("a", "a_mask"), scatter(clips, samples + padding), strict=True))
    found = log_mel_inputs(extractor, "a", {key: ops.convert_to_tensor(x) for key, x in batch.items()})
    expected = log_mel_arrays(extractor, "a", batch)
    real = ops.convert_to_numpy(found["a_mask"])
    assert real.sum(axis=1).tolist() == expected["a_mask"].sum(axis=1).tolist()
    close(ops.convert_to_numpy(found["a"])[real], expected["a"][expected["a_mask"] != 0], 2e-3)
