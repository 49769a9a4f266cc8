"""What the verbs share. Like them, it imports the library only when it is called."""

import argparse
import contextlib
import json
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


def named(arguments: argparse.Namespace, name: str) -> Any:
    """The function or class of this name that a module of `--import` defines, or else the name itself."""
    found = (getattr(module, name, None) for module in arguments.modules)
    return next(filter(callable, found), name)


def load_model(name: str) -> "FusionModel":
    from keras_mmfusion.inference.outputs import require_zoo_model
    from keras_mmfusion.zoo import list_models
    from keras_mmfusion.zoo.presets import AUTO
    from keras_mmfusion.zoo.saved_models import load_saved
    from keras_mmfusion.zoo.sources import entry_for

    model, colon, weights = name.partition(":")
    if colon and model in (AUTO, *list_models()):
        return entry_for(model).builder(weights=weights)
    return require_zoo_model(load_saved(name))
