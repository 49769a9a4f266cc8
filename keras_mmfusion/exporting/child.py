"""Runs a conversion in a new process, since a process has one backend. This module is also that process's main."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import keras

from keras_mmfusion.exporting.conversion import Job, Outcome, convert
from keras_mmfusion.zoo.fusion_model import FusionModel

_LOG_LINES = 15


def convert_in_child(model: FusionModel, job: Job, folder: Path) -> Outcome:
    """`folder` must be private: the two processes exchange pickles through it."""
    model.save(folder / "model.keras")
    # The class comes along so that the child imports, and so registers, a model from another package.
    (folder / "job").write_bytes(pickle.dumps((type(model), job)))
    environment = {
        **os.environ,
        "KERAS_BACKEND": "tensorflow",
        "CUDA_VISIBLE_DEVICES": "-1",  # the parent may hold all of the GPU's memory
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
    }
    command = [sys.executable, "-P", "-m", __name__, str(folder)]
    process = subprocess.run(command, env=environment, capture_output=True, text=True, errors="replace")
    if process.returncode:
        log = "\n".join(process.stderr.splitlines()[-_LOG_LINES:])
        raise ChildProcessError(f"The conversion ended with status {process.returncode}. Nothing was written.\n{log}")
    result = pickle.loads((folder / "result").read_bytes())
    if isinstance(result, Exception):
        raise result
    return result


def main(folder: Path) -> None:
    _, job = pickle.loads((folder / "job").read_bytes())
    result: Outcome | Exception
    try:
        result = convert(keras.saving.load_model(folder / "model.keras", compile=False), job)
    except (ValueError, OSError, ImportError) as error:
        result = error
    (folder / "result").write_bytes(pickle.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
