"""Gives a user's Keras model the zoo's contract, so that every verb takes it."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict, replace
from types import SimpleNamespace
from typing import Any

import keras
from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.data import Split
from keras_mmfusion.layers.base import serializable
from keras_mmfusion.ops.masks import Stream, Tensor
from keras_mmfusion.spec import Spec
from keras_mmfusion.tasks import task_of
from keras_mmfusion.zoo.copying import sublayers
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.network_traits import (
    Prober,
    Traits,
    declared_inputs,
    find_traits,
    inputs_for,
    is_built,
    run_network,
    with_steps,
)

_TINY = 1e-7
# A guess at how many numbers training keeps for each one of the input.
_ACTIVATIONS = 16


@serializable
class OwnModel(FusionModel):
    """What `mmf.train` returns for a Keras model of your own: that model, with the scaling and checks around it.

    Args:
        network: A functional model whose inputs are named after the streams, or a subclassed one that takes a dict
            of them. Its output is probabilities, logits or targets.
        scale: Whether the streams, and the targets of a regression, are standardised. By default they are, unless
            the network takes integers or has an `Embedding` or `Normalization` layer.
        traits: What running the network showed of it, as it was saved.
    """

    fewest_streams = 1
    predicts_steps = True

    def __init__(
        self,
        spec: Spec,
        *,
        network: keras.Model,
        scale: bool | None = None,
        traits: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        inputs = inputs_for(network, spec)
        found = Traits(**traits) if traits else find_traits(network, spec, attach_masks=True)
        if traits and not is_built(network):
            prober = Prober(network, spec)
            prober.run(found, prober.usual_lengths(found.fixed_steps))
        usual = {"plain": True, "movement": False, "balance": False, "stream_dropout": 0.0, "frame_width": 0}
        reads = [name for name in spec.streams if name in (inputs or spec.streams)]
        fixed = {"dtype": "float32", "padding_is_data": found.sees_padding, "reads": reads}
        super().__init__(spec, **{**usual, **kwargs, **fixed})
        if self.front or not self.plain or max(self.strides) > 1 or self.stem.widths != list(spec.streams.values()):
            raise ValueError("A model of your own gets its streams whole: it takes no encoders, strides or windows.")
        binary = task_of(spec).exclusive and (spec.num_outputs, found.outputs) == (2, 1)
        if found.per_step != spec.per_step or not (found.outputs == spec.num_outputs or binary):
            raise ValueError(
                f"For this {spec.task}, the model's output must be [batch, {'steps, ' * spec.per_step}"
                f"{spec.num_outputs}], but it is [batch, {'steps, ' * found.per_step}{found.outputs}]."
            )
        self.network = network
        self.traits = found
        self.scale = checks.flag("scale", _wants_scaling(network, inputs or {}, spec) if scale is None else scale)
        # The head only passes the scores on, so that calibration and the targets' units have their usual place.
        self.finish(spec.num_outputs, 0.0, 0)
        if self.include_top:
            self.head.set_output(ops.convert_to_numpy(ops.eye(spec.num_outputs)), 0)
            self.head.trainable = False

    def fuse(self, streams: list[Stream], training: bool | None) -> Tensor:
        task, traits = task_of(self.spec), self.traits
        scores = run_network(self.network, self.spec, traits, streams, training)
        if self.spec.per_step and (any(traits.fixed_steps) or traits.fewest_steps > 1):
            scores = with_steps(scores, ops.shape(streams[0].values)[1])
        if not task.has_units and traits.activation in ("softmax", "positive"):
            against = 0.0 if task.exclusive and traits.outputs > 1 else ops.log(ops.maximum(1 - scores, _TINY))
            scores = ops.log(ops.maximum(scores, _TINY)) - against
        return scores if traits.outputs == self.spec.num_outputs else ops.concatenate([-scores, scores], axis=-1) / 2

    def activations(self, lengths: list[int]) -> int:
        return _ACTIVATIONS * sum(length * width for length, width in zip(lengths, self.stem.widths, strict=True))

    def adapt(self, split: Split) -> None:
        self.check_split(split.require_samples(), labels=self.include_top)
        self.remember(split)
        if self.scale:
            self.stem.adapt(split.streams)
        # An activation on a regression's output sets its range, which scaling would move.
        if self.include_top and (
            not task_of(self.spec).has_units or (self.scale and self.traits.activation == "linear")
        ):
            self.head.adapt(split.target_rows())

    def check_split(self, split: Split, labels: bool = True) -> None:
        super().check_split(split, labels)
        self.check_lengths({name: int(stream.lengths.max(initial=0)) for name, stream in split.streams.items()})

    def check_lengths(self, lengths: Mapping[str, int]) -> None:
        for name, fixed in zip(self.spec.streams, self.traits.fixed_steps, strict=True):
            if fixed and lengths[name] > fixed:
                raise ValueError(
                    f"The model takes {fixed} steps of {name!r}, but a sample has {lengths[name]}. "
                    "An input of shape (None, features) takes any number."
                )

    def _check(self, x: Any, y: Any = None, labels: bool = True) -> None:
        super()._check(x, y, labels)
        if isinstance(x, Mapping):
            self.check_lengths({name: x[name].shape[1] for name in self.spec.streams})

    def check_padding(self, uneven: bool) -> None:
        if uneven and self.padding_is_data:
            warnings.warn(
                "The samples differ in length and the model does not mask their padding, so a prediction depends on "
                "the rest of its batch. Give it an input '<stream>_mask' for each stream, and use that in every layer "
                "that mixes steps.",
                stacklevel=2,
            )

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "traits": asdict(self.traits)}


def _wants_scaling(network: keras.Model, inputs: Mapping[str, keras.KerasTensor], spec: Spec) -> bool:
    if any(isinstance(layer, keras.layers.Embedding | keras.layers.Normalization) for layer in sublayers(network)):
        return False
    return all("float" in inputs[name].dtype for name in spec.streams if name in inputs)


def wrapped(network: keras.Model, spec: Spec | None) -> OwnModel:
    """For a model that its own `fit` trained, which gets its inputs as they are. The two share their weights."""
    if not network.built:
        raise ValueError(
            f"This {type(network).__name__} has no weights yet. Train it first, with `mmf.train` or `fit`."
        )
    # Kept with the model, so that it is compiled once; and in an object that Keras does not look into to save it.
    kept = vars(network).setdefault("_mmfusion", SimpleNamespace(spec=None, model=None))
    if kept.model is None or kept.spec != spec:
        guess = spec or _spec_of_inputs(network)
        traits = find_traits(network, guess, attach_masks=False)
        whole = spec or _with_task(guess, traits, getattr(network, "loss", None))
        kept.spec, kept.model = spec, OwnModel(whole, network=network, scale=False, traits=asdict(traits))
    return kept.model


def _spec_of_inputs(network: keras.Model) -> Spec:
    inputs = declared_inputs(network)
    shapes = {key: x.shape for key, x in inputs.items()} if inputs else (network.get_build_config() or {})
    shapes = shapes if inputs else shapes.get("input_shape")
    if not isinstance(shapes, Mapping):
        raise ValueError(f"{type(network).__name__} must take a dict of streams, each [batch, steps, features].")
    shapes = {key: shape for key, shape in shapes.items() if not key.endswith("_mask")}
    lengths = tuple(shape[1] for shape in shapes.values())
    widths = {key: shape[2:] if len(shape) == 5 else shape[2] if len(shape) > 2 else 1 for key, shape in shapes.items()}
    return Spec(widths, lengths=lengths if all(lengths) else None)


def _with_task(spec: Spec, traits: Traits, loss: Any) -> Spec:
    """With no labels to go by, the task is the one that the model's output and its compiled loss suit."""
    name = str(getattr(loss, "name", loss)).lower()
    if traits.per_step:
        return replace(spec, task="sequence_regression", num_outputs=traits.outputs, aligned=True)
    exclusive = traits.activation == "softmax" or "categorical" in name
    task = "classification" if exclusive else "multilabel" if "binary" in name else "regression"
    return replace(spec, task=task, num_outputs=traits.outputs)
