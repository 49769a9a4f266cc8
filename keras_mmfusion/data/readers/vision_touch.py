"""Reads Vision&Touch: a robot inserting a peg. A sample is one step, and its target is from the next."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keras_mmfusion import checks
from keras_mmfusion.data.options import Options
from keras_mmfusion.data.readers.hdf5 import MAGIC, SUFFIXES, open_hdf5
from keras_mmfusion.data.readers.registry import has_suffix, register, start_of, visible
from keras_mmfusion.data.source import Cut, RawStream, Segment, Source

_KEYS = {
    "image": "image",
    "force": "ee_forces_continuous",
    "proprio": "proprio",
    "depth": "depth_data",
    "action": "action",
}
_RANKS = {"image": (4,), "force": (3,), "proprio": (2,), "depth": (3, 4), "action": (2,)}
_CONTACT, _POSE = "contact_next", "ee_yaw_next"
_POSE_NAMES = ("x", "y", "z", "yaw")
_FORCE_READINGS = 32
_DEPTH_RANGE = (1e-7, 2)


def _files(path: Path) -> list[Path]:
    return [file for file in visible(path) or [path] if has_suffix(*SUFFIXES)(file)]


def _matches(path: Path) -> bool:
    for first in _files(path)[:1]:
        if start_of(first) == MAGIC:
            with open_hdf5(first) as file:
                return _KEYS["force"] in file
    return False


@register("vision_touch", "Vision&Touch", "dataset", _matches)
def read_vision_touch(folder: Path, options: Options) -> Source:
    stated = options.label_columns or [_POSE if options.task == "regression" else _CONTACT]
    target = checks.one_of("label", stated[0] if len(stated) == 1 else stated, (_CONTACT, _POSE))
    source = Source("Vision&Touch", list(_KEYS), takes=["label"])
    source.task = "regression" if target == _POSE else "classification"
    source.class_names = _POSE_NAMES if target == _POSE else ("no contact", "contact")
    if options.task not in (None, source.task):
        raise ValueError(f"The task of {target!r} is {source.task}, not {options.task}.")
    if options.labelled and options.split is None:
        source.notes.say("Whole trajectories are held out. The published splits mix them, so scores do not compare.")

    def samples() -> Iterator[Cut]:
        moves = []
        for path in _files(folder) or [folder]:
            with open_hdf5(path) as file:
                steps = _steps(file, path, options)
                labels = _labels(file, target) if options.labelled else [None] * (steps - 1)
                streams = {name: _read(name, file[key][()]) for name, key in _KEYS.items() if options.wants(name)}
                if options.labelled and target == _POSE:
                    moves.append(np.abs(np.diff(file["proprio"][:, : len(_POSE_NAMES)], axis=0)))
            trajectory = re.sub(r"_\d+_1000$", "", path.stem)
            segments = [
                Segment(f"{path.stem}/{step}", label=label, group=trajectory, file=str(path), origin=path.stem)
                for step, label in enumerate(labels)
            ]
            edges = {name: np.arange(steps) * (len(raw.values) // (steps - 1)) for name, raw in streams.items()}
            rows = {name: np.stack([own[:-1], own[1:]]) for name, own in edges.items()}
            yield Cut(streams, segments, np.arange(steps - 1), rows)
        if moves:
            source.notes.say(f"Repeating the present pose has an MAE of {np.concatenate(moves).mean():.3g}.")

    source.samples = samples()
    return source


def _steps(file: Any, path: Path, options: Options) -> int:
    """The number of steps, once the arrays that will be read are checked."""
    ranks = {key: _RANKS[name] for name, key in _KEYS.items() if options.wants(name)}
    ranks |= {"contact": (1, 2), "proprio": (2,)} if options.labelled else {}
    shapes: dict[str, Any] = {key: getattr(file.get(key), "shape", None) or () for key in ranks}
    if odd := [key for key, shape in shapes.items() if len(shape) not in ranks[key]]:
        found = f"it with shape {shapes[odd[0]]}" if odd[0] in file else "none"
        raise ValueError(f"Vision&Touch has {odd[0]!r} with {ranks[odd[0]][-1]} axes, but '{path}' has {found}.")
    steps, *others = {shape[0] for shape in shapes.values()}
    if others or steps < 2:
        raise ValueError(f"The arrays of '{path}' must have one number of steps, at least 2, but are {shapes}.")
    return steps


def _labels(file: Any, target: str) -> list[Any]:
    if target == _POSE:
        return list(file["proprio"][1:, : len(_POSE_NAMES)].astype("float32"))
    contact = file["contact"][1:]
    return (contact.reshape(len(contact), -1).sum(axis=1) > 0).astype(int).tolist()


def _read(name: str, values: np.ndarray) -> RawStream:
    """What each step but the last knows, in MultiBench's form. The action is the one that leads to the next."""
    values = values[1:] if name == "action" else values[:-1]
    if name == "force":
        return RawStream(values[:, -_FORCE_READINGS:].reshape(-1, values.shape[2]))
    if name == "depth":
        values = values[..., None] if values.ndim == 3 else values
        return RawStream(np.where((values > _DEPTH_RANGE[0]) & (values < _DEPTH_RANGE[1]), values, 0))
    return RawStream(values.transpose(0, 3, 2, 1) if name == "image" and values.shape[1] == 3 else values)
