"""KerasHub's backbones as encoders."""

import re
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_mmfusion as mmf
from tests.helpers import BACKEND, INSTALLED_BACKENDS, close, python, randomize, scatter, small, small_options
from tests.zoo.test_encoders import STREAMS, WORDS, batch, changes, sentences, values

if not find_spec("keras_hub"):
    pytest.skip("needs the hub extra", allow_module_level=True)

import keras_hub

pytestmark = [pytest.mark.one_backend, pytest.mark.filterwarnings("error:Gradients do not exist")]
LOAD_AND_TRAIN = """
import sys, numpy as np, keras_mmfusion, keras
model, inputs = keras.saving.load_model(sys.argv[1], safe_mode=True), dict(np.load(sys.argv[2]))
expected = inputs.pop("expected")
np.testing.assert_allclose(model.predict_on_batch(inputs), expected, atol=1e-4)
trained = model.backbones["text"].trainable_weights
assert [weight.name for weight in trained] == ["bias", "lora_kernel_a", "lora_kernel_b"] * 2
assert np.isfinite(model.fit(inputs, np.ones(2), verbose=0).history["loss"]).all()
assert trained[2].numpy().any()
"""


def tiny(family="Bert", **options):
    sizes = {"num_layers": 1, "num_heads": 2, "hidden_dim": 8, "intermediate_dim": 8, "max_sequence_length": 9}
    return getattr(keras_hub.models, f"{family}Backbone")(vocabulary_size=WORDS, **sizes, **options)


@pytest.mark.parametrize("family", ["Bert", "Roberta", "DistilBert", "GPT2"])
def test_padding_changes_nothing(family):
    model = randomize(small("gramformer", STREAMS, encoders={"text": tiny(family)}))
    text = [np.random.default_rng(0).integers(WORDS, size=(steps, 1)) for steps in (9, 2, 0)]
    padded, mask = scatter(text, 12)
    together = model({"text": padded[..., 0], "text_mask": mask, "voice": np.ones((3, 2, 3))})
    for row, sample in enumerate(text):
        close(mmf.predict(model, {"text": [sample], "voice": np.ones((1, 2, 3))})[0], together[row])


@pytest.mark.parametrize("mode", ["frozen", "lora", "full"])
def test_what_is_trained_and_saved(mode, tmp_path):
    data, backbone = sentences(), tiny(dtype="mixed_bfloat16")
    backbone.trainable = mode != "frozen"
    if mode == "lora":
        backbone.enable_lora(2)
    before, trainable = values(backbone), np.array([weight.trainable for weight in backbone.weights])
    options = {"encoders": {"text": backbone}, "directory": tmp_path, "epochs": 2, "batch_size": 8, "verbose": 0}
    model = mmf.train("mult", data, **options, **small_options("mult"))
    assert not changes(backbone, before).any()
    moved = changes(model.backbones["text"], before) > 0
    assert moved.any() == (mode != "frozen")
    assert not moved[~trainable].any()
    loaded = mmf.train("mult", data, **options, **small_options("mult"))
    assert [weight.trainable for weight in loaded.backbones["text"].weights] == list(trainable)
    close(mmf.predict(loaded, data.test), mmf.predict(model, data.test), 2e-2)


def test_a_model_with_lora_loads_and_trains_on_the_other_backends(tmp_path):
    backbone = tiny()
    backbone.enable_lora(2)
    model = randomize(small("lmf", STREAMS, encoders={"text": backbone}, stream_dropout=0.0))
    paths = tmp_path / "model.keras", tmp_path / "batch.npz"
    model.save(paths[0])
    np.savez(paths[1], **batch(), expected=model.predict_on_batch(batch()))
    others = [name for name in INSTALLED_BACKENDS if name != BACKEND]
    with ThreadPoolExecutor() as pool:
        for result in pool.map(lambda name: python("-c", LOAD_AND_TRAIN, *paths, backend=name), others):
            assert result.returncode == 0, result.stderr[-3000:]


def test_an_image_backbone_sees_each_frame():
    backbone = keras_hub.models.ViTBackbone((4, 4, 3), 2, num_layers=1, num_heads=2, hidden_dim=8, mlp_dim=8)
    model = small("lmf", {"video": 48, "voice": 3}, encoders={"video": backbone}, movement=False)
    frames = np.random.default_rng(0).random((2, 5, 4, 4, 3), "float32")
    video, _ = model.prepare({"video": frames.reshape(2, 5, 48), "voice": np.ones((2, 1, 3), "float32")}, False).streams
    close(video.values[1], keras.ops.mean(backbone(frames[1]), axis=1))


def test_the_manual_takes_a_pretrained_encoder_from_sentences_to_a_prediction(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = (Path(__file__).parents[2] / "docs" / "fine-tuning.md").read_text()
    names = {}
    exec(re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE)[0], names)
    probabilities = mmf.predict(names["model"], text=["what a wonderful evening", "what an awful evening"])
    assert [names["model"].spec.class_names[index] for index in probabilities.argmax(axis=1)] == ["glad", "sad"]
