"""Whatever a user names a model by: a name in the zoo, a Keras model, or a function that builds one."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import WeakSet

import keras

from keras_mmfusion.data import Dataset
from keras_mmfusion.layers.base import constructor_arguments
from keras_mmfusion.zoo.blend import Blend
from keras_mmfusion.zoo.building import Data, build
from keras_mmfusion.zoo.cloning import clone
from keras_mmfusion.zoo.copying import copy_values, own_classes
from keras_mmfusion.zoo.encoders.state import restore
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.own_model import OwnModel
from keras_mmfusion.zoo.presets import AUTO, Weights, preset_name, preset_of
from keras_mmfusion.zoo.registry import Entry, Recipe, list_models, lookup, usual_recipe

type Source = str | keras.Model | Callable[..., keras.Model]
# The models that functions have returned. One that came twice would carry its training over, as from fold to fold.
_BUILT: WeakSet[keras.Model] = WeakSet()


def auto(data: Data = None, *, weights: Weights, **options: Any) -> Blend:
    """Loads a blend that `mmf.train("auto", ...)` made, from a preset, a run's folder or a .keras file."""
    return build(Blend, data, weights=weights, **options)


def name_for(source: Source) -> str:
    """The same in every process, which a Keras model's own name is not."""
    if isinstance(source, str):
        return source
    if isinstance(source, OwnModel):
        return name_for(source.network)
    if isinstance(source, FusionModel):
        return preset_name(type(source))
    return str(getattr(getattr(source, "func", source), "__name__", type(source).__name__))


def is_trained(model: keras.Model) -> bool:
    """As far as can be told: a plain model that was loaded without its optimiser does not say."""
    optimizer = getattr(model, "optimizer", None)
    fitted = optimizer is not None and optimizer.iterations.numpy() > 0
    return bool(fitted or getattr(model, "training_record", None) or getattr(model, "transfer", None))


def entry_for(source: Source) -> Entry:
    """Its builder takes a dataset and options, and makes a new model each time."""
    if isinstance(source, keras.Model):
        return Entry(partial(_from_model, source), usual_recipe(type(source)))
    if source == AUTO:
        return Entry(auto, Recipe())
    if isinstance(source, str):
        return lookup(source)
    if isinstance(source, type) and issubclass(source, FusionModel):
        return Entry(partial(build, source), usual_recipe(source))
    if not callable(source):
        raise ValueError(f"`model` must be one of {list_models()}, a Keras model or a function, but is {source!r}.")
    registered = (entry for entry in map(lookup, list_models()) if entry.builder is source)
    return next(registered, Entry(partial(_from_function, source), Recipe()))


def _from_model(model: keras.Model, data: Dataset, **options: Any) -> FusionModel:
    """A copy, which starts from the model's weights."""
    trained, network = is_trained(model), model.network if isinstance(model, OwnModel) else model
    if options.get("weights") is None and (trained or isinstance(model, FusionModel)):
        options["weights"] = model if trained else preset_of(model, trained=False)
    if isinstance(network, FusionModel):
        return build(type(model), data, **options)
    copy = _around(clone(network), data, **options)
    if network.built:
        if options.get("weights") is None:
            copy_values(network.weights, copy.network.weights)
        pairs = enumerate(zip(copy.network.weights, network.weights, strict=True))
        frozen = [index for index, pair in pairs if not all(weight.trainable for weight in pair)]
        restore(copy.network, {"lora": [], "frozen": frozen})
    return copy


def _from_function(function: Callable[..., Any], data: Dataset, **options: Any) -> FusionModel:
    parameters = inspect.signature(function).parameters.values()
    named = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
    arguments = [
        data.spec if p.name == "spec" else data
        for p in list(named.values())[:1]
        if p.name in ("data", "spec") or (p.default is p.empty and p.name not in options)
    ]
    its = set(named) - {"learning_rate"}  # which is for the optimiser that `build` makes
    if any(p.kind == p.VAR_KEYWORD for p in parameters):
        its |= set(options) - {*inspect.signature(build).parameters, *constructor_arguments(OwnModel)}
    model = function(*arguments, **{key: options.pop(key) for key in its & set(options)})
    if not isinstance(model, keras.Model):
        raise ValueError(f"{name_for(function)} must return a Keras model, but gave {model!r}.")
    if isinstance(model, FusionModel) or is_trained(model):
        return _from_model(model, data, **options)
    if model in _BUILT:
        raise ValueError(f"{name_for(function)} must build a new model at each call, but gave the same one again.")
    _BUILT.add(model)
    return _around(model, data, **options)


def _around(network: keras.Model, data: Dataset, **options: Any) -> OwnModel:
    with keras.saving.custom_object_scope(own_classes(network)):  # for `weights=`
        return build(OwnModel, data, network=network, **options)
