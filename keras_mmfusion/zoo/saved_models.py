"""Opens a .keras file or a run's folder."""

import os
import re
import zipfile
from pathlib import Path

import keras


def model_file(path: str | os.PathLike[str]) -> Path:
    return Path(path, "model.keras") if Path(path).is_dir() else Path(path)


def load_saved(path: str | os.PathLike[str]) -> keras.Model:
    """In safe mode and uncompiled. A user's class that the file names must have been imported by the user."""
    file = model_file(path)
    if not file.exists():
        raise FileNotFoundError(f"There is no model at '{file}'. 'mmfusion train' makes one.")
    if not zipfile.is_zipfile(file):
        raise ValueError(f"'{file}' is not a whole .keras file.")
    try:
        return keras.saving.load_model(file, compile=False)
    except TypeError as error:
        if not (missing := re.search(r"Could not locate \w+ ('\w+')", str(error))):
            raise
        raise ValueError(
            f"'{file}' holds {missing[1]}, which is not part of Keras or this package, and a file never imports code. "
            "Give its module with --import; or in Python import it, with `keras.saving.register_keras_serializable`."
        ) from None
