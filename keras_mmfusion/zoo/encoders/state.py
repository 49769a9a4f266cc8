"""What a Keras model's config leaves out (LoRA, and which weights are frozen), so that it can be saved and copied."""

import hashlib
import math
import random
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import keras
import numpy as np

from keras_mmfusion import extras
from keras_mmfusion.zoo.copying import copy_values, own_classes, sublayers


def is_lora(weight: keras.Variable) -> bool:
    return weight.name.startswith("lora_")


def _adaptable(model: keras.Layer) -> list[keras.Layer]:
    """The layers that can have LoRA, in the order of their weights, which is the same on every backend."""
    place = {id(weight): index for index, weight in enumerate(model.weights)}
    layers = [layer for layer in sublayers(model) if hasattr(layer, "lora_enabled") and layer.weights]
    return sorted((x for x in layers if id(x.weights[0]) in place), key=lambda x: place[id(x.weights[0])])


def _lookups(model: keras.Layer) -> list[keras.layers.IntegerLookup]:
    return [layer for layer in sublayers(model) if isinstance(layer, keras.layers.IntegerLookup)]


def _lora_settings(model: keras.Layer) -> list[list[Any]]:
    return [[index, x.lora_rank, x.lora_alpha] for index, x in enumerate(_adaptable(model)) if x.lora_enabled]


def _frozen(model: keras.Layer) -> list[int]:
    return [index for index, weight in enumerate(model.weights) if not weight.trainable]


def to_config(model: keras.Layer) -> dict[str, Any]:
    return {
        "model": keras.saving.serialize_keras_object(model),
        "lora": _lora_settings(model),
        "frozen": _frozen(model),
    }


def from_config(config: Mapping[str, Any]) -> keras.Layer:
    """A model with new weights, which `restore` completes once it is built."""
    if str(config["model"].get("module")).startswith("keras_hub"):
        try:
            import_module("keras_hub")
        except ImportError as error:
            raise extras.missing("This model's encoder", "hub", "keras_hub") from error
    model = keras.saving.deserialize_keras_object(config["model"])
    if isinstance(model, keras.Sequential) and not model.built:  # Keras leaves some unbuilt, which hides their `Input`
        first = config["model"]["config"]["layers"][0]
        if first["class_name"] == "InputLayer":
            model.build(first["config"]["batch_shape"])
    return model


def restore(model: keras.Layer, config: Mapping[str, Any]) -> None:
    """Gives a built model the LoRA and the frozen weights that `to_config` recorded."""
    layers = _adaptable(model)
    for index, rank, alpha in config["lora"]:
        if not layers[index].lora_enabled:
            layers[index].enable_lora(rank)
        layers[index].lora_alpha = alpha
    weights = model.weights
    frozen = {id(weights[index]) for index in config["frozen"]}
    for layer in sublayers(model):  # a frozen batch normalisation also stops updating its statistics
        if layer.trainable_weights and all(id(weight) in frozen for weight in layer.weights):
            layer.trainable = False
    for weight in weights:
        weight.trainable = id(weight) not in frozen


def restart_lora(model: keras.Layer, only_dead: bool = True) -> None:
    """Draws the first factor anew where the second is zero, which changes no output.

    Keras saves LoRA merged into the kernels, and loads both factors as zeros, whose gradients are zero for ever.
    """
    for layer in _adaptable(model):
        if layer.lora_enabled:
            first, second = filter(is_lora, layer.weights)
            if not second.numpy().any() and not (only_dead and first.numpy().any()):
                limit = math.sqrt(6 / math.prod(first.shape[:-1]))  # He's, as in Keras
                values = np.random.default_rng(random.getrandbits(32)).uniform(-limit, limit, first.shape)
                first.assign(values.astype("float32"))


def copy_of(model: keras.Layer, build: Callable[[keras.Layer], Any]) -> keras.Layer:
    """A built model's twin. Its dropout, and any LoRA that is still untrained, follow the current seed."""
    vocabularies = {table.name: table.get_vocabulary() for table in _lookups(model)}
    try:
        config = to_config(model)
        # The config was made a moment ago from an object that runs here already.
        twin = keras.saving.deserialize_keras_object(config["model"], own_classes(model), safe_mode=False)
        if not twin.built:
            build(twin)
        restore(twin, config)
        copy_values(model.weights, twin.weights)
        for table in _lookups(twin):  # a vocabulary that was adapted is in neither the config nor the weights
            table.set_vocabulary(vocabularies[table.name])
    except (NotImplementedError, TypeError, ValueError, IndexError) as error:
        raise ValueError(
            f"Training works on a copy of the encoder {model.name!r}, but Keras cannot rebuild it from its config. "
            f"Give it a `get_config`, or use a builder and `fit`. ({str(error)[:300]})"
        ) from error
    restart_lora(twin, only_dead=False)
    return twin


def summaries(models: Mapping[str, keras.Layer]) -> dict[str, Any]:
    """Tells one encoder from another in a run's record. A config would not do: its layers' names vary."""
    return {stream: _summary(model) for stream, model in models.items()}


def _summary(model: keras.Layer) -> dict[str, Any]:
    digest = hashlib.sha256(repr([_lora_settings(model), _frozen(model)]).encode())
    for vocabulary in sorted(list(map(int, table.get_vocabulary())) for table in _lookups(model)):
        digest.update(repr(vocabulary).encode())
    for weight in model.weights:
        if not is_lora(weight) or weight.name.endswith("_b"):  # the first factor starts at random
            digest.update(weight.numpy().tobytes())
    return {
        "class": type(model).__name__,
        "dtype": model.dtype_policy.name,
        "parameters": model.count_params(),
        "trained_parameters": sum(math.prod(weight.shape) for weight in model.trainable_weights),
        "hash": digest.hexdigest()[:16],
    }
