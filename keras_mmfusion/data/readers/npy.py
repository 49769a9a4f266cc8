"""Opens a .npy file."""

from pathlib import Path

import numpy as np

from keras_mmfusion.data.images import flat_frames
from keras_mmfusion.data.source import RawStream
from keras_mmfusion.data.streams import steps_with_values


def read_npy(path: Path) -> np.ndarray:
    """The array, memory-mapped: so a file that is shorter than its header says is refused at once."""
    try:
        return np.lib.format.open_memmap(path, "r")
    except (ValueError, EOFError) as error:
        raise ValueError(f"'{path}' is not a whole .npy file of plain values: {error}") from error


def read_npy_stream(path: Path) -> RawStream:
    """[steps, features], or [steps] for one feature, or [steps, height, width, channels]."""
    values, frame = flat_frames(f"'{path}'", np.array(read_npy(path)))
    values = values[:, None] if values.ndim == 1 and len(values) else values
    real = steps_with_values(values) if values.ndim == 2 and values.dtype.kind == "f" else None
    return RawStream(values, real, file=str(path), keeps_holes=True, frame=frame)
