"""Reads a folder with an .npz file for each split.

A stream `m` is an array [N, T, D], padded on the right, with `m_lengths` [N]. `label` is the target. `id`,
`subject` (the group) and `class_names` are optional, and other arrays are ignored.
"""

import zipfile
import zlib
from pathlib import Path

import numpy as np

from keras_mmfusion.data.arrays import from_arrays
from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.data.splitting import SPLITS

_COLUMNS = ("label", "id", "subject")


def read_npz_folder(folder: Path, *, task: str | None, aligned: bool, keep_padding: bool) -> Dataset:
    paths = {split: path for split in SPLITS if (path := folder / f"{split}.npz").is_file()}
    if not paths:
        raise ValueError(f"'{folder}' is not a dataset: expected a folder with train.npz, valid.npz or test.npz.")
    files = {split: _read_file(path) for split, path in paths.items()}
    first_split, first = next(iter(files.items()))
    for split, arrays in files.items():
        if _layout(arrays) != _layout(first):
            raise ValueError(
                f"'{paths[split]}' holds {_layout(arrays)}, but '{paths[first_split]}' holds {_layout(first)}."
            )
    if "label" not in first:
        raise ValueError(f"'{paths[first_split]}' needs 'label', but holds {list(first)}.")

    samples = [_samples(arrays, keep_padding) for arrays in files.values()]
    inputs = {name: [sample for part in samples for sample in part[name]] for name in samples[0]}
    labels, ids, groups = (
        np.concatenate([arrays[key] for arrays in files.values()]) if key in first else None for key in _COLUMNS
    )
    split_names = [split for split, arrays in files.items() for _ in arrays["label"]]
    try:
        return from_arrays(
            inputs,
            labels,
            split=split_names,
            groups=groups,
            task=task,
            aligned=aligned,
            ids=ids,
            class_names=first["class_names"].tolist() if "class_names" in first else None,
        )
    except ValueError as error:
        raise ValueError(f"In '{folder}' (samples count through {', '.join(files)}): {error}") from error


def read_npz_inputs(path: Path, keep_padding: bool) -> tuple[dict[str, list[np.ndarray]], np.ndarray]:
    """One file's streams and ids. It needs no labels."""
    arrays = _read_file(path)
    inputs = _samples(arrays, keep_padding)
    return inputs, arrays.get("id", np.arange(len(next(iter(inputs.values()))))).astype(str)


def _samples(arrays: dict[str, np.ndarray], keep_padding: bool) -> dict[str, list[np.ndarray]]:
    return {
        name: [x if keep_padding else x[:n] for x, n in zip(arrays[name], arrays[f"{name}_lengths"], strict=True)]
        for name in _stream_names(arrays)
    }


def _stream_names(arrays: dict[str, np.ndarray]) -> list[str]:
    return [name for name in arrays if f"{name}_lengths" in arrays]


def _layout(arrays: dict[str, np.ndarray]) -> dict[str, object]:
    """All that the files of one dataset must agree on."""
    layout: dict[str, object] = {name: f"width {arrays[name].shape[2]}" for name in _stream_names(arrays)}
    layout.update({key: ["N", *arrays[key].shape[1:]] for key in _COLUMNS if key in arrays})
    if "class_names" in arrays:
        layout["class_names"] = arrays["class_names"].tolist()
    return layout


def _read_file(path: Path) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = dict(archive)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise ValueError(f"'{path}' is not a whole .npz file of plain arrays: {error}") from error
    names = _stream_names(arrays)
    if not names:
        raise ValueError(f"'{path}' needs streams, each with '<name>_lengths', but holds {list(arrays)}.")
    count = len(np.atleast_1d(arrays[names[0]]))
    for key, array in arrays.items():
        if np.ndim(array) == 3 and key not in (*names, "label"):
            raise ValueError(f"In '{path}', {key!r} looks like a stream, but there is no '{key}_lengths'.")
        if key in (*names, *_COLUMNS) and array.shape[:1] != (count,):
            raise ValueError(f"In '{path}', {key!r} has shape {array.shape}, but there are {count} samples.")
    for name in names:
        values, lengths = arrays[name], arrays[f"{name}_lengths"]
        if values.ndim != 3:
            raise ValueError(f"In '{path}', {name!r} must be [samples, steps, features], but is {values.shape}.")
        steps = values.shape[1]
        if lengths.shape != (count,) or lengths.dtype.kind not in "iu" or ((lengths < 0) | (lengths > steps)).any():
            raise ValueError(f"In '{path}', '{name}_lengths' must be {count} integers from 0 to {steps}.")
    return arrays
