"""Opens the folder that `Dataset.save` wrote, without reading its streams."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from keras_mmfusion.data.names import positions
from keras_mmfusion.data.options import Options
from keras_mmfusion.data.ragged import Ragged
from keras_mmfusion.data.readers.npy import read_npy
from keras_mmfusion.data.readers.registry import register
from keras_mmfusion.data.reading import Reading
from keras_mmfusion.data.sample_set import SampleSet
from keras_mmfusion.data.splitting import SPLITS
from keras_mmfusion.data.storage import FORMAT, INDEX, VERSION
from keras_mmfusion.data.streams import common_lengths
from keras_mmfusion.spec import Spec


@register(
    "saved", "saved dataset", "dataset", lambda path: (path / INDEX).is_file() and any(path.glob("stream_0*.npy"))
)
def read_saved(folder: Path, options: Options) -> SampleSet:
    try:
        return _read(folder, options)
    except (KeyError, TypeError, IndexError) as error:
        raise ValueError(f"'{folder / INDEX}' is damaged: {error!r}") from error


def _read(folder: Path, options: Options) -> SampleSet:
    index = _json(folder / INDEX)
    if index["format"] != FORMAT or index["version"] > VERSION:
        raise ValueError(f"'{folder}' is {index['format']} {index['version']}, which needs a newer keras_mmfusion.")
    spec, count = Spec.from_config(index["spec"]), sum(index["splits"])
    labelled = options.labelled and "labels" in index["parts"]
    if labelled and options.task not in (None, spec.task):
        raise ValueError(f"'{folder}' was saved for {spec.task}, not {options.task}. Convert the original again.")

    def part(name: str, rows: int = count) -> np.ndarray:
        path = folder / (f"{name}.json" if name == "text" else f"{name}.npy")
        array = np.array(_json(path), object) if name == "text" else read_npy(path)
        if array.shape[:1] != (rows,):
            raise ValueError(f"'{path}' has shape {array.shape}, but should have {rows} rows.")
        return array

    streams, counts = {}, {}
    saved = list(spec.streams)
    for number in positions(options.streams or saved, saved, f"'{folder}', among its streams,").tolist():
        name, found = saved[number], index["streams"][number]
        lengths = np.array(part(f"stream_{number}_lengths"))
        # Before version 3, no two samples shared a step.
        starts = np.array(part(f"stream_{number}_starts")) if "steps" in found else np.cumsum(lengths) - lengths
        values = part(f"stream_{number}", found.get("steps", int(lengths.sum())))
        inside = (lengths >= 0) & (starts >= 0) & (starts + lengths <= len(values))
        if values.shape[1:] != (spec.streams[name],) or (starts + lengths).dtype.kind != "i" or not inside.all():
            raise ValueError(f"The files of stream {name!r} in '{folder}' do not fit its {INDEX}.")
        real = part(f"stream_{number}_real", len(values)) if found["holes"] else None
        streams[name] = Ragged(values, starts, lengths, real, frame=spec.frames.get(name))
        counts[name] = Counter(non_finite=found["non_finite"], absent=int(np.sum(lengths == 0)))
    aligned = spec.per_step or (spec.aligned if options.aligned is None else options.aligned)
    if aligned:
        common_lengths(streams)
    return SampleSet(
        streams,
        uneven=index["uneven"],
        counts=counts,
        ids=np.array(part("ids")),
        labels=np.asarray(part("labels")) if labelled else None,
        split=np.repeat(SPLITS, index["splits"]),
        groups=np.array(part("groups")) if "groups" in index["parts"] else None,
        text=part("text") if "text" in index["parts"] else None,
        task=spec.task,
        num_outputs=spec.num_outputs,
        class_names=spec.class_names,
        feature_names=spec.feature_names,
        extractors=spec.extractors,
        aligned=aligned,
        reading=Reading(**index.get("reading", {}) | {"format": f"saved dataset, version {index['version']}"}),
    )


def _json(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8"))
    except ValueError as error:
        raise ValueError(f"'{path}' is not whole JSON: {error}") from error
