"""Copies of models, and of their variables' values."""

from collections.abc import Sequence
from typing import Any

import keras


def copy_values(sources: Sequence[keras.Variable], targets: Sequence[keras.Variable]) -> None:
    """Through NumPy, since the two may be on different devices."""
    for source, target in zip(sources, targets, strict=True):
        target.assign(source.numpy().astype(target.dtype))


def copy_of(model: keras.Model, **changes: Any) -> Any:
    """An uncompiled zoo model with the same weights and dropout state, and with some options changed."""
    copy = type(model).from_config({**model.get_config(), **changes})
    copy_values(model.variables, copy.variables)
    return copy
