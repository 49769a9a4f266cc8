"""A clip with no transcript, and streams that are aligned to words."""

import itertools
import json

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

import keras_mmfusion as mmf
from keras_mmfusion.features import ByWord, Clip, LogMel, Tokens, Transcriber, from_config, pretrained, voice
from keras_mmfusion.features.by_word import means_between
from keras_mmfusion.features.media import read_sound
from keras_mmfusion.features.whisper import Whisper, best_path
from mmfusion_cli.main import main
from tests.features.media import MINILM, WHISPER, chirps, pictures, write

pytestmark = [pytest.mark.one_backend, pytest.mark.filterwarnings("ignore::UserWarning")]
KIDS, DOGS = "Kids are talking by the door.", "Dogs are sitting by the door."
NOISE = np.random.default_rng(0).normal(0, 0.05, 32_000).astype("float32")
TIME = np.arange(32_000, dtype="float32") / 16_000
STREAMS = {"text": Tokens(MINILM), "audio": LogMel(4, rate=10)}


@pytest.fixture(scope="module")
def speech(shared):
    return {
        text: read_sound(Clip(shared / f"data/ravdess/clips/01-01-01-01-0{number}-01-01.m4a"))
        for number, text in enumerate([KIDS, DOGS], start=1)
    }


@pytest.fixture
def heard(monkeypatch):
    """Stands in for Whisper's network: it hears "Oh unhappiness", and gives every word 0.2 s. Counts its calls."""
    calls = []

    def hear(self, samples):
        calls.append("hear")
        return self.tokenizer.encode(" Oh unhappiness", add_special_tokens=False).ids

    def place(self, samples, words):
        calls.append("place")
        return 10 * (np.arange(len(words))[:, None] + [0, 1])

    monkeypatch.setattr(Whisper, "hear", hear)
    monkeypatch.setattr(Whisper, "place", place)
    return calls


@pytest.fixture
def table(tmp_path, monkeypatch):
    """The first clip has a transcript, and nobody speaks in the last."""
    monkeypatch.chdir(tmp_path)
    for row in range(4):
        write(tmp_path / f"{row}.wav", chirps(pitch=200 + 90 * row) if row < 3 else NOISE)
    rows = ["0.wav,Go away now,a,train", "1.wav,,b,train", "2.wav,,a,valid", "3.wav,,b,test"]
    (tmp_path / "labels.csv").write_text("\n".join(["file,transcript,label,split", *rows]))
    return "labels.csv"


@pytest.mark.parametrize("sound", [0 * NOISE, NOISE, 1e-3 * NOISE, np.sin(300 * TIME), 0 * TIME + 0.1, NOISE[:9]])
def test_a_steady_sound_never_reaches_whisper(sound, heard, tmp_path):
    assert Transcriber(WHISPER)(write(tmp_path / "a.wav", sound)) is None
    assert not heard


def test_whisper_invents_no_words_for_knocks(tmp_path):
    knocks = NOISE * np.exp(-20 * (TIME % 0.7))
    assert not voice.is_steady(knocks)
    assert Transcriber(WHISPER)(write(tmp_path / "a.wav", knocks)) is None


def test_a_spoken_video_is_enough_on_the_command_line(speech, tmp_path, capsys):
    data = mmf.data.from_arrays(
        {"text": STREAMS["text"]([KIDS, DOGS] * 3)}, np.arange(6.0), extractors={"text": STREAMS["text"]}
    )
    mmf.zoo.single_stream(data).save(model := str(tmp_path / "model.keras"))
    clip, results = str(write(tmp_path / "a.mov", speech[KIDS], pictures(33))), []
    for given_as in ([clip], ["--text", KIDS]):
        assert main(["predict", model, *given_as, "--json"]) == 0
        results.append(json.loads(capsys.readouterr().out))
    assert results[0]["transcript"] == [KIDS]
    assert results[0]["outputs"] == results[1]["outputs"]


def test_the_words_of_a_long_clip_are_found_where_they_are_said(speech, tmp_path):
    sound = np.zeros(36 * 16_000, "float32")
    for second, text in {2: KIDS, 32: DOGS}.items():
        sound[second * 16_000 :][: len(speech[text])] = speech[text]
    times = Transcriber(WHISPER).word_times(write(tmp_path / "a.wav", sound), f"{KIDS} {DOGS}")
    assert (np.diff(times.ravel()) >= 0).all()
    # Each recording has about a second of silence, and then speaks for less than a second and a half.
    np.testing.assert_allclose(times[[0, 6], 0], [3, 33], atol=0.2)
    np.testing.assert_allclose(times[[5, 11], 1], [4.25, 34.25], atol=0.3)


def test_predict_transcribes_only_where_words_are_wanted_and_shows_them(table, heard):
    model = mmf.zoo.lf_lstm(mmf.extract(table, STREAMS, transcribe=False, verbose=False))
    mmf.predict(model, "1.wav", text="Yes")
    mmf.predict(mmf.zoo.single_stream(mmf.extract(table, {"audio": "log_mel"}, verbose=False)), "1.wav")
    with pytest.warns(UserWarning, match="'text' is missing"):
        mmf.predict(model, "1.wav", transcribe=False)
    assert not heard
    with pytest.warns(UserWarning, match="In '1.wav', Whisper heard: 'Oh unhappiness'"):
        found = mmf.predict(model, ["0.wav", "1.wav"], text=["Yes", None])
    np.testing.assert_array_equal(found, mmf.predict(model, ["0.wav", "1.wav"], text=["Yes", "Oh unhappiness"]))
    with pytest.warns(UserWarning, match="'text' is missing for.*3.wav.*no given or transcribed text"):
        mmf.predict(model, "3.wav")


def test_extract_fills_in_transcripts_once(table, heard):
    for _ in range(2):
        with pytest.warns(UserWarning, match="transcribed 2 of the clips.*'Oh unhappiness' in '1.wav'"):
            data = mmf.extract(table, STREAMS, verbose=False)
    assert heard == ["hear"] * 2
    assert data.train.text.tolist() == ["Go away now", "Oh unhappiness"]
    assert not data.test.streams["text"].present().any()


def test_streams_that_are_aligned_to_words_travel_with_the_model(table, heard):
    streams = ["--stream", f"text=tokens,model={MINILM}", "--stream", "audio=log_mel,bands=4,rate=10"]
    assert main(["extract", table, "saved", *streams, "--align", "words", "--transcriber", WHISPER]) == 0
    data = mmf.data.load("saved")
    assert data.spec.aligned
    inputs, _ = data.train.batches(2, shuffle=False)[0]
    assert STREAMS["text"].tokens("Oh unhappiness") == ["[CLS]", "Oh", "un", "ha", "pp", "iness", "[SEP]"]
    assert inputs["audio_mask"][1, :7].tolist() == [0, 1, 1, 1, 1, 1, 0]
    words = STREAMS["audio"]("1.wav")[:4].reshape(2, 2, -1).mean(axis=1)
    np.testing.assert_allclose(inputs["audio"][1, 1:6], words[[0, 1, 1, 1, 1]], atol=1e-4)

    mmf.zoo.ef_lstm(data).save("model.keras")
    model = keras.saving.load_model("model.keras", compile=False)
    expected = np.vstack([mmf.predict(model, split) for split in (data.train, data.valid, data.test)])
    found = mmf.predict(model, [f"{row}.wav" for row in range(4)], text=["Go away now", None, None, None])
    np.testing.assert_allclose(found, expected, atol=1e-5)
    assert mmf.extract(table, like=model.spec, verbose=False).fingerprint() == data.fingerprint()
    assert mmf.predict(model, text="Yes").shape == (1, 2)


def test_with_no_text_stream_a_step_is_a_word(table, heard):
    extractor = from_config(ByWord(LogMel(4), transcriber=Transcriber(WHISPER)).to_config())
    assert [len(steps) for steps in extractor(["1.wav", "3.wav"])] == [2, 1]


@pytest.mark.parametrize(
    ("streams", "options", "message"),
    [
        (STREAMS, {"align": "ctc"}, "`align` must be one of"),
        ({"text": STREAMS["text"]}, {"align": "words"}, "takes sound or video"),
        (STREAMS, {"transcribe": 3}, "`transcribe` must be"),
        (STREAMS, {"transcribe": MINILM}, "is a bert model"),
        (STREAMS, {"transcribe": Transcriber(WHISPER, "english")}, "`language` must be one of"),
    ],
)
def test_what_cannot_work_is_refused_before_any_listening(table, heard, streams, options, message):
    with pytest.raises(ValueError, match=message):
        mmf.extract(table, streams, verbose=False, **options)
    assert not heard


@given(arrays("float64", st.tuples(st.integers(1, 4), st.integers(1, 6)), elements=st.floats(-9, 9), unique=True))
def test_no_path_is_better_than_the_best(scores):
    def worth(starts):
        ends = [*starts[1:], scores.shape[1] - 1]
        return sum(row[start : end + 1].sum() for row, start, end in zip(scores, starts, ends, strict=True))

    others = itertools.combinations_with_replacement(range(scores.shape[1]), len(scores) - 1)
    assert worth(best_path(scores)[0]) == pytest.approx(max(worth([0, *turns]) for turns in others))


def test_a_words_mean_goes_by_overlap_and_skips_masked_steps():
    steps, spans = np.array([[1.0], [4.0], [np.nan], [7.0]]), np.array([[0.5, 2], [1.5, 3], [2.1, 2.9], [5, 6]])
    np.testing.assert_allclose(means_between(steps, spans)[:, 0], [3, 4, np.nan, np.nan])


@pytest.mark.parametrize(("free", "device"), [(2**33, "cuda"), (2**28, "cpu")])
def test_a_gpu_is_chosen_if_it_has_room(free, device, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda: (free, 2**34))
    assert pretrained._device_for(torch.nn.Linear(2, 2)) == device
