"""Reads the .h5 files of MFN's repository: one array a file, named after its content and its split."""

import re
from pathlib import Path

import numpy as np

from keras_mmfusion.data.limits import check_memory
from keras_mmfusion.data.options import Options
from keras_mmfusion.data.readers.hdf5 import SUFFIXES, files_of, open_hdf5
from keras_mmfusion.data.readers.padding import find_spans, padded_steps
from keras_mmfusion.data.readers.pickles import join_splits
from keras_mmfusion.data.readers.registry import register, visible
from keras_mmfusion.data.readers.sentiment import STREAMS, label_rows, sentiment_source
from keras_mmfusion.data.source import RawSample, Source
from keras_mmfusion.data.splitting import SPLITS, split_name

_MOSI_WIDTHS = (300, 5, 20)
_CONTENTS = {"x": "joined", "y": "labels", "text": "text", "audio": "audio", "video": "vision"}


@register("mfn", "MFN .h5 files", "dataset", lambda path: bool(files_of(path, "mfn")))
def read_mfn(folder: Path, options: Options) -> Source:
    # One file is only a stream or the labels of one split.
    paths = [path for path in visible(folder if folder.is_dir() else folder.parent) if path.suffix.lower() in SUFFIXES]
    parts: dict[str, dict[str, np.ndarray]] = {}
    for path in paths:
        found = re.fullmatch(r"([a-z]+)_([a-z]+)(_emb)?", path.stem.lower())
        if not found or found[1] not in _CONTENTS or split_name(found[2]) not in SPLITS:
            continue
        if _CONTENTS[found[1]] in STREAMS and not options.wants(_CONTENTS[found[1]]):
            continue
        with open_hdf5(path) as file:
            check_memory(3 * (stored := next(iter(file.values()))).nbytes, options.memory_cap, f"'{path}'")
            array = stored[()]
        part, content = parts.setdefault(split_name(found[2]), {}), _CONTENTS[found[1]]
        if content != "joined":
            if content not in part or found[3]:
                part[content] = array
        elif array.shape[2:] == (sum(_MOSI_WIDTHS),):
            part.update(zip(STREAMS, np.split(array, np.cumsum(_MOSI_WIDTHS)[:-1], axis=2), strict=True))
        else:
            raise ValueError(f"'{path}' must be [samples, steps, 325] for widths {_MOSI_WIDTHS}, but is {array.shape}.")
    parts = {split: parts[split] for split in SPLITS if split in parts}
    columns, splits = join_splits(parts, [*STREAMS, *(["labels"] if options.labelled else [])])
    if not (streams := {name: columns[name] for name in STREAMS if name in columns}):
        raise ValueError("MFN's files must keep their names, such as X_train.h5 or audio_train.h5, and y_train.h5.")
    is_mosi = any(path.stem.lower().startswith("x_") for path in paths)
    spans, aligned = find_spans(streams, "left" if is_mosi else "both")
    labels = label_rows(columns["labels"]) if "labels" in columns else [None] * len(splits)
    steps = ({name: padded_steps(streams[name][n], *spans[name][n]) for name in streams} for n in range(len(splits)))
    samples = (RawSample(None, *parts) for parts in zip(steps, labels, splits, strict=True))
    return sentiment_source("MFN .h5 files", list(streams), samples, aligned=aligned, padded=True, sentiment=is_mosi)
