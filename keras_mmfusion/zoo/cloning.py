"""A user's Keras model, again with new weights."""

from collections.abc import Mapping
from typing import Any

import keras

from keras_mmfusion.zoo.copying import lacks_config, own_classes, sublayers

# What compiling, fitting and the backends add to a model.
_KERAS_OWN = ("optimizer", "loss", "history", "torch_params", "_torch_params", "_loss_tracker", "_mmfusion")
_KERAS_PREFIXES = ("_compile", "_self_")


def clone(network: keras.Model) -> keras.Model:
    """Its weights are in the same order. Those of a subclassed model appear when it is first called."""
    try:
        with keras.saving.custom_object_scope(own_classes(network)):
            return _Cloner().layer(network)
    except (NotImplementedError, TypeError, ValueError) as error:
        raise ValueError(
            f"Training works on a copy of the model, but Keras cannot rebuild a part of {type(network).__name__}. "
            f"Give a function that builds the model, or give that part a `get_config`. ({str(error).strip()[:300]})"
        ) from error


class _Cloner:
    def __init__(self) -> None:
        self.clones: dict[int, Any] = {}  # so that what was shared stays shared

    def layer(self, layer: keras.Layer) -> keras.Layer:
        if id(layer) not in self.clones:
            self.clones[id(layer)] = self._new_layer(layer)
        return self.clones[id(layer)]

    def _new_layer(self, layer: keras.Layer) -> keras.Layer:
        if isinstance(layer, keras.layers.Lambda):  # it has no weights, and its config loses the names that it uses
            return layer
        if isinstance(layer, keras.Function | keras.Sequential):
            return keras.models.clone_model(layer, clone_function=self.layer)
        return self._by_attributes(layer) if lacks_config(layer) else type(layer).from_config(layer.get_config())

    def _by_attributes(self, model: keras.Model) -> keras.Model:
        twin = keras.Model.__new__(type(model))
        keras.Model.__init__(twin, name=model.name, dtype=model.dtype_policy, trainable=model.trainable)
        found = {**vars(model), **vars(model).get("_modules", {})}  # torch keeps layers apart
        names = [x for x in found if not (hasattr(twin, x) or x in _KERAS_OWN or x.startswith(_KERAS_PREFIXES))]
        place = {id(layer): index for index, layer in enumerate(model.layers)}
        for name in sorted(names, key=lambda name: min(place.get(id(x), len(place)) for x in _parts(found[name]))):
            setattr(twin, name, self._value(found[name], twin))
        if model.built and type(model).build is not keras.Model.build:
            twin.built = True  # what its `build` made has just been cloned
        return twin

    def _value(self, value: Any, owner: keras.Model) -> Any:
        if isinstance(value, keras.Layer):
            return self.layer(value)
        if isinstance(value, keras.Variable):
            twin = owner.add_weight(value.shape, "zeros", value.dtype, trainable=value.trainable, name=value.name)
            twin.assign(value.numpy())
            return twin
        if isinstance(value, keras.random.SeedGenerator):
            return keras.random.SeedGenerator()
        if isinstance(value, Mapping):
            return {key: self._value(item, owner) for key, item in value.items()}
        if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
            return (list if isinstance(value, list) else tuple)(self._value(item, owner) for item in value)
        return value


def _parts(value: Any) -> list[Any]:
    return [value, *sublayers(value)]
