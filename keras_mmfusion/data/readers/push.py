"""Reads MuJoCo Push: trajectories of a robot, with the pushed object's position as the target at every step."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from keras_mmfusion.data.options import Options
from keras_mmfusion.data.readers.hdf5 import files_of, open_hdf5
from keras_mmfusion.data.readers.registry import register
from keras_mmfusion.data.recordings import cut
from keras_mmfusion.data.source import TARGET, Cut, Findings, RawStream, Segment, Source
from keras_mmfusion.data.splitting import SPLITS, split_name

_STREAMS = ("image", "position", "sensors", "controls")
_PUBLISHED_SPLITS = {"1000": "train", "10": "valid", "300": "test"}


@register("push", "MuJoCo Push", "dataset", lambda path: bool(files_of(path, "push")))
def read_push(folder: Path, options: Options) -> Source:
    paths = files_of(folder, "push")
    if options.task not in (None, "sequence_regression"):
        raise ValueError(f"MuJoCo Push has a target at every step, so its task is not {options.task}.")
    notes = Findings()
    splits = {path: _split_of(path) if len(paths) > 1 else None for path in paths}
    if any(splits.values()) and (others := [path.name for path in paths if not splits[path]]):
        notes.say(f"The files {others} belong to no split, and are left out.")
        splits = {path: split for path, split in splits.items() if split}

    def samples() -> Iterator[Cut]:
        for path, split in splits.items():
            with open_hdf5(path) as file:
                for key in sorted(file, key=lambda name: (len(name), name)):
                    name = f"{path.stem}/{key}"
                    segment = Segment(name, split=split, id=name, file=str(path))
                    yield from cut(_streams(file[key], f"'{key}' in '{path}'", options), [segment], options, source)

    source = Source("MuJoCo Push", _STREAMS, samples(), notes, "sequence_regression", takes=["window", "hop"])
    return source


def _split_of(path: Path) -> str | None:
    words = re.findall(r"[a-z]+|\d+", path.stem.lower())
    named = [split_name(word) for word in words if split_name(word) in SPLITS]
    return named[0] if named else _PUBLISHED_SPLITS.get(words[-1] if words else "")


def _streams(trajectory: Any, place: str, options: Options) -> dict[str, RawStream]:
    keys = ["eef_pos", "force", "contact", *["image"] * options.wants("image"), *["Cylinder0_pos"] * options.labelled]
    if absent := [key for key in keys if key not in trajectory]:
        raise ValueError(f"{place} has no {absent}.")
    arrays = {key: np.atleast_1d(trajectory[key][()]) for key in keys}
    if len(set((lengths := {key: len(array) for key, array in arrays.items()}).values())) > 1 or not lengths["force"]:
        raise ValueError(f"The arrays of {place} must have the same number of steps, but have {lengths}.")
    arrays = {key: array.reshape(len(array), -1) for key, array in arrays.items()}
    position, contact = arrays["eef_pos"], arrays["contact"]
    previous = np.concatenate([position[:1], position[:-1]])
    times = np.arange(len(position), dtype="float64")
    found = {
        "image": arrays.get("image"),
        "position": position,
        "sensors": np.hstack([arrays["force"], contact]),
        "controls": np.hstack([previous, position - previous, contact]),
    }
    streams = {name: RawStream(values, times=times) for name, values in found.items() if values is not None}
    if options.labelled:
        streams[TARGET] = RawStream(arrays["Cylinder0_pos"][:, :2], columns=("x", "y"), times=times)
    return streams
