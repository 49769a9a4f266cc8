"""Pretrained weights on disk. docs/presets.md gives the format; every version must open for ever."""

import hashlib
import io
import json
import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mmfusion.files import atomic_write
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.migrations import PRESET_FORMAT, current_options
from keras_mmfusion.zoo.registry import name_of

FORMAT = "keras_mmfusion.preset"
Weights = str | os.PathLike[str]
# A wheel holds the folders of zoo/ that are listed in pyproject.toml. A clone reads them where they are.
_PLACES = (Path(__file__).parent / "bundled", Path(__file__).parents[2] / "zoo")
_BUNDLED = ("dsads", "mex", "mosi", "watch")
_NON_COMMERCIAL = ("ravdess",)
_NOT_OPTIONS = ("name", "trainable", "dtype", "format_version", "training_record", "provenance")


@dataclass(frozen=True)
class Preset:
    spec: Spec
    options: dict[str, Any]
    arrays: dict[str, np.ndarray]
    sha256: str


def list_presets() -> list[str]:
    """The names that `weights=` takes, for each of `mult`, `mfn` and `gramformer`."""
    return list(_BUNDLED)


def named_variables(model: keras.Layer) -> dict[str, keras.Variable]:
    """By "part/variable", with a number after a name that comes again. Keras's own paths vary from build to build."""
    parts = {id(weight): _part_name(part) for part in model.layers for weight in part.weights}
    named, seen = {}, Counter[str]()
    for weight in model.weights:
        key = f"{parts.get(id(weight), 'model')}/{re.sub(r'^variable_[0-9]+$', 'variable', weight.name)}"
        seen[key] += 1
        named[key if seen[key] == 1 else f"{key}#{seen[key]}"] = weight
    return named


def _part_name(part: keras.Layer) -> str:
    """Keras numbers a layer that has no name by how many of its class the process has made."""
    unnumbered = re.sub(r"_[0-9]+$", "", part.name)
    return unnumbered if unnumbered.replace("_", "") == type(part).__name__.lower().strip("_") else part.name


def read_preset(model: str, weights: Weights) -> Preset:
    """Reads one model's files from a named preset or a folder."""
    folder = _folder(weights)
    index, archive = folder / f"{model}.json", folder / f"{model}.npz"
    if not index.is_file():
        found = sorted(path.stem for path in folder.glob("*.npz") if path.with_suffix(".json").is_file())
        raise ValueError(f"'{weights}' has no weights for {model}. It has them for {found or 'no model'}.")
    try:
        record = json.loads(index.read_text(encoding="utf-8"))
        if record["format"] != FORMAT or record["version"] > PRESET_FORMAT:
            raise ValueError(f"it is {record['format']} {record['version']}, which needs a newer keras_mmfusion")
        spec, sha256 = Spec.from_config(record["spec"]), record["sha256"]
        options = current_options(dict(record["options"]), record["version"], PRESET_FORMAT)
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"'{index}' cannot be read as a preset: {error}") from error
    content = archive.read_bytes()
    if hashlib.sha256(content).hexdigest() != sha256:
        raise ValueError(f"'{archive}' does not match its checksum, so it is damaged or was changed. Copy it again.")
    with np.load(io.BytesIO(content), allow_pickle=False) as file:
        return Preset(spec, options, {key: file[key].astype("float32") for key in file}, sha256)


def write_preset(model: FusionModel, folder: Path) -> None:
    """Trained weights are rounded to float16. The scaling is not: its values may be of any size."""
    name = name_of(type(model))
    arrays = {
        key: variable.numpy().astype("float16" if variable.trainable else "float32")
        for key, variable in named_variables(model).items()
    }
    with atomic_write(folder / f"{name}.npz") as scratch:
        np.savez_compressed(scratch, allow_pickle=False, **arrays)
        sha256 = hashlib.sha256(scratch.read_bytes()).hexdigest()
    options = {key: value for key, value in model.get_config().items() if key not in _NOT_OPTIONS}
    record = {
        "format": FORMAT,
        "version": PRESET_FORMAT,
        "sha256": sha256,
        "spec": options.pop("spec"),
        "options": options,
    }
    with atomic_write(folder / f"{name}.json") as scratch:
        scratch.write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")


def _folder(weights: Any) -> Path:
    """A name wins over a folder of that name in the working directory, which may well hold the data."""
    if not isinstance(weights, str | os.PathLike):
        raise ValueError(f"`weights` must be one of {list_presets()} or a folder, not a {type(weights).__name__}.")
    if weights in _BUNDLED:
        return next(filter(Path.is_dir, _PLACES), _PLACES[0]) / weights
    if weights in _NON_COMMERCIAL and not any(Path(weights).glob("*.json")):
        raise ValueError(
            f"The {weights!r} weights are for non-commercial use only (CC BY-NC-SA 4.0), so they are not installed "
            f"with the package. Take the folder zoo/{weights} from a clone of the project, and give its path."
        )
    if not Path(weights).is_dir():
        raise ValueError(f"'{weights}' is neither a preset nor a folder. The presets are {list_presets()}.")
    return Path(weights)
