import csv
import json

import numpy as np
import pytest

from mmfusion_cli.main import main
from tests.helpers import INSTALLED_BACKENDS, normal, python

pytestmark = pytest.mark.one_backend


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    for split in ("train", "valid", "test"):
        streams = {"a": normal(4, 3, 2), "b": normal(4, 5, 1), "a_lengths": [3] * 4, "b_lengths": [5, 4, 0, 5]}
        ids = [f"={split}({row})" for row in range(4)]
        np.savez(folder / f"{split}.npz", label=["+ve", "-ve"] * 2, id=ids, **streams)
    return folder


def run(capsys, *arguments):
    status = main([str(argument) for argument in arguments])
    return status, *capsys.readouterr()


def test_train_evaluate_and_predict(folder, tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, err = run(capsys, "train", "mfn", folder, "--epochs", 2, "--set", "memory=False", "--json")
    trained = json.loads(out)
    assert status == 0
    assert "Epoch 2/2" in err
    assert (
        json.loads((tmp_path / "runs" / f"mfn-{folder.name}" / "run.json").read_text())["settings"]["memory"] is False
    )
    assert json.loads(run(capsys, "--json", "evaluate", trained["model"], folder)[1]) == trained["test"]
    assert "baseline_accuracy   0.5000" in run(capsys, "evaluate", f"runs/mfn-{folder.name}", folder)[1]

    predict = ("predict", trained["model"], folder, "--output", "out.csv")
    assert run(capsys, *predict)[0] == 0
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["id", "prediction", "'+ve", "'-ve"]
    assert [row[0] for row in rows] == [f"'=test({row})" for row in range(4)]
    assert (
        np.mean([row[1] == label for row, label in zip(rows, header[2:] * 2, strict=True)])
        == trained["test"]["accuracy"]
    )
    assert "--overwrite" in run(capsys, *predict)[2]
    assert run(capsys, *predict, "--overwrite")[0] == 0

    np.savez("new.npz", **{key: x for key, x in np.load(folder / "test.npz").items() if key != "label"})
    assert run(capsys, "predict", trained["model"], "new.npz")[1] == (tmp_path / "out.csv").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "mult", "nowhere"], "'nowhere' does not exist"),
        (["train", "mult", "watch", "--set", "num_heads=5"], "must divide the width"),
        (["train", "mult", "watch", "--epochs", "0"], "`epochs` must be a positive integer"),
        (["evaluate", "nowhere.keras", "watch"], "There is no model"),
        (["evaluate", __file__, "watch"], "is not a whole .keras file"),
    ],
)
def test_an_error_is_one_line_and_leaves_nothing(arguments, message, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, err = run(capsys, *arguments)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert not list(tmp_path.iterdir())


def test_help_imports_no_backend():
    result = python("-X", "importtime", "-m", "mmfusion_cli", "train", "--help")
    assert "--backend" in result.stdout
    assert not any(f" {name}\n" in result.stderr for name in ("keras", "numpy", "jax", "torch", "tensorflow"))


def test_the_backend_option_wins_over_the_environment():
    script = "from mmfusion_cli.main import main; main(); import keras; print(keras.backend.backend())"
    result = python("-c", script, "list", "--backend", INSTALLED_BACKENDS[-1], backend="numpy")
    assert "mult" in result.stdout
    assert result.stdout.split()[-1] == INSTALLED_BACKENDS[-1]
