"""Reads a folder with an .npz file for each split.

A stream `m` is an array [N, T, D], or [N, T, H, W, C] for images, padded on the right, with `m_lengths` [N].
`label` is the target. `id`, `subject` (the group) and `class_names` are optional, and other arrays are ignored.
"""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from keras_mmfusion.data import limits
from keras_mmfusion.data.names import as_text
from keras_mmfusion.data.options import Options
from keras_mmfusion.data.readers.padding import padded_steps
from keras_mmfusion.data.readers.registry import register
from keras_mmfusion.data.source import TARGET, RawSample, RawStream, Source
from keras_mmfusion.data.splitting import SPLITS

_COLUMNS = ("label", "id", "subject")


def _files(path: Path) -> Mapping[str | None, Path]:
    """Each split's file, or a single file under None."""
    if path.is_dir():
        return {split: file for split in SPLITS if (file := path / f"{split}.npz").is_file()}
    if path.suffix.lower() != ".npz":
        if not zipfile.is_zipfile(path):
            return {}
        with zipfile.ZipFile(path) as archive:
            return {None: path} if all(name.endswith(".npy") for name in archive.namelist()) else {}
    return {None: path}


@register("npz", ".npz files", "dataset", lambda path: bool(_files(path)))
def read_npz(folder: Path, options: Options) -> Source:
    """One file is in memory at a time."""
    paths = _files(folder) or {None: folder}
    for path in filter(zipfile.is_zipfile, paths.values()):
        limits.check_archive(path, options.max_memory)
    first_path = next(iter(paths.values()))
    opened = [_read_file(first_path, options.labelled)]
    names, layout = _stream_names(opened[0]), _layout(opened[0])
    class_names = [as_text(name) for name in opened[0].get("class_names", ())] or None

    def samples() -> Iterator[RawSample]:
        for split, path in paths.items():
            arrays = opened.pop() if opened else _read_file(path, options.labelled)
            if _layout(arrays) != layout:
                raise ValueError(f"'{path}' holds {_layout(arrays)}, but '{first_path}' holds {layout}.")
            for row in range(len(arrays[names[0]])):
                streams = {name: padded_steps(arrays[name][row], 0, arrays[f"{name}_lengths"][row]) for name in names}
                label, name, group = (arrays[key][row].tolist() if key in arrays else None for key in _COLUMNS)
                if options.per_step and isinstance(label, list):
                    streams[TARGET] = RawStream(np.reshape(label, (len(arrays["label"][row]), -1)))
                name, group = (as_text(x) if isinstance(x, bytes) else x for x in (name, group))
                yield RawSample(name, streams, label, split, group, file=str(path))

    return Source(".npz files", names, samples(), class_names=class_names, padded=True)


def _stream_names(arrays: dict[str, np.ndarray]) -> list[str]:
    return [name for name in arrays if f"{name}_lengths" in arrays]


def _layout(arrays: dict[str, np.ndarray]) -> dict[str, object]:
    """All that the files of one dataset must agree on."""
    layout: dict[str, object] = {name: f"width {arrays[name].shape[2]}" for name in _stream_names(arrays)}
    layout.update({key: ["N", *arrays[key].shape[1:]] for key in _COLUMNS if key in arrays})
    if "class_names" in arrays:
        layout["class_names"] = arrays["class_names"].tolist()
    return layout


def _read_file(path: Path, labelled: bool) -> dict[str, np.ndarray]:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            arrays = {key: archive[key] for key in archive if labelled or key != "label"}
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise ValueError(f"'{path}' is not a whole .npz file of plain arrays: {error}") from error
    names = _stream_names(arrays)
    if not names:
        raise ValueError(f"'{path}' needs streams, each with '<name>_lengths', but holds {list(arrays)}.")
    count = len(np.atleast_1d(arrays[names[0]]))
    for key, array in arrays.items():
        if np.ndim(array) in (3, 5) and key not in (*names, "label"):
            raise ValueError(f"In '{path}', {key!r} looks like a stream, but there is no '{key}_lengths'.")
        if key in (*names, *_COLUMNS) and array.shape[:1] != (count,):
            raise ValueError(f"In '{path}', {key!r} has shape {array.shape}, but there are {count} samples.")
    for name in names:
        values, lengths = arrays[name], arrays[f"{name}_lengths"]
        if values.ndim not in (3, 5):
            raise ValueError(f"In '{path}', {name!r} must be [samples, steps, features], but is {values.shape}.")
        steps = values.shape[1]
        if lengths.shape != (count,) or lengths.dtype.kind not in "iu" or ((lengths < 0) | (lengths > steps)).any():
            raise ValueError(f"In '{path}', '{name}_lengths' must be {count} integers from 0 to {steps}.")
    return arrays
