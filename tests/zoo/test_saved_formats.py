"""Models saved by a release must load, whole, in every later one. Add a folder for a new format; never rewrite one."""

import json
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_mmfusion as mmf
from tests.helpers import close, small

SAVED = Path(__file__).parent / "saved"


@pytest.mark.parametrize("path", sorted(SAVED.glob("*/*.keras")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_an_earlier_file_gives_its_recorded_output(path):
    inputs, outputs = (dict(np.load(path.with_name(name))) for name in ("inputs.npz", "outputs.npz"))
    model = keras.saving.load_model(path)
    close(model.predict_on_batch(inputs), outputs[path.stem], 2e-4 if path.stem in ("minirocket", "auto") else 2e-5)
    assert model.spec.class_names == ("calm", "glad", "tense")
    assert model.training_record["best_epoch"] == 1


@pytest.mark.parametrize("saved", [True, False])
def test_a_loaded_model_compiles_as_suits_this_backend(saved):
    model = small("mfn")
    config = keras.saving.serialize_keras_object(model)
    config["compile_config"]["jit_compile"] = saved
    assert keras.saving.deserialize_keras_object(config).jit_compile == model.jit_compile


@pytest.mark.one_backend
def test_every_model_has_an_earlier_file():
    assert {path.stem for path in SAVED.glob("*/*.keras")} >= set(mmf.zoo.list_models())


@pytest.mark.one_backend
def test_a_newer_format_is_refused():
    config = json.loads(zipfile.ZipFile(SAVED / "format_1" / "mfn.keras").read("config.json"))
    config["config"]["format_version"] = 99
    with pytest.raises(ValueError, match="format 99, which needs a newer keras_mmfusion"):
        keras.saving.deserialize_keras_object(config)
