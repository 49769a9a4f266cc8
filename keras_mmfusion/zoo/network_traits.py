"""How a user's Keras model wants its inputs and what its outputs mean, found by running it on a few made-up samples."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_mmfusion.ops.masks import Stream, Tensor, at_least_one_step, full_mask
from keras_mmfusion.ops.timing import longest, pad_steps, resample
from keras_mmfusion.spec import Spec, mask_key
from keras_mmfusion.zoo.copying import sublayers

_USUAL_LENGTH = 128
_PADDING = 8
# A shift of the last bias, which no activation at the end of a model passes on.
_SHIFT = 1000.0


@dataclass(frozen=True)
class Traits:
    """
    Attributes:
        named_masks: Whether a subclassed model's dict has each `<name>_mask`.
        attached_masks: Whether the streams carry Keras's implicit masks.
        sees_padding: Whether padding changes its outputs all the same.
        common_steps: Whether it needs streams of one length.
        fewest_steps: The shortest stream that it can take.
        fixed_steps: For each stream, the only length that it takes, or 0.
        outputs, per_step: The size of its output's last axis, and whether there is a step axis before it.
        activation: "softmax"; "positive", such as a sigmoid; "linear"; or "other".
    """

    fixed_steps: Sequence[int]
    named_masks: bool = True
    attached_masks: bool = False
    sees_padding: bool = False
    common_steps: bool = False
    fewest_steps: int = 1
    outputs: int = 1
    per_step: bool = False
    activation: str = "other"


def declared_inputs(network: keras.Model) -> dict[str, keras.KerasTensor] | None:
    """A functional model's inputs by name, in the order of `keras.tree.flatten`. None for a subclassed model."""
    if not isinstance(network, keras.Function | keras.Sequential) or not network.built:
        return None
    given = _structure(network)
    return dict(sorted(given.items())) if isinstance(given, Mapping) else {x.name: x for x in keras.tree.flatten(given)}


def is_built(network: keras.Model) -> bool:
    return all(layer.built for layer in sublayers(network))


def _structure(network: keras.Model) -> Any:
    return network.inputs[0] if isinstance(network, keras.Sequential) else network.input


def inputs_for(network: keras.Model, spec: Spec) -> dict[str, keras.KerasTensor] | None:
    """Those inputs, under the keys that a batch of this spec has."""
    if isinstance(network, keras.Sequential) and not network.built:
        network.build((None, None, *next(iter(spec.step_shapes.values()))))
    if (inputs := declared_inputs(network)) is None:
        return None
    if len(inputs) == len(spec.streams) == 1:
        inputs = dict(zip(spec.streams, inputs.values(), strict=True))
    if unknown := [key for key in inputs if key not in (*spec.streams, *map(mask_key, spec.streams))]:
        raise ValueError(
            f"The model's inputs {unknown} are not among the streams {list(spec.streams)}. Name each input after its "
            f"stream, as in keras.Input((None, width), name={next(iter(spec.streams))!r}), and a mask '<stream>_mask'."
        )
    for name, step in spec.step_shapes.items():
        if name in inputs and (shape := inputs[name].shape)[2:] not in (step, () if step == (1,) else None):
            sizes = ", ".join(map(str, step))
            raise ValueError(f"Stream {name!r} has shape [batch, steps, {sizes}], but the model's input has {shape}.")
    return inputs


def with_steps(values: Tensor, steps: Tensor) -> Tensor:
    """Cut off, or filled with zeros."""
    return pad_steps(Stream(values), longest([ops.shape(values)[1], steps])).values[:, :steps]


class _AttachMask(keras.layers.Layer):
    def call(self, inputs: list[Tensor]) -> Tensor:
        return inputs[0] * 1

    def compute_mask(self, inputs: list[Tensor], previous_mask: Any = None) -> Tensor:
        return inputs[1]


_attach_mask = cache(lambda: _AttachMask(name="attach_mask", dtype="float32"))


def run_network(
    network: keras.Model, spec: Spec, traits: Traits, streams: Sequence[Stream], training: bool | None
) -> Tensor:
    """The model's output in float32, for the streams of a spec."""
    batch = {}
    for name, stream, fixed in zip(
        spec.streams, resample(streams) if traits.common_steps else streams, traits.fixed_steps, strict=True
    ):
        if fixed or traits.fewest_steps > 1:
            stream = pad_steps(stream, longest([ops.shape(stream.values)[1], fixed or traits.fewest_steps]))
        if fixed:
            stream = Stream(stream.values[:, :fixed], full_mask(stream)[:, :fixed])
        # Padding by an amount known only at run time hides the sizes, which TFLite's convolution needs.
        batch[name] = ops.reshape(stream.values, (ops.shape(stream.values)[0], fixed or -1, *spec.step_shapes[name]))
        if traits.attached_masks:  # Keras's pooling gives NaN for a sample with no step
            batch[name] = _attach_mask()([batch[name], full_mask(at_least_one_step(stream))])
        if traits.named_masks:
            batch[mask_key(name)] = ops.cast(full_mask(stream), "int32")
    if inputs := inputs_for(network, spec):
        batch = keras.tree.pack_sequence_as(_structure(network), [_as_input(batch[key], inputs[key]) for key in inputs])
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*with a mask attached")  # `sees_padding` says whether that matters
        outputs = keras.tree.flatten(network(batch, training=training))
    if len(outputs) != 1:
        raise ValueError(f"The model must have one output, but has {len(outputs)}.")
    flat = len(outputs[0].shape) == 1 + spec.per_step
    return ops.cast(ops.expand_dims(outputs[0], -1) if flat else outputs[0], "float32")


def _as_input(values: Tensor, declared: keras.KerasTensor) -> Tensor:
    if len(values.shape) != len(declared.shape):
        values = ops.expand_dims(values, -1) if len(values.shape) == 2 else values[:, :, 0]
    return values if declared.dtype == "float32" else ops.cast(values, declared.dtype)


@dataclass(frozen=True)
class Prober:
    """Runs a model on two made-up samples."""

    network: keras.Model
    spec: Spec

    def usual_lengths(self, fixed: Sequence[int]) -> np.ndarray:
        lengths = np.where(fixed, fixed, self.spec.lengths or _USUAL_LENGTH)
        return np.full_like(lengths, lengths.max()) if self.spec.aligned else lengths

    def run(self, traits: Traits, lengths: np.ndarray, padding: int = 0, changed: Sequence[Any] = ()) -> np.ndarray:
        """`changed` has pairs of a variable and the value to use for it."""
        random = np.random.default_rng(0)
        # Between 0 and 2, so that they also serve as token ids.
        arrays = [random.uniform(0, 2, (2, n, w)) for n, w in zip(lengths, self.spec.streams.values(), strict=True)]

        def call() -> Tensor:
            streams = [pad_steps(Stream(ops.convert_to_tensor(x, "float32")), x.shape[1] + padding) for x in arrays]
            return run_network(self.network, self.spec, traits, streams, False)

        if not is_built(self.network):
            return ops.convert_to_numpy(call())
        if keras.backend.backend() == "jax":
            import jax

            call = jax.jit(call)  # or each operation would be compiled alone
        with keras.StatelessScope(changed):
            return ops.convert_to_numpy(call())

    def attempt(self, traits: Traits, lengths: np.ndarray, padding: int = 0) -> np.ndarray | None:
        try:
            outputs = self.run(traits, lengths, padding)
        except Exception:  # each backend has its own errors for a shape that does not fit
            return None
        return outputs if np.isfinite(outputs).all() else None


def find_traits(network: keras.Model, spec: Spec, attach_masks: bool) -> Traits:
    """Builds the model if it is not built. `attach_masks` allows implicit masks, where they hide the padding."""
    inputs, prober = inputs_for(network, spec), Prober(network, spec)
    traits = Traits([(inputs[name].shape[1] or 0) if inputs and name in inputs else 0 for name in spec.streams])
    lengths = prober.usual_lengths(traits.fixed_steps)
    with warnings.catch_warnings(action="ignore"):
        traits, outputs = _first_that_runs(prober, traits, lengths, (True,) if inputs else (True, False))
        traits = replace(traits, outputs=outputs.shape[-1], per_step=outputs.ndim == 3)
        traits = replace(traits, activation=_activation(prober, traits, lengths))
        if (padded := prober.attempt(traits, lengths, _PADDING)) is None:
            steps = np.full_like(lengths, lengths.max()) if traits.common_steps else lengths
            return replace(traits, fixed_steps=steps.tolist())
        if not (spec.aligned or traits.common_steps or len(lengths) == 1):
            traits = replace(traits, common_steps=prober.attempt(traits, lengths + np.arange(len(lengths))) is None)
        counts = [2**power for power in range(int(lengths.min()).bit_length())]
        fewest = (n for n in counts if prober.attempt(traits, np.full_like(lengths, n)) is not None)
        traits = replace(traits, fewest_steps=next(fewest, int(lengths.min())))
        if _same(padded, outputs):
            return traits
        attached = replace(traits, attached_masks=True)
        if attach_masks and _same(prober.attempt(attached, lengths, _PADDING), outputs):
            return attached
    return replace(traits, sees_padding=True)


def _first_that_runs(
    prober: Prober, traits: Traits, lengths: np.ndarray, named: Sequence[bool]
) -> tuple[Traits, np.ndarray]:
    errors = []
    for named_masks, common_steps in product(named, (False, True) if len(set(lengths)) > 1 else (False,)):
        tried = replace(traits, named_masks=named_masks, common_steps=common_steps)
        try:
            return tried, prober.run(tried, lengths)
        except Exception as error:
            errors.append(error)
    raise ValueError(
        f"{type(prober.network).__name__} fails on a dict of the streams {prober.spec.streams}, each "
        f"[batch, steps, features]: {errors[0]}"
    ) from errors[0]


def _activation(prober: Prober, traits: Traits, lengths: np.ndarray) -> str:
    biases = [x for x in prober.network.weights if "bias" in x.name and tuple(x.shape) == (traits.outputs,)]
    outputs = prober.run(traits, lengths, changed=[(x, x.numpy() - _SHIFT) for x in biases[-1:]])
    if outputs.min() < 0:
        return "linear" if outputs.max() < -_SHIFT / 2 else "other"
    return "softmax" if traits.outputs > 1 and np.allclose(outputs.sum(axis=-1), 1, atol=0.02) else "positive"


def _same(padded: np.ndarray | None, outputs: np.ndarray) -> bool:
    """In proportion, since a trained model's probabilities may all be near 0 or 1."""
    if padded is None:
        return False
    return np.allclose(padded[:, : outputs.shape[1]], outputs, rtol=3e-4, atol=3e-5 * np.abs(outputs).min())
