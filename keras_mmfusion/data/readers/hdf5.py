"""Opens HDF5 files. Keras itself depends on h5py."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from keras_mmfusion.data.readers.registry import has_suffix, start_of, visible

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


def files_of(path: Path, kind: str) -> list[Path]:
    """The file, or the folder's files, that are "csd", "push" or "mfn". The SDK keeps its files in subfolders."""
    nested = [inner for sub in visible(path) for inner in visible(sub) if kind == "csd" and has_suffix(".csd")(inner)]
    named = [file for file in (*visible(path), *nested) if has_suffix(*SUFFIXES)(file)]
    files = [x for x in named or [path] if (kind == "csd" and has_suffix(".csd")(x)) or start_of(x) == MAGIC]
    return [file for file in files if _layout(file) == kind]


def _layout(path: Path) -> str | None:
    with open_hdf5(path) as file:
        if not (keys := list(file)):
            return None
        if keys[0].startswith("trajectory") and keys[0][len("trajectory") :].isdigit():
            return "push"
        if hasattr(file[keys[0]], "keys"):
            return "csd" if hasattr(file[keys[0]].get("data"), "keys") else None
        return "mfn" if keys in (["data"], ["d1"]) else None
