"""From a table to a dataset, a model, and predictions for new clips and sentences."""

import json
import shutil

import keras
import numpy as np
import pandas as pd
import pytest

import keras_mmfusion as mmf
from keras_mmfusion.features import LogMel, Tokens, Transcriber
from keras_mmfusion.workflows.extract import extract
from mmfusion_cli.main import main
from tests.features.media import MINILM, WHISPER, chirps, pictures, write

pytestmark = [pytest.mark.one_backend, pytest.mark.filterwarnings("ignore::UserWarning")]
STREAMS = {"text": Tokens(MINILM), "audio": LogMel(8, rate=10)}
SENTENCES = ["Fine, thanks", "Go away", "", "=1+1", "Yes", "No"]


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Transcriber, "from_clip", lambda self, clip: None)  # nobody speaks here, and it takes a second
    lines = ["file,transcript,label,split"]
    for row, (sentence, split) in enumerate(zip(SENTENCES, ["train"] * 3 + ["valid", "test", "test"], strict=True)):
        write(tmp_path / f"{row}.mov", None if row == 1 else chirps(0.5, pitch=200 + 90 * row), pictures(5))
        lines.append(f'{row}.mov,"{sentence}",{["glad", "sad"][row % 2]},{split}')
    (tmp_path / "labels.csv").write_text("\n".join(lines))
    return tmp_path / "labels.csv"


@pytest.fixture
def computed(monkeypatch):
    """The names of the clips whose log-mel was computed."""
    names, real = [], LogMel.from_clip
    monkeypatch.setattr(LogMel, "from_clip", lambda self, clip: names.append(clip.path.name) or real(self, clip))
    return names


def run(capsys, *arguments):
    status = main(list(map(str, arguments)))
    out, err = capsys.readouterr()
    assert status == 0, err
    return json.loads(out) if "--json" in arguments else out


def test_the_config_travels_from_the_table_to_the_saved_model(table):
    with pytest.warns(UserWarning, match="'audio' is missing for 1 of 6"):
        data = extract(table, STREAMS, output="saved", verbose=False)
    assert data.train.text.tolist() == SENTENCES[:3]
    assert [(stream.lengths > 0).tolist() for stream in data.train.streams.values()] == [[1, 1, 0], [1, 0, 1]]
    assert mmf.data.load("saved", streams=["audio"]).spec.extractors == {"audio": STREAMS["audio"].to_config()}
    mmf.zoo.lf_lstm(mmf.data.load("saved")).save("model.keras")
    model = keras.saving.load_model("model.keras", compile=False)

    expected = mmf.predict(model, data.test)
    np.testing.assert_allclose(mmf.predict(model, ["4.mov", "5.mov"], text=["Yes", "No"]), expected, atol=1e-5)
    named = mmf.predict(model, "4.mov", text="Yes", named=True)
    assert named == [{"glad": pytest.approx(expected[0, 0]), "sad": pytest.approx(expected[0, 1])}]
    with pytest.warns(UserWarning, match="'audio' is missing.*no sound"):
        np.testing.assert_allclose(mmf.predict(model, text=["Go away"]), mmf.predict(model, data.train)[1:2], atol=1e-5)
    with pytest.raises(ValueError, match=r"nothing to predict from.*1\.mov.*no given or transcribed text and no sound"):
        mmf.predict(model, ["1.mov"])
    with pytest.raises(FileNotFoundError, match="no file 'I loved it'"):
        mmf.predict(model, ["I loved it"])
    with pytest.raises(ValueError, match="2 clips but 1 sentences"):
        mmf.predict(model, ["4.mov", "5.mov"], text="Yes")


def test_data_from_another_config_is_refused(table):
    model = mmf.zoo.lf_lstm(extract(table, STREAMS, verbose=False))
    other = extract(table, {**STREAMS, "audio": LogMel(8, rate=20)}, verbose=False)
    for use in (mmf.evaluate, mmf.predict):
        with pytest.raises(ValueError, match="rate=10 for the model, but with rate=20"):
            use(model, other.like(model.spec).test)
    assert "accuracy" in mmf.evaluate(model, extract(table, like=model.spec, verbose=False).test)


def test_arrays_can_carry_a_config(table):
    steps = STREAMS["text"](SENTENCES)
    data = mmf.data.from_arrays({"text": steps}, np.arange(6.0), text=SENTENCES, extractors={"text": STREAMS["text"]})
    model = mmf.zoo.single_stream(data)
    np.testing.assert_allclose(mmf.predict(model, text=SENTENCES[:2]), mmf.predict(model, {"text": steps[:2]}))
    with pytest.raises(ValueError, match=r"nothing to predict from.*no given or transcribed text"):
        mmf.predict(model, ["0.mov"])
    with pytest.raises(ValueError, match="has no config"):
        mmf.predict(mmf.zoo.single_stream({"text": 1}), text="Yes")


@pytest.mark.parametrize("dtype", [None, "string"])
def test_a_data_frames_columns_give_what_the_table_does(table, dtype):
    data, frame = extract(table, STREAMS, verbose=False), pd.read_csv(table, dtype=dtype)[:3]
    frame.loc[1, "file"] = None  # it has no sound
    model = mmf.zoo.lf_lstm(data)
    expected = mmf.predict(model, data.train)
    np.testing.assert_allclose(mmf.predict(model, frame.file, text=frame.transcript), expected, atol=1e-5)
    streams = {"text": STREAMS["text"](frame.transcript), "audio": STREAMS["audio"](frame.file)}
    np.testing.assert_allclose(mmf.predict(model, streams), expected, atol=1e-5)


def test_an_interrupted_run_resumes(table, computed, monkeypatch):
    counted = LogMel.from_clip

    def interrupted(self, clip):
        if clip.path.name == "3.mov":
            raise KeyboardInterrupt
        return counted(self, clip)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(LogMel, "from_clip", interrupted)
        extract(table, STREAMS, output="saved", verbose=False)
    assert not (table.parent / "saved").exists()
    resumed = extract(table, STREAMS, output="saved", verbose=False)
    assert computed == ["0.mov", "2.mov", "3.mov", "4.mov", "5.mov"]
    assert resumed.fingerprint() == extract(table, STREAMS, cache=False, verbose=False).fingerprint()


def test_the_cache_follows_the_content_and_the_config(table, computed):
    def again(**options):
        computed.clear()
        extract(table, {"audio": LogMel(**options)}, verbose=False)
        return len(computed)

    assert [again(), again(), again(bands=9)] == [5, 0, 5]
    write(table.with_name("0.mov"), chirps(0.5, pitch=999), pictures(5))
    shutil.copy("2.mov", "3.mov")
    assert again() == 1
    for entry in table.parent.glob("cache/**/*.npy"):
        entry.write_bytes(entry.read_bytes()[:200])
    assert again() == 4


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("5.mov", "absent.mov", "no file.*absent.mov"),
        ("5.mov", "labels.csv", "labels.csv' cannot be read"),
        ("5.mov", "4.mov", "'4.mov' is in 2 rows"),
        ("sad,test", ",test", "label of sample '5.mov' is missing"),
        ("sad,test", "sad,later", "must be one of"),
        ("file,transcript", "a,b", "needs a column 'file'"),
    ],
)
def test_a_fault_in_the_table_shows_before_any_work(table, computed, old, new, message):
    table.write_text(table.read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        extract(table, STREAMS, verbose=False)
    assert not computed


def test_parts_of_recordings_stay_with_their_recording(table):
    rows = [f"{name}.mov;{start};{end};{start}" for name in (0, 2, 3) for start, end in (("0", "0,2"), ("0,2", "0,5"))]
    table.write_text("\n".join(["file;start;end;score", *rows]))
    data = extract(table, {"audio": "log_mel"}, verbose=False)
    assert data.test.streams["audio"].lengths.tolist() == [20, 30]
    assert data.test.ids.tolist() == [f"{data.test.groups[0]}[{span}]" for span in ("0:0.2", "0.2:0.5")]
    assert (data.spec.task, data.spec.class_names) == ("regression", ("score",))


def test_the_usual_streams_are_those_that_the_data_has(table, monkeypatch):
    usual = {**STREAMS, "vision": mmf.features.Frames()}
    monkeypatch.setattr("keras_mmfusion.workflows.extract._USUAL", usual)
    rows = [f"{write(table.with_name(f'{row}.wav'), chirps(0.1))},,{row % 2}" for row in range(4)]
    table.write_text("\n".join(["audio,text,label", *rows]))
    assert list(extract(table, verbose=False).spec.streams) == ["audio"]
    with pytest.raises(ValueError, match="'text' is made from text, but no row"):
        extract(table, STREAMS, verbose=False)


def test_sentences_on_the_command_line(table, capsys):
    run(capsys, "extract", table, "--stream", f"text=text,model={MINILM},layer=1", "--stream", "audio=log_mel,rate=10")
    mmf.zoo.lf_lstm(mmf.data.load("labels-features")).save("model.keras")
    both = run(capsys, "predict", "model.keras", "--text", "Yes", "--text", "No", "4.mov", "5.mov", "--json")
    for data in ("labels-features", table):
        whole = run(capsys, "predict", "model.keras", "--split", "test", data, "--json")
        assert both == {**whole, "outputs": [pytest.approx(row, abs=1e-4) for row in whole["outputs"]]}
    header, line = run(capsys, "predict", "model.keras", "--text", "Go away").splitlines()
    assert (header.split(), line.split()[:2]) == (["id", "prediction", "glad", "sad"], ["Go", "away"])


def test_real_videos_on_the_command_line(shared, dlib, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = shared / "data/java_sed"
    header, *lines = (folder / "labels.csv").read_text().splitlines()
    lines = [line for line in lines if ",sad," in line or ",neutral," in line]
    chosen = [f"{folder}/{x}" for split in ("train", "valid", "test") for x in [y for y in lines if split in y][:2]]
    (tmp_path / "few.csv").write_text("\n".join([header, *chosen]))
    streams = ["--stream", f"audio=speech,model={WHISPER},layer=1", "--stream", "face=landmarks,rate=2"]
    assert run(capsys, "extract", "few.csv", "data", *streams, "--json")["streams"] == {"audio": 384, "face": 136}
    run(capsys, "train", "lf_lstm", "data", "--epochs", 1, "--directory", "run")
    expected = run(capsys, "predict", "run", "data", "--json")
    found = run(capsys, "predict", "run", *expected["id"], "--json")
    assert found["names"] == ["neutral", "sad"]
    np.testing.assert_allclose(found["outputs"], expected["outputs"], atol=1e-5)
    assert mmf.data.load("data").test.streams["face"].lengths.all()
