"""Choosing a backend, and moving between them."""

import json
import sys

import numpy as np
import pytest

from keras_mmfusion import backend_choice
from tests.helpers import BACKEND, INSTALLED_BACKENDS, close, python, randomize, small, toy_data
from tests.zoo.test_contract import batch


@pytest.fixture
def choose(monkeypatch, tmp_path):
    def run(installed, configured=None, requested=None):
        environment = {"KERAS_HOME": str(tmp_path), **({"KERAS_BACKEND": requested} if requested else {})}
        if configured:
            (tmp_path / "keras.json").write_text(json.dumps({"backend": configured}))
        with monkeypatch.context() as patch:
            patch.setattr(backend_choice.os, "environ", environment)
            patch.setattr(backend_choice, "find_spec", lambda name: name in installed)
            patch.delitem(sys.modules, "keras")
            backend_choice.choose_backend()
        return environment.get("KERAS_BACKEND")

    return run


@pytest.mark.one_backend
def test_an_installed_backend_is_used_only_where_the_configured_one_is_absent(choose):
    assert choose(["torch"]) == "torch"
    assert choose(["jax"], configured="tensorflow") == "jax"
    assert choose(["jax", "torch"], configured="torch") is None
    with pytest.raises(ImportError, match=r"none is installed.*pip install .keras-mmfusion\[jax\]"):
        choose([])
    with pytest.raises(ImportError, match=r"'jax', which was asked for.*keras-mmfusion\[jax\]"):
        choose(["torch"], requested="jax")


NEXT = {"torch": "jax", "jax": "tensorflow", "tensorflow": "torch"}
LOAD = """
import sys, pathlib, numpy as np, keras_mmfusion, keras
folder = pathlib.Path(sys.argv[1])
for path in folder.glob("*.keras"):
    np.save(path.with_suffix(".npy"), keras.saving.load_model(path).predict_on_batch(dict(np.load(folder / "x.npz"))))
assert keras.backend.backend() == "torch" or "torch" not in sys.modules, "loading needed torch"
"""


# Each backend's files go to the next, so that every backend both saves and loads.
@pytest.mark.parametrize("other", [name for name in INSTALLED_BACKENDS if name == NEXT[BACKEND]])
def test_a_saved_model_gives_the_same_outputs_on_another_backend(other, tmp_path):
    np.savez(tmp_path / "x.npz", **batch())
    # Every other model crosses over in test_saved_formats.py.
    models = {name: randomize(small(name, toy_data())) for name in ("mult", "mfn")}
    for name, model in models.items():
        model.optimizer.build(model.trainable_variables)
        model.save(tmp_path / f"{name}.keras")
    result = python("-c", LOAD, tmp_path, backend=other)
    assert result.returncode == 0, result.stderr
    for name, model in models.items():
        close(np.load(tmp_path / f"{name}.npy"), model.predict_on_batch(batch()))
