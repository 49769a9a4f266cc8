"""Lets Keras's own callbacks go on where a killed run stopped."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mmfusion.files import atomic_write

# What EarlyStopping, ModelCheckpoint and ReduceLROnPlateau remember.
_REMEMBERED = ("best", "best_epoch", "wait", "cooldown_counter")


def state_of(callbacks: Sequence[Any]) -> np.ndarray:
    """JSON, as an array for a checkpoint."""
    state = {
        key: {name: value for name in _REMEMBERED if np.isscalar(value := getattr(callback, name, None))}
        for key, callback in _watching(callbacks).items()
    }
    return np.array(json.dumps(state, default=float))


def _watching(callbacks: Sequence[Any]) -> dict[str, Any]:
    return {f"{type(each).__name__}/{each.monitor}": each for each in callbacks if hasattr(each, "monitor")}


class Resumer(keras.callbacks.Callback):
    """Goes after `callbacks`, which start afresh when training begins."""

    def __init__(self, callbacks: Sequence[Any], state: np.ndarray | None, epochs_done: int) -> None:
        super().__init__()
        self.watching = _watching(callbacks)
        self.state = {} if state is None else json.loads(str(state))
        self.loggers = {each: each.append for each in callbacks if isinstance(each, keras.callbacks.CSVLogger)}
        for logger in self.loggers:
            logger.append = True
            _drop_row(Path(logger.filename), f"{epochs_done}{logger.sep}".encode())

    def on_train_begin(self, logs: Any = None) -> None:
        for key, callback in self.watching.items():
            vars(callback).update(self.state.get(key, {}))
        for logger, append in self.loggers.items():
            logger.append = append


def _drop_row(path: Path, start: bytes) -> None:
    """An epoch that was logged, but not checkpointed, is about to be trained again."""
    lines = path.read_bytes().splitlines(keepends=True) if path.is_file() else []
    if lines and lines[-1].startswith(start):
        with atomic_write(path) as scratch:
            scratch.write_bytes(b"".join(lines[:-1]))
