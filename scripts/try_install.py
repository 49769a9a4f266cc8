"""Tries an installed keras_mmfusion with one extra: `python try_install.py EXTRA`. scripts/test-wheel runs it."""

import subprocess
import sys
import tempfile
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import keras_mmfusion as mmf

# isort: split
import keras
import numpy as np

BACKENDS = ("jax", "tensorflow", "torch")
FEATURES = ["av", "huggingface_hub", "tokenizers", "tqdm"]
IMPORTS = {
    "export": [f"keras_mmfusion.exporting.{name}" for name in ("saved_model", "tflite_file", "onnx_file")]
    + ["ai_edge_litert.interpreter", "onnxruntime", "tf2onnx"],
    "tune": ["keras_mmfusion.tuning.searching", "matplotlib.figure", "sklearn.gaussian_process", "tensorboard"],
    "plots": ["matplotlib.figure"],
    "features": FEATURES,
    "pretrained": [*FEATURES, "PIL.Image", "transformers.modeling_utils"],
    "landmarks": [*FEATURES, "dlib"],
    "hub": ["keras_hub", "safetensors", "tokenizers"],
}


def main_job(backend: str, folder: str) -> None:
    assert [name for name in BACKENDS if find_spec(name)] == [backend] == [keras.backend.backend()]
    data = mmf.data.load("watch")
    model = mmf.train("mfn", data, epochs=2, directory=folder, verbose=0)
    scores = mmf.evaluate(model, data.test)
    assert scores["accuracy"] > scores["baseline_accuracy"], scores
    loaded = keras.saving.load_model(Path(folder, "model.keras"))
    np.testing.assert_allclose(mmf.predict(loaded, data.test), mmf.predict(model, data.test), atol=1e-5)
    assert "watch" in mmf.zoo.list_presets()
    subprocess.run([Path(sys.executable).with_name("mmfusion"), "--help"], check=True, stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    assert Path(mmf.__file__).is_relative_to(sys.prefix), f"{mmf.__file__} is not the installed wheel."
    if (extra := sys.argv[1]) in BACKENDS:
        with tempfile.TemporaryDirectory() as scratch:
            main_job(extra, scratch)
    else:
        for module in IMPORTS[extra]:
            import_module(module)
