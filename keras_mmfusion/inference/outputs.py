"""A model's outputs for a split or for ragged streams, batched by length."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from keras_mmfusion.allocator import keeping_freed_memory
from keras_mmfusion.data.buckets import assemble, compiles_each_shape, length_table, prediction_batches
from keras_mmfusion.data.dataset import Split
from keras_mmfusion.data.frames import pair_by_index
from keras_mmfusion.data.ragged import Ragged
from keras_mmfusion.data.reading import Reading
from keras_mmfusion.data.streams import join_by_name, steps_first, to_streams
from keras_mmfusion.inference.flags import flags_of, warn_of_flags
from keras_mmfusion.inference.runners import runner
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.own_model import OwnModel, wrapped


def require_zoo_model(model: Any, data: Any = None) -> FusionModel:
    """The model or, for a plain Keras model, a zoo model around it. A labelled split as `data` gives it a task."""
    if isinstance(model, FusionModel):
        return model
    if not isinstance(model, keras.Model):
        raise ValueError(f"Expected a model from `mmf.zoo` or `mmf.train`, or a Keras model, but got {model!r}.")
    return wrapped(model, data.spec if isinstance(data, Split) and data.labelled else None)


def output_names(model: FusionModel) -> list[str]:
    count = model.spec.num_outputs if model.include_top else model.fused_width
    return list((model.include_top and model.spec.class_names) or (f"output_{i}" for i in range(count)))


def model_outputs(model: FusionModel, data: Any, batch_size: int, warn: bool = False) -> np.ndarray:
    """With `warn`, it says so if samples are unlike the training data."""
    streams, uneven = read_streams(model, data)
    if warn:
        warn_of_flags(flags_of(model, streams))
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
    with keeping_freed_memory():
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


def read_streams(model: FusionModel, data: Any) -> tuple[dict[str, Ragged], bool]:
    spec = model.spec
    if isinstance(data, Split):
        split = data.require_samples().like(spec, labels=False)
        model.check_split(split, labels=False)
        Reading.of(split.spec).check_against(Reading.of(spec))
        return split.streams, split.uneven
    if not isinstance(data, Mapping):
        raise ValueError(
            f"Give a split, such as `data.test`, or a dict of streams, or a list of files, not a {type(data).__name__}."
        )
    spec.check_keys(data)
    data = {name: list(x) if hasattr(x, "reindex") and x.ndim == 1 else x for name, x in pair_by_index(data).items()}
    for name in Reading.of(spec).options.get("channels_first", ()):
        first = next((sample for sample in (() if data[name] is None else data[name]) if sample is not None), None)
        if first is not None and np.shape(first)[-1] != spec.streams[name]:
            data[name] = steps_first(data[name])
    inputs, _ = join_by_name(data, spec.feature_names)
    streams, uneven = to_streams(inputs, None, spec.aligned, spec.step_shapes, keep_positions=spec.per_step)
    model.check_padding(uneven)
    if isinstance(model, OwnModel):
        model.check_lengths({name: int(stream.lengths.max()) for name, stream in streams.items()})
    return streams, uneven
