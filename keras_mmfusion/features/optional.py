"""Imports the libraries that only extraction needs."""

from importlib import import_module
from typing import Any

from keras_mmfusion import extras

_EXTRAS = {"dlib": "landmarks", "torch": "pretrained", "transformers": "pretrained", "PIL": "pretrained"}


def require(module: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise extras.missing("Extraction", _EXTRAS.get(module, "features"), error.name or module) from error
