"""Runs a model on one sample, and gives what it noted with the padding cut and the steps named."""

import warnings
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops

from keras_mmfusion.explaining.sample import SampleInputs, encoder_of
from keras_mmfusion.ops.notes import listening
from keras_mmfusion.zoo.fusion_model import FusionModel


class StepAxis(NamedTuple):
    """What the places along an array's axis stand for.

    Attributes:
        streams: The stream whose steps these are, or those that share them.
        counted_in: The one of them that `positions` and `words` refer to.
        positions: For each place, the index in the input of the step at which it starts. It is empty for the one
            token that stands for a missing stream.
        words: The words at each place, if they are known.
    """

    streams: tuple[str, ...]
    counted_in: str
    positions: np.ndarray
    words: list[str] | None


class Internal(NamedTuple):
    """An array, and a `StepAxis` for each of its last axes."""

    values: np.ndarray
    steps: tuple[StepAxis, ...]


Internals = dict[tuple[str, ...], Internal]


def internals(model: FusionModel, sample: SampleInputs) -> Internals:
    try:
        # Unlike a prediction, this holds whole attention maps: about what training does, and their copies.
        model.check_memory(3, {name: len(sample.real(name)) for name in model.spec.streams})
    except ValueError:
        warnings.warn("The model's internals are left out: at these lengths they do not fit in memory.", stacklevel=3)
        return {}
    streams: dict[tuple[str, ...], list[tuple[str, ...]]] = {}

    def run(weights: list[Any], batch: dict[str, Any]) -> Any:
        with keras.StatelessScope(list(zip(model.weights, weights, strict=True))), listening() as notes:
            model.call(batch, training=False)
        streams.update({name: [axis.streams for axis in axes] for name, (_, axes) in notes.items()})
        return [(ops.cast(values, "float32"), [axis.real for axis in axes]) for values, axes in notes.values()]

    batch = {key: ops.convert_to_tensor(value) for key, value in sample.batch.items()}
    results = keras.tree.map_structure(
        lambda tensor: ops.convert_to_numpy(tensor)[0], _quick(run)([weight.value for weight in model.weights], batch)
    )
    found: Internals = {}
    for (name, axes), (values, masks) in zip(streams.items(), results, strict=True):
        kept = [np.flatnonzero(mask) for mask in masks]
        # A missing source has no steps to attend to, and its gate has nothing to let through.
        if all(map(len, kept)) and (name[0] != "gates" or sample.real(name[1]).any()):
            steps = tuple(_steps(model, sample, *axis) for axis in zip(axes, kept, strict=True))
            found[name] = Internal(values[(..., *np.ix_(*kept))], steps)
    order = {name: index for index, name in enumerate(model.spec.streams)}
    kinds = [name[0] for name in found]
    return dict(sorted(found.items(), key=lambda item: (kinds.index(item[0][0]), *map(order.get, item[0][1:]))))


def _quick(function: Any) -> Any:
    """Uncompiled, JAX would compile every operation apart, and torch would keep what a backward pass needs."""
    if keras.backend.backend() == "jax":
        import jax

        return jax.jit(function)
    if keras.backend.backend() == "torch":
        import torch

        return torch.no_grad()(function)
    return function


def _steps(model: FusionModel, sample: SampleInputs, streams: tuple[str, ...], places: np.ndarray) -> StepAxis:
    """Follows the stem's strides, and any resampling, back to the input's steps."""
    names, aligned = list(model.spec.streams), model.spec.aligned
    present = [name for name in streams if sample.real(name).any()]
    if not present:
        return StepAxis(streams, streams[0], np.zeros(0, int), None)
    if aligned:
        present += filter(sample.words.get, sample.words)  # the same moments, so any stream's words will do
    if model.aligner is not None and present[0] == streams[0]:
        present = present[:1]  # the others were mapped onto its steps
    name = max(present, key=lambda name: (name in sample.words, sample.real(name).sum()))
    # Which of the steps that the stem keeps are this stream's.
    real = sample.real(name)[np.any([sample.real(other) for other in (names if aligned else [name])], axis=0)]

    stride, kernel = (sizes[names.index(name)] for sizes in (model.strides, model.kernel_size))
    margin = (kernel - 1) // 2 if model.conv_padding == "valid" else 0
    if encoder := encoder_of(model, name):
        stride, margin = ((encoder.stride or len(real)) * size for size in (stride, margin))
    if len(streams) > 1 and not aligned:
        last = max(len(real) - 1 - 2 * margin, 0) // stride
        places = np.linspace(0, last, len(places)).round().astype(int)
    starts = np.minimum(margin + stride * places, len(real) - 1)
    positions = sample.places[name][starts]
    if name not in sample.words:
        return StepAxis(streams, name, positions, None)
    words = np.full(len(real), "", object)
    words[real] = sample.words[name]
    return StepAxis(streams, name, positions, [" ".join(filter(None, words[at : at + stride])) for at in starts])
