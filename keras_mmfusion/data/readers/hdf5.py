"""Opens HDF5 files. Keras itself depends on h5py."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

MAGIC = b"\x89HDF\r\n\x1a\n"
SUFFIXES = (".h5", ".hdf5", ".csd")


@contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    import h5py

    try:
        with h5py.File(path, "r") as file:
            yield file
    except (OSError, KeyError, RuntimeError) as error:
        raise ValueError(f"'{path}' is not a whole HDF5 file of its kind: {error}") from error


def layout(path: Path) -> str | None:
    """Which of "csd", "push" and "mfn" the file is."""
    with open_hdf5(path) as file:
        if not (keys := list(file)):
            return None
        if keys[0].startswith("trajectory") and keys[0][len("trajectory") :].isdigit():
            return "push"
        if hasattr(file[keys[0]], "keys"):
            return "csd" if hasattr(file[keys[0]].get("data"), "keys") else None
        return "mfn" if keys in (["data"], ["d1"]) else None
