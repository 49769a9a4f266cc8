import csv
import json

import numpy as np
import pytest

import keras_mmfusion as mmf
from tests.cli.test_commands import run
from tests.data import layouts
from tests.data.conftest import clips  # noqa: F401
from tests.data.test_own_files import IMU, LABELS, dataset, reverse_columns
from tests.helpers import close, small

pytestmark = [pytest.mark.one_backend, pytest.mark.filterwarnings("default::UserWarning")]


def test_inspect_reports_what_load_would_refuse(clips, tmp_path, capsys):  # noqa: F811
    audio, vision = clips.padded("audio", "right", 9), clips.padded("vision", "right", 20)
    audio[0, 0, :3], vision[4] = -np.inf, 0
    ids = [f"{video}[{number}]" for video, number in [*clips.ids[:-1], clips.ids[0]]]
    path = layouts.mult(tmp_path, clips, audio=audio, vision=vision, id=ids, labels=np.arange(12.0) % 2)
    report = json.loads(run(capsys, "inspect", path, "--json")[1])
    assert (report["format"], report["splits"]) == ("MulT or MultiBench pickle", {"train": 8, "valid": 2, "test": 2})
    found = [
        [stream[key] for key in ("width", "padding", "non_finite", "empty")] for stream in report["streams"].values()
    ]
    assert found == [[300, "left", 0, 0], [5, "right", 3, 0], [20, "right", 0, 1]]
    assert report["streams"]["text"]["lengths"] == {"min": 1, "median": 5, "max": 8}
    assert report["labels"]["1"] == {"train": 4, "valid": 1, "test": 1}
    assert report["ids_in_several_splits"] == {"video0[0]": ["train", "test"]}
    text = " ".join(run(capsys, "inspect", path)[1].split())
    assert "groups in more than one split 1: video0 (train, test)" in text
    assert "vision 20 1/5/8 right 0 0 1 (1 all zero)" in text
    assert "occurs 2 times" in run(capsys, "convert", path, tmp_path / "out")[2]
    assert [path.name for path in tmp_path.iterdir()] == ["data.pkl"]


def test_convert_train_and_predict_for_new_files(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dataset(tmp_path / "own", labels=LABELS.replace("label", "mood").replace("tense", "calm"))
    convert = ("convert", "own", "saved", "--label", "mood")
    assert "Wrote Dataset(2/1/1 samples" in run(capsys, *convert)[1]
    assert "--overwrite" in run(capsys, *convert)[2]
    assert run(capsys, "train", "mfn", "saved", "--epochs", 1, "--directory", "run")[0] == 0
    assert run(capsys, "evaluate", "run", "own")[1] == run(capsys, "evaluate", "run", "saved")[1] != ""
    expected = json.loads(run(capsys, "predict", "run", "own", "--all", "--json")[1])
    changes = {f"imu/0{n}.csv": reverse_columns(IMU.replace("3,", f"{n},")) for n in range(1, 5)}
    found = json.loads(run(capsys, "predict", "run", dataset(tmp_path / "new", changes, labels=None), "--json")[1])
    assert found["id"] == ["01", "02", "03", "04"]
    close(found["outputs"], expected["outputs"])


def test_predict_writes_a_row_for_each_step(tmp_path, capsys):
    path = layouts.write_push(tmp_path / "push.hdf5", [2, 3, 1])
    data = mmf.data.load(path, split="train", streams=["position", "controls"])
    model = small("mfn", data)
    model.save(tmp_path / "model.keras")
    header, *rows = csv.reader(run(capsys, "predict", tmp_path / "model.keras", path)[1].splitlines())
    assert (header, [row[1] for row in rows]) == (["id", "step", "x", "y"], list("010120"))
    close(np.array([row[2:] for row in rows], float), mmf.predict(model, data.train)[data.train.real_steps()])
