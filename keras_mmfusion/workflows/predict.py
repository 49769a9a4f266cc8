"""Predictions for a split, or for ragged lists."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_mmfusion import checks
from keras_mmfusion.data.buckets import assemble, compiles_each_shape, length_table, prediction_batches
from keras_mmfusion.data.dataset import Split
from keras_mmfusion.data.ragged import Ragged
from keras_mmfusion.data.streams import join_by_name, to_streams
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.inference import runner


def require_zoo_model(model: Any) -> FusionModel:
    if not isinstance(model, FusionModel):
        raise ValueError(f"Expected a model from `mmf.zoo`, `mmf.train` or `mmf.interop`, but got {model!r}.")
    return model


def predict(model: FusionModel, data: Split | Mapping[str, Any], *, batch_size: int = 32) -> np.ndarray:
    """Scores [samples, outputs], or probabilities, in the order of the input.

    For "sequence_regression" it is [samples, steps, outputs]: each step is where the input has it, `steps` is the
    longest sample's (for a split, that of its labels), and there are zeros where no stream is real.

    Args:
        model: A zoo model.
        data: A split; or for each stream an array [samples, steps, features] with an optional `<name>_mask`,
            or a list of [steps, features] arrays. None, for a sample or a whole stream, is a missing stream.
            Columns that have names, in a split or in data frames, are matched to the model's by them.
        batch_size: The most samples that run at once.
    """
    checks.positive("batch_size", batch_size)
    streams, uneven = _read(require_zoo_model(model), data)
    lengths = length_table(streams, model.spec.aligned)
    if isinstance(data, Split):
        rounded = uneven and compiles_each_shape()
    else:
        rounded = not model.padding_is_data and not all(hasattr(value, "shape") for value in data.values())
    run = runner(model)
    shape = [len(lengths), model.spec.num_outputs if model.include_top else model.fused_width]
    if model.spec.per_step:
        shape.insert(1, data.labels.shape[1] if isinstance(data, Split) and data.spec.per_step else lengths.max())
    results = np.zeros(shape, "float32")
    for rows, filled, steps in prediction_batches(lengths, batch_size, rounded):
        batch = assemble(streams, filled, steps)
        if not uneven and not rounded:
            batch = {name: batch[name] for name in streams}
        outputs = run(batch)[: len(rows)]
        if model.spec.per_step:
            results[rows, : outputs.shape[1]] = outputs[:, : shape[1]]
        else:
            results[rows] = outputs
    return results


def _read(model: FusionModel, data: Any) -> tuple[dict[str, Ragged], bool]:
    spec = model.spec
    if isinstance(data, Split):
        split = data.require_samples().like(spec, labels=False)
        model.check_split(split, labels=False)
        return split.streams, split.uneven
    if not isinstance(data, Mapping):
        raise ValueError(f"Give a split, such as `data.test`, or a dict of streams, not a {type(data).__name__}.")
    spec.check_keys(data)
    inputs, _ = join_by_name(data, spec.feature_names)
    streams, uneven = to_streams(inputs, None, spec.aligned, spec.streams, keep_positions=spec.per_step)
    model.check_padding(uneven)
    return streams, uneven
