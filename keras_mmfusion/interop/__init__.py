"""Other projects' checkpoints."""

from keras_mmfusion.interop.from_torch import from_torch

__all__ = ["from_torch"]
