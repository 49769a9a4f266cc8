"""Picks an installed backend. Importing this module, before Keras, makes the choice."""

import contextlib
import json
import os
import sys
from importlib.util import find_spec
from pathlib import Path

from keras_mmfusion import extras

BACKENDS = ("jax", "tensorflow", "torch")


def configured_backend() -> str:
    """The backend in keras.json. Keras writes that file unasked, so it need not be the user's choice."""
    home = Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser()
    with contextlib.suppress(OSError, ValueError):
        return json.loads((home / "keras.json").read_text()).get("backend", "tensorflow")
    return "tensorflow"


def choose_backend() -> None:
    requested = os.environ.get("KERAS_BACKEND")
    wanted = requested or configured_backend()
    if "keras" in sys.modules or wanted not in BACKENDS or find_spec(wanted):
        return
    if requested:
        raise extras.missing(f"The backend {requested!r}, which was asked for,", requested, requested)
    installed = next((name for name in BACKENDS if find_spec(name)), None)
    if installed is None:
        commands = ", ".join(map(extras.install_command, BACKENDS))
        raise ImportError(f"keras_mmfusion needs a backend, and none is installed. Run one of: {commands}")
    os.environ["KERAS_BACKEND"] = installed


choose_backend()
