"""Export from the backends whose conversion runs in a child process."""

import json
from importlib.util import find_spec

import keras
import pytest

import keras_mmfusion as mmf
from keras_mmfusion.exporting import conversion
from mmfusion_cli.main import main
from tests.exporting.support import tiny
from tests.helpers import BACKEND, randomize, small


@pytest.mark.skipif(BACKEND == "tensorflow", reason="TensorFlow needs no child process")
def test_the_command_gives_the_same_accuracy(tmp_path, capsys):
    data = mmf.data.load("watch")
    model = randomize(small("mfn", data, strides=10, spread=True))
    model.save(tmp_path / "model.keras")
    path = tmp_path / {"jax": "model.tflite", "torch": "serving"}[BACKEND]
    options = ["--data", "watch", "--json", *(["--static"] if BACKEND == "jax" else [])]
    assert main(["export", str(tmp_path / "model.keras"), str(path), *options]) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["metrics"]["exported"] == pytest.approx(report["metrics"]["keras"], abs=1e-6)
    assert report["description"]["class_names"] == list(data.spec.class_names)
    assert report["difference"] < 1e-4 and path.exists()
    assert keras.backend.backend() == BACKEND
    if BACKEND == "jax":
        assert bool(report["arena_bytes"]) == bool(find_spec("tflite_micro")), report["micro_fault"]
    else:
        assert list(report["description"]["length_inputs"]) == list(data.spec.streams)


@pytest.mark.one_backend
@pytest.mark.skipif(BACKEND == "tensorflow", reason="TensorFlow needs no child process")
def test_the_child_gets_a_scripts_classes_and_is_held_to_the_parents_model(tmp_path, monkeypatch):
    class Halving(keras.layers.Layer):
        """The child cannot import it."""

        def call(self, x):
            return x / 2

    encoder = keras.Sequential([keras.Input((5,)), Halving(), keras.layers.Dense(4)])
    monkeypatch.setattr(conversion, "portable_copy", lambda x: randomize(conversion.copy_of(x)))
    with pytest.raises(ValueError, match="differs from Keras"):
        mmf.export(tiny("lmf", encoders={"words": encoder}), tmp_path / "serving")
    assert list(tmp_path.iterdir()) == []
