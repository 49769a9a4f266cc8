"""Copies of models, and of their variables' values."""

import inspect
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import keras

# Attributes that differ between two models of one design.
_STATE = ("name", "built", "compiled", "training", "steps_per_execution", "stop_training")


def sublayers(model: Any) -> list[keras.Layer]:
    """The model and every layer inside it, in no fixed order. Keras lists only a model's direct children."""
    found, seen, waiting = [], set(), [model]
    while waiting:
        item = waiting.pop()
        if id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, keras.Layer):
            found.append(item)
            waiting += [*vars(item).values(), *getattr(item, "layers", ())]
        elif isinstance(item, Mapping | list | tuple):
            waiting += item.values() if isinstance(item, Mapping) else item
    return found


def own_classes(model: keras.Layer) -> dict[str, type]:
    """The user's classes in a model, by the names under which Keras saves them: its `custom_objects`."""
    classes = {type(layer) for layer in sublayers(model)}
    theirs = [x for x in classes if x.__module__.partition(".")[0] not in ("keras", "keras_hub", "keras_mmfusion")]
    return {keras.saving.get_registered_name(cls): cls for cls in theirs}


def copy_values(sources: Sequence[keras.Variable], targets: Sequence[keras.Variable]) -> None:
    """Through NumPy, since the two may be on different devices."""
    for source, target in zip(sources, targets, strict=True):
        target.assign(source.numpy().astype(target.dtype))


def lacks_config(layer: keras.Layer) -> bool:
    """Keras records the arguments of a layer's constructor, but not those of a subclassed model's."""
    return isinstance(layer, keras.Model) and type(layer).get_config is keras.Model.get_config


def _outline(model: keras.Layer) -> Counter[str]:
    """The class and the plain public attributes of every layer."""
    return Counter(
        f"{type(layer).__name__}.{key}={value}"
        for layer in sublayers(model)
        for key, value in vars(layer).items()
        if isinstance(value, str | int | float) and not key.startswith("_") and key not in _STATE
    )


def _check_default_arguments(model: keras.Model) -> None:
    """Loading builds such a model with no arguments, and it must be the same one."""
    if set(inspect.signature(type(model).__init__).parameters) - {"self", "name", "args", "kwargs"}:
        loaded = type(model)()
        kinds = [Counter(type(layer) for layer in each.layers) for each in (model, loaded)]
        if _outline(loaded) - _outline(model) or (kinds[0] != kinds[1] and type(model).build is keras.Model.build):
            raise TypeError(f"{type(model).__name__} was not built with its default arguments")


def saved_form(network: keras.Model) -> dict[str, Any]:
    """The config of a user's Keras model, if a saved file could be opened from it."""
    if any(isinstance(layer, keras.layers.Lambda) for layer in sublayers(network)):
        raise ValueError(
            "A model with a Lambda layer cannot be saved or exported, since loading it would run code from the file. "
            "Call `keras.ops` on the tensors directly, or write a small layer."
        )
    try:
        for model in filter(lacks_config, sublayers(network)):
            _check_default_arguments(model)
        config = keras.saving.serialize_keras_object(network)
    except (NotImplementedError, TypeError) as error:
        raise ValueError(
            f"{type(network).__name__} cannot be saved or exported until it has a `get_config` that returns its "
            f"constructor's arguments: {str(error).strip()[:200]}"
        ) from error
    return {key: value for key, value in config.items() if key != "compile_config"}


def copy_of(model: keras.Model, **changes: Any) -> Any:
    """An uncompiled zoo model with the same weights and dropout state, and with some options changed."""
    config = {key: saved_form(x) if isinstance(x, keras.Model) else x for key, x in model.get_config().items()}
    with keras.saving.custom_object_scope(own_classes(model)):
        copy = type(model).from_config({**config, **changes})
    copy_values(model.variables, copy.variables)
    return copy
