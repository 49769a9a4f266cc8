"""What the verbs share. Like them, it imports the library only when it is called."""

import argparse
import contextlib
import json
import zipfile
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from keras_mmfusion.zoo import FusionModel

MODEL_HELP = "a .keras file, the directory of a run, or MODEL:PRESET such as mult:mosi"


class Result(NamedTuple):
    data: Any
    text: str


def option(text: str) -> tuple[str, Any]:
    """KEY=VALUE, where the value is JSON, or else plain text."""
    key, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, but got {text!r}")
    with contextlib.suppress(ValueError):
        return key, json.loads({"True": "true", "False": "false", "None": "null"}.get(value, value))
    return key, value


def given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Those of the named arguments that the user gave, so that the library's defaults hold for the rest."""
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name) is not None}


def load_model(name: str) -> "FusionModel":
    from keras_mmfusion.inference.outputs import require_zoo_model  # chooses the backend, so it comes before Keras

    # isort: split
    import keras

    from keras_mmfusion.zoo.registry import list_models, lookup

    model, colon, weights = name.partition(":")
    if colon and model in list_models():
        return lookup(model).builder(weights=weights)
    path = Path(name, "model.keras") if Path(name).is_dir() else Path(name)
    if not path.exists():
        raise FileNotFoundError(f"There is no model at '{path}'. 'mmfusion train' makes one.")
    if not zipfile.is_zipfile(path):
        raise ValueError(f"'{path}' is not a whole .keras file.")
    return require_zoo_model(keras.saving.load_model(path, compile=False))
