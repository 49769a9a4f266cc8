"""How building and training differ for a model with encoders."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import keras
import numpy as np

from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.copying import sublayers
from keras_mmfusion.zoo.encoders import state
from keras_mmfusion.zoo.encoders.encoder import Encoder
from keras_mmfusion.zoo.encoders.optimizer import FineTuningAdam, in_encoder
from keras_mmfusion.zoo.encoders.signature import Signature
from keras_mmfusion.zoo.encoders.stream_encoders import check_encoders
from keras_mmfusion.zoo.fused_adam import FusedAdam
from keras_mmfusion.zoo.registry import Recipe

ENCODER_RATE = 3e-5
LORA_RATE = 4e-4
FINE_TUNING_EPOCHS = 4


def with_input_widths(spec: Spec, encoders: Any) -> Spec:
    """For a model built without data: a stream of token ids is 1 wide, whatever was said of its features."""
    given = check_encoders(encoders or {}, spec)
    given = {name: model for name, model in given.items() if name not in spec.frames}
    ids = [name for name, model in given.items() if Signature(name, model, spec.streams[name]).takes_ids]
    changed = [name for name in ids if spec.streams[name] != 1]
    names = {name: columns for name, columns in spec.feature_names.items() if name not in changed}
    configs = {name: config for name, config in spec.extractors.items() if name not in changed}
    return replace(spec, streams={**spec.streams, **dict.fromkeys(ids, 1)}, feature_names=names, extractors=configs)


def adam(learning_rate: float, has_encoders: bool, encoder_rate: Any, **options: Any) -> keras.optimizers.Adam:
    if encoder_rate is not None and not (isinstance(encoder_rate, Real) and 0 < float(encoder_rate) < float("inf")):
        raise ValueError(f"`encoder_learning_rate` must be a positive number, but is {encoder_rate!r}.")
    if not has_encoders:
        if encoder_rate is not None:
            raise ValueError("`encoder_learning_rate` has an effect only with `encoders`.")
        return FusedAdam(learning_rate, **options)
    encoder, lora = (float(encoder_rate or usual) / learning_rate for usual in (ENCODER_RATE, LORA_RATE))
    return FineTuningAdam(learning_rate, encoder_share=encoder, lora_share=lora, **options)


def recipe_with_encoders(recipe: Recipe, options: Mapping[str, Any]) -> Recipe:
    """A pretrained encoder that is trained further needs few epochs, and each is dear."""
    encoders = options.get("encoders")
    models = encoders.values() if isinstance(encoders, Mapping) else ()
    trained = any(isinstance(x, keras.Layer) and (x.trainable_weights if x.built else x.trainable) for x in models)
    return replace(recipe, epochs=FINE_TUNING_EPOCHS) if trained else recipe


def options_for_training(options: Mapping[str, Any], spec: Spec, seed: int) -> dict[str, Any]:
    """The builder's options with copies of the encoders, so that every run starts from the same weights."""
    if options.get("encoders") is None:
        return dict(options)
    encoders = check_encoders(options["encoders"], spec)
    copies: dict[int, keras.Layer] = {}
    for index, (name, model) in enumerate(encoders.items()):
        if id(model) not in copies:
            build = partial(Encoder, name, spec.streams[name], margin=0, images=spec.frames.get(name))
            build(model)
            keras.utils.set_random_seed(seed + index)  # after that, which draws numbers only the first time
            copies[id(model)] = state.copy_of(model, build)
    return {**options, "encoders": {name: copies[id(model)] for name, model in encoders.items()}}


def reseeding(seed: int, rank: int) -> keras.callbacks.Callback:
    """On torch, Keras's `Dropout` draws from the global generator, which no checkpoint holds."""

    def reseed(epoch: int, logs: Any) -> None:
        if keras.backend.backend() == "torch":
            import torch

            torch.manual_seed(int(np.random.default_rng([seed, rank, epoch]).integers(2**32)))

    return keras.callbacks.LambdaCallback(on_epoch_begin=reseed)


def changing(model: keras.Model, variables: list[keras.Variable]) -> list[keras.Variable]:
    """All but the encoders' frozen weights, which can be too large to average and write out after each epoch."""
    frozen = (layer for layer in sublayers(model) if not layer.trainable)
    fixed = {id(x) for layer in frozen for x in layer.weights if in_encoder(x) and not x.trainable}
    return [variable for variable in variables if id(variable) not in fixed]
