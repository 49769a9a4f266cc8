"""What `weights=` names, and presets on disk. docs/presets.md gives their format; every version must open for ever."""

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
from keras_mmfusion.zoo.blend import Blend
from keras_mmfusion.zoo.encoders.stream_encoders import Saved
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.migrations import PRESET_FORMAT, current_options
from keras_mmfusion.zoo.own_model import wrapped
from keras_mmfusion.zoo.registry import name_of
from keras_mmfusion.zoo.saved_models import load_saved, model_file

FORMAT = "keras_mmfusion.preset"
AUTO = "auto"
type Weights = str | os.PathLike[str] | keras.Model
# A wheel holds the folders of zoo/ that are listed in pyproject.toml. A clone reads them where they are.
_PLACES = (Path(__file__).parent / "bundled", Path(__file__).parents[2] / "zoo")
_BUNDLED = ("dsads", "mex", "mosi", "watch")
_NON_COMMERCIAL = ("ravdess",)
_NOT_OPTIONS = ("spec", "name", "trainable", "dtype", "format_version", "training_record", "provenance")
# A model of the user's own brings its network along.
_OF_THE_NETWORK = ("network", "traits")
# What a preset keeps of a model's provenance. The hashes of one study's people would be matched against another's.
_PORTABLE = ("reading", "ranges")


@dataclass(frozen=True)
class Preset:
    """Weights to start from, wherever they came from. `trained` is False for a model that was only built."""

    spec: Spec
    options: dict[str, Any]
    arrays: dict[str, np.ndarray]
    sha256: str
    provenance: dict[str, Any] | None = None
    trained: bool = True

    def arguments(self) -> dict[str, Any]:
        """The options, with new models in the place of the configs of any members or encoders."""
        options = dict(self.options)
        if "members" in options:
            options["members"] = [_member_class(x["class"])(self.spec, **x["options"]) for x in options["members"]]
        if "encoders" in options:
            options["encoders"] = Saved(options["encoders"])
        return options


def _member_class(name: str) -> type[FusionModel]:
    """Only among the classes that are imported already."""
    cls = keras.saving.get_registered_object(name)
    if not (isinstance(cls, type) and issubclass(cls, FusionModel)):
        raise ValueError(f"The blend has a member {name!r}, which this version of keras_mmfusion does not know.")
    return cls


def list_presets() -> list[str]:
    """The names that `weights=` takes, for `mult`, `mfn` and `gramformer`; and all but "mosi" for `auto`."""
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


def preset_name(cls: type) -> str:
    return AUTO if cls is Blend else name_of(cls)


def options_of(model: FusionModel) -> dict[str, Any]:
    options = {key: x for key, x in model.get_config().items() if key not in _NOT_OPTIONS + _OF_THE_NETWORK}
    if isinstance(model, Blend):
        named = ((keras.saving.get_registered_name(type(member)), member) for member in model.members)
        options["members"] = [{"class": name, "options": options_of(member)} for name, member in named]
    return json.loads(json.dumps(options))


def preset_of(model: FusionModel, trained: bool = True) -> Preset:
    arrays = {key: variable.numpy() for key, variable in named_variables(model).items()}
    digest = hashlib.sha256()
    for array in arrays.values():
        digest.update(array.tobytes())
    # A model from before provenance was kept has seen samples that it cannot name.
    provenance = model.provenance or ({"complete": False, "reading": None} if model.training_record else None)
    return Preset(model.spec, options_of(model), arrays, digest.hexdigest(), provenance if trained else None, trained)


def read_weights(cls: type[FusionModel], weights: Weights | Preset, spec: Spec | None) -> Preset:
    """From a preset's name or folder, a run's folder, a .keras file or a model. A plain model is taken for `spec`."""
    if isinstance(weights, Preset):
        return weights
    name = preset_name(cls)
    if not isinstance(weights, keras.Model):
        path = _path(weights)
        if (path / f"{name}.json").exists() or not model_file(path).exists():
            return _read_preset(name, path, weights)
        weights = load_saved(path)
    model = weights if isinstance(weights, FusionModel) else wrapped(weights, spec)
    if (found := preset_name(type(model))) != name:
        raise ValueError(f"`weights` holds a model of the kind {found!r}, which cannot start one of the kind {name!r}.")
    return preset_of(model)


def _read_preset(model: str, folder: Path, weights: Weights) -> Preset:
    index, archive = folder / f"{model}.json", folder / f"{model}.npz"
    if (folder / "run.json").exists() and not index.is_file():
        raise ValueError(f"The run in '{weights}' has not finished. The call that began it will resume it.")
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
        arrays = {key: file[key].astype("float32") for key in file}
    return Preset(spec, options, arrays, sha256, record.get("provenance"))


def write_preset(model: FusionModel, folder: Path, float16: bool = True) -> None:
    """`float16` rounds the trained weights, but not the scaling, whose values may be of any size."""
    name = preset_name(type(model))
    arrays = {
        key: variable.numpy().astype("float16" if float16 and variable.trainable else "float32")
        for key, variable in named_variables(model).items()
    }
    with atomic_write(folder / f"{name}.npz") as scratch:
        np.savez_compressed(scratch, allow_pickle=False, **arrays)
        sha256 = hashlib.sha256(scratch.read_bytes()).hexdigest()
    record = {
        "format": FORMAT,
        "version": PRESET_FORMAT,
        "sha256": sha256,
        "spec": model.spec.to_config(),
        "options": options_of(model),
        "provenance": model.provenance and {key: model.provenance.get(key) for key in _PORTABLE},
    }
    with atomic_write(folder / f"{name}.json") as scratch:
        scratch.write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")


def _path(weights: Any) -> Path:
    """A name wins over a folder of that name in the working directory, which may well hold the data."""
    if not isinstance(weights, str | os.PathLike):
        raise ValueError(f"`weights` must be one of {list_presets()}, a folder, a file or a model, but is {weights!r}.")
    if weights in _BUNDLED:
        return next(filter(Path.is_dir, _PLACES), _PLACES[0]) / weights
    if weights in _NON_COMMERCIAL and not any(Path(weights).glob("*.json")):
        raise ValueError(
            f"The {weights!r} weights are for non-commercial use only (CC BY-NC-SA 4.0), so they are not installed "
            f"with the package. Take the folder zoo/{weights} from a clone of the project, and give its path."
        )
    if not Path(weights).exists():
        raise ValueError(f"'{weights}' is not a preset, a folder or a file. The presets are {list_presets()}.")
    return Path(weights)
