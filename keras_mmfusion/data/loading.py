"""Opens a dataset by path or by name."""

import os
from pathlib import Path

import numpy as np

from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.data.readers.npz_folder import read_npz_folder, read_npz_inputs

_BUILT_IN = Path(__file__).parent / "builtin"


def list_datasets() -> list[str]:
    return sorted(path.parent.name for path in _BUILT_IN.glob("*/train.npz"))


def load(
    path: str | os.PathLike[str], *, task: str | None = None, aligned: bool = False, keep_padding: bool = False
) -> Dataset:
    """Loads a built-in dataset, or a folder of `train.npz`, `valid.npz` and `test.npz`. No file can run code.

    Args:
        path: A folder, or "watch". For a folder of your own by that name, write "./watch".
        task, aligned: As for `from_arrays`.
        keep_padding: Treat every stored step as real, as models from `interop.from_torch` need.
    """
    return read_npz_folder(_locate(path), task=task, aligned=aligned, keep_padding=keep_padding)


def load_inputs(
    path: str | os.PathLike[str], split: str, keep_padding: bool = False
) -> tuple[dict[str, list[np.ndarray]], np.ndarray]:
    """The streams and ids of one .npz file, or of one split of a folder, whether or not it has labels."""
    found = _locate(path)
    return read_npz_inputs(found / f"{split}.npz" if found.is_dir() else found, keep_padding)


def _locate(path: str | os.PathLike[str]) -> Path:
    found = _BUILT_IN / path if path in list_datasets() else Path(path)
    if not found.exists():
        raise FileNotFoundError(f"'{path}' does not exist, and is not one of the built-in sets {list_datasets()}.")
    return found
