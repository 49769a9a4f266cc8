"""Opens a .npy file."""

from pathlib import Path

import numpy as np


def read_npy(path: Path) -> np.ndarray:
    """The array, memory-mapped: so a file that is shorter than its header says is refused at once."""
    try:
        return np.lib.format.open_memmap(path, "r")
    except (ValueError, EOFError) as error:
        raise ValueError(f"'{path}' is not a whole .npy file of plain values: {error}") from error
