"""A model reads new data as it read its own."""

import json

import numpy as np
import pandas as pd
import pytest

import keras_mmfusion as mmf
from mmfusion_cli.common import load_model
from tests.cli.test_commands import run
from tests.data.layouts import load, samples
from tests.data.test_reading import ROWS, log, save
from tests.helpers import small

pytestmark = [pytest.mark.one_backend, pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    data, _ = load(save(folder / "logs", {f"p{n}.csv": log(n) for n in range(6)}), window=1, hop=0.5, seed=3)
    small("mfn", data).save(folder / "model.keras")
    return folder, data


def test_no_option_is_repeated_and_a_conflicting_one_is_refused(study, capsys):
    folder, data = study
    model, logs = folder / "model.keras", folder / "logs"
    assert json.loads(run(capsys, "evaluate", model, logs, "--json")[1]) == mmf.evaluate(
        load_model(str(model)), data.test
    )
    assert len(json.loads(run(capsys, "predict", model, logs / "p0.csv", "--json")[1])["id"]) == 47
    assert "trained with window=1, not 2" in run(capsys, "predict", model, logs, "--window", 2)[2]
    assert json.loads(run(capsys, "evaluate", model, logs, "--all", "--json")[1])["seen"] == len(data.train)
    with pytest.raises(ValueError, match=r"window=1, but the data has None.*like=model.spec"):
        mmf.evaluate(load_model(str(model)), load(logs, seed=3)[0].test)


def test_another_rate_and_an_absent_sensor(study, tmp_path):
    model, times = load_model(str(study[0] / "model.keras")), np.arange(400) / 40
    for step in (1, 8):
        frame = pd.DataFrame({"time": times, "acc_x": times, "acc_y": 1.0})[::step]
        data, said = load(save(tmp_path, {"new.csv": frame}) / "new.csv", like=model.spec, labelled=False)
        assert samples(data, "acc")[2][:, 0] == pytest.approx(1 + ROWS[:10] / 10, abs=0.04)
        assert "to the model's 10 Hz" in said
        assert not data.test.streams["gyro"].lengths.any()
    assert mmf.predict(model, tmp_path / "new.csv").shape == (19, 2)


def test_inspect_prints_the_reading(study, capsys):
    text = run(capsys, "inspect", study[0] / "logs", "--role", "gyro_y=unused")[1]
    assert "acc_x, acc_y = stream acc; gyro_x = stream gyro; gyro_y = unused; time = time (" in text
