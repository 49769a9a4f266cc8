"""Predictions for a split, or for ragged lists."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_mmfusion import checks
from keras_mmfusion.data.buckets import assemble, compiles_each_shape, length_buckets, length_table
from keras_mmfusion.data.dataset import Split
from keras_mmfusion.data.ragged import Ragged
from keras_mmfusion.data.streams import to_streams
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.inference import runner

# Long samples go in smaller batches, of at most this many steps in all.
_MAX_STEPS = 2**15


def require_zoo_model(model: Any) -> FusionModel:
    if not isinstance(model, FusionModel):
        raise ValueError(f"Expected a model from `mmf.zoo`, `mmf.train` or `mmf.interop`, but got {model!r}.")
    return model


def predict(model: FusionModel, data: Split | Mapping[str, Any], *, batch_size: int = 32) -> np.ndarray:
    """Scores [samples, outputs], or probabilities, in the order of the input.

    Args:
        model: A zoo model.
        data: A split; or for each stream an array [samples, steps, features] with an optional `<name>_mask`,
            or a list of [steps, features] arrays. None, for a sample or a whole stream, is a missing stream.
        batch_size: The most samples that run at once.
    """
    checks.positive("batch_size", batch_size)
    streams, uneven = _read(require_zoo_model(model), data)
    lengths = length_table(streams, model.spec.aligned)
    # Shapes that may vary from call to call are rounded to a few, each of which is compiled once.
    if isinstance(data, Split):
        rounded = uneven and compiles_each_shape()
    else:
        rounded = not model.padding_is_data and not all(hasattr(value, "shape") for value in data.values())
    run = runner(model)
    results = np.empty((len(lengths), model.spec.num_outputs if model.include_top else model.fused_width), "float32")
    for bucket in length_buckets(lengths, batch_size):
        steps = lengths[bucket].max(axis=0)
        steps = _round_up(steps) if rounded else steps
        size = max(1, min(batch_size, _MAX_STEPS // steps.max()))
        if len(bucket) < size:
            size = min(size, 2 ** (len(bucket) - 1).bit_length()) if rounded else len(bucket)
        for start in range(0, len(bucket), size):
            rows = bucket[start : start + size]
            if compiles_each_shape() or len(lengths) <= batch_size:
                batch = assemble(streams, np.resize(rows, size), steps)
            else:
                batch = assemble(streams, rows, lengths[rows].max(axis=0))
            if not uneven and not rounded:
                batch = {name: batch[name] for name in streams}
            results[rows] = run(batch)[: len(rows)]
    return results


def _read(model: FusionModel, data: Any) -> tuple[dict[str, Ragged], bool]:
    if isinstance(data, Split):
        model.check_split(data.require_samples(), labels=False)
        return data.streams, data.uneven
    if not isinstance(data, Mapping):
        raise ValueError(f"Give a split, such as `data.test`, or a dict of streams, not a {type(data).__name__}.")
    model.spec.check_keys(data)
    streams, uneven = to_streams(data, None, model.spec.aligned, model.spec.streams)
    model.check_padding(uneven)
    return streams, uneven


def _round_up(steps: np.ndarray) -> np.ndarray:
    """To 8, 12, 16, 24, 32, 48, 64, ..."""
    unit = 2 ** np.maximum(np.log2(steps).astype(int) - 1, 2)
    return np.maximum(-(-steps // unit) * unit, 8)
