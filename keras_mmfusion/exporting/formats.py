"""The formats: which one a path asks for, what each needs, and how an artifact is put in place."""

import errno
import shutil
import tempfile
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

from keras_mmfusion.files import atomic_write, check_free


@dataclass(frozen=True)
class Format:
    """`module` has `write(model, interface, path)` and `load(path)`. `packages` are modules that it imports."""

    name: str
    module: str
    packages: tuple[str, ...]

    def implementation(self) -> ModuleType:
        return import_module(f"{__package__}.{self.module}")


SERVING = Format("TF Serving", "saved_model", ("tensorflow",))
TFLITE = Format("TFLite", "tflite_file", ("tensorflow", "ai_edge_litert"))
ONNX = Format("ONNX", "onnx_file", ("tensorflow", "tf2onnx", "onnx", "onnxruntime"))


def format_for(path: Path) -> Format:
    if found := {".tflite": TFLITE, ".onnx": ONNX}.get(path.suffix.lower()):
        return found
    if path.suffix[1:2].isalpha() and not path.is_dir():
        raise ValueError(
            f"There is no export to '{path.suffix}'. Give a .tflite or .onnx file, or a folder for TF Serving "
            "(create it first if its name has a suffix)."
        )
    return SERVING


def check_destination(path: Path, overwrite: bool) -> None:
    is_folder = format_for(path) is SERVING
    for folder in [path, *path.parents] if is_folder else path.parents:
        if folder.exists() and not folder.is_dir():
            raise NotADirectoryError(f"'{folder}' must be a folder, but is a file.")
    if is_folder and (path / "saved_model.pb").exists():
        raise FileExistsError(f"'{path}' is itself a SavedModel. Give the folder that holds the numbered versions.")
    if not is_folder and path.is_dir():
        raise IsADirectoryError(f"'{path}' is a folder.")
    check_free([path], overwrite or is_folder)


def put_in_place(artifact: Path, path: Path, overwrite: bool) -> Path:
    """Returns the file, or the new version's folder. Either appears whole or not at all."""
    check_destination(path, overwrite)  # again, since converting takes a while
    if artifact.is_file():
        with atomic_write(path) as scratch:
            shutil.copyfile(artifact, scratch)
        return path
    path.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path, prefix=".writing-") as folder:
        copy = Path(shutil.copytree(artifact, Path(folder, "version")))
        while True:
            # The server takes the highest number, so a gap below it is not free.
            latest = max((int(entry.name) for entry in path.iterdir() if entry.name.isdecimal()), default=0)
            try:
                return copy.rename(path / str(latest + 1))
            except OSError as error:
                if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):  # another export took the number
                    raise
