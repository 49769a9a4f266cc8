"""Each extractor beside the usual call of its library. Architectures that have no small checkpoint are made here."""

import json
import shutil

import numpy as np
import pytest

from keras_mmfusion.features import Clip, Frames, Landmarks, LogMel, Speech, Text, Tokens, from_config, resample
from keras_mmfusion.features.media import read_pictures
from keras_mmfusion.features.optional import require
from tests.features.media import MINILM, WHISPER, chirps, pictures, write

pytestmark = pytest.mark.one_backend
SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


@pytest.fixture(scope="module")
def hf():
    return require("transformers")


def saved(folder, network, front_end):
    network.save_pretrained(folder)
    front_end.save_pretrained(folder)
    return network.eval().requires_grad_(False)


def test_text_is_the_encoders_hidden_state(hf):
    folder = Text(MINILM).pinned().file("model.safetensors").parent
    sentences = ["An unbelievably good film.", None, "no " * 200, " ", "Bad"]
    found, ids = Text(MINILM, 2)(sentences), Tokens(MINILM)(sentences)
    assert [x is None for x in found] == [False, True, False, True, False]
    network, tokenizer = hf.AutoModel.from_pretrained(folder), hf.AutoTokenizer.from_pretrained(MINILM)
    for row in (0, 2, 4):
        encoded = tokenizer(sentences[row], return_tensors="pt")
        expected = network(**encoded, output_hidden_states=True).hidden_states[2][0].detach()
        np.testing.assert_allclose(found[row], expected, atol=1e-4)
        np.testing.assert_array_equal(ids[row], encoded.input_ids.T)
    assert Text(MINILM).tokens("Good  films") == ["[CLS]", "Good", "films", "[SEP]"]
    assert Text(MINILM, lowercase=True).tokens("GOOD") == ["[CLS]", "good", "[SEP]"]


def test_a_long_text_is_refused_not_cut():
    assert len(Tokens(MINILM)("no " * 510)) == 512
    with pytest.raises(ValueError, match=r"begins 'no no.*limit of 512 tokens"):
        Tokens(MINILM)("no " * 511)


def test_whisper_at_its_full_length_is_the_encoders_hidden_state(hf, tmp_path):
    sound, speech = chirps(30), Speech(WHISPER, 1, rate=50)
    found = speech(write(tmp_path / "a.wav", sound))
    folder = speech.pinned().file("config.json").parent
    mel = hf.AutoFeatureExtractor.from_pretrained(folder)(sound, sampling_rate=16_000, return_tensors="pt")
    encoder = hf.AutoModel.from_pretrained(folder, encoder_layers=2).encoder.requires_grad_(False)
    np.testing.assert_allclose(found, encoder(**mel, output_hidden_states=True).hidden_states[1][0], atol=1e-3)


@pytest.mark.parametrize(("seconds", "steps"), [(0.01, 1), (1.25, 13), (31, 310)])
def test_speech_covers_a_clip_of_any_length(tmp_path, seconds, steps):
    found = Speech(WHISPER, 0)(write(tmp_path / "a.wav", chirps(seconds)))
    assert found.shape == (steps, 384)
    assert np.isfinite(found).all()


def test_normalized_speech_ignores_the_gain(tmp_path):
    paths = [write(tmp_path / f"{gain}.wav", gain * chirps()) for gain in (1, 0.05)]
    np.testing.assert_allclose(*Speech(WHISPER, 1, normalize=True)(paths), atol=1e-2)
    assert np.abs(np.subtract(*Speech(WHISPER, 1)(paths))).max() > 0.1


@pytest.mark.parametrize("stable", [False, True])
def test_wav2vec2_is_the_encoders_hidden_state(hf, tmp_path, stable):
    config = hf.Wav2Vec2Config(**SMALL, intermediate_size=8, conv_dim=[8] * 7, do_stable_layer_norm=stable)
    network = saved(tmp_path, hf.Wav2Vec2Model(config), front_end := hf.Wav2Vec2FeatureExtractor())
    expected = network(**front_end(chirps(), sampling_rate=16_000, return_tensors="pt"), output_hidden_states=True)
    found = Speech(tmp_path, 1, rate=50)(write(tmp_path / "a.wav", chirps()))
    np.testing.assert_allclose(found, expected.hidden_states[1][0], atol=1e-4)


@pytest.mark.parametrize("kind", ["Dinov2", "ViT", "ResNet"])
def test_frames_are_the_backbones_summary(hf, tmp_path, kind):
    sizes = {"embedding_size": 8, "hidden_sizes": [16], "depths": [1]} if kind == "ResNet" else SMALL
    front_end = hf.ViTImageProcessorPil(size={"height": 32, "width": 32})
    config = getattr(hf, f"{kind}Config")(**sizes, image_size=32)
    network = saved(tmp_path, getattr(hf, f"{kind}Model")(config), front_end)
    frames = pictures(20)
    outputs = network(**front_end(frames[::2], return_tensors="pt"))
    expected = outputs.last_hidden_state[:, 0] if kind == "ViT" else outputs.pooler_output.flatten(1)
    np.testing.assert_allclose(Frames(tmp_path, 5)(write(tmp_path / "a.mov", frames=frames)), expected, atol=1e-4)
    assert Frames(tmp_path)(write(tmp_path / "a.wav", chirps())) is None


def test_landmarks_match_the_stored_ones_and_mask_frames_with_no_face(shared, dlib, tmp_path):
    folder, name = shared / "data/ravdess", "01-01-01-01-01-02-01"
    row = [name in line for line in (folder / "labels.csv").read_text().splitlines()[1:]].index(True)
    with np.load(folder / "landmarks.npz") as stored:
        points = stored["points"][slice(*stored["offsets"][row : row + 2])]
    points = resample(points, np.arange(len(points)) / 29.97, 3)
    clip, landmarks = Clip(folder / f"video/{name}.mp4"), Landmarks(3)
    assert np.abs(landmarks.points(clip) - points).mean() < 0.3
    face = next(read_pictures(clip, 1, "rgb24", 640))[0]
    frames = np.rot90([face, 0 * face, face], axes=(1, 2))
    phone = write(tmp_path / "phone.mov", frames=frames, degrees=-90)
    [steps] = Landmarks(10).compute([phone])
    assert np.isnan(steps).all(axis=1).tolist() == [False, True, False]
    assert np.abs(steps[0] - Landmarks.normalize(points)[0]).mean() < 0.015
    assert Landmarks(10)(write(tmp_path / "nobody.mov", frames=[0 * face])) is None


def test_landmarks_do_not_depend_on_place_or_size():
    points = np.random.default_rng(0).normal(size=(3, 68, 2))
    np.testing.assert_allclose(Landmarks.normalize(7 * points + [40, -3]), Landmarks.normalize(points), atol=1e-5)
    np.testing.assert_allclose(np.square(Landmarks.normalize(points)).sum(axis=1), 68, rtol=1e-5)


@pytest.mark.parametrize("extractor", [Text(MINILM), Tokens(MINILM), Speech(WHISPER), LogMel(20), Landmarks(15)])
def test_a_config_is_json_with_no_path_and_nothing_left_open(extractor):
    config = json.loads(json.dumps(extractor.to_config()))
    assert from_config(config).to_config() == config
    assert not any(str(value).startswith("/") for value in config.values())
    assert len(config.get("revision", "-" * 40)) == 40
    assert config.get("layer", 0) >= 0


def test_a_folder_that_changed_or_holds_no_safetensors_is_refused(tmp_path):
    for name in ("config.json", "tokenizer.json"):
        shutil.copyfile(Tokens(MINILM).file(name), tmp_path / name)
    (tmp_path / "pytorch_model.bin").write_bytes(b"never read")
    with pytest.raises(FileNotFoundError, match=r"model\.safetensors"):
        Text(tmp_path)("hello")
    config = Tokens(tmp_path).to_config()
    assert len(from_config(config)("hello")) == 3
    with (tmp_path / "tokenizer.json").open("a") as file:
        file.write("\n")
    with pytest.raises(ValueError, match="has changed"):
        from_config(config)("hello")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"kind": "os.system"}, "no extractor 'os.system'"),
        ({"kind": "text", "trust_remote_code": True}, "no option"),
        ({"kind": "text", "model": MINILM, "layer": 7}, "from 0 to 6"),
        ({"kind": "text", "model": WHISPER}, "not an encoder"),
        ({"kind": "speech", "model": MINILM}, "is a bert model"),
        ({"kind": "speech", "rate": 0}, "`rate` must be"),
    ],
)
def test_a_bad_config(config, message):
    with pytest.raises(ValueError, match=message):
        from_config(config).to_config()
