"""Several models on one dataset: which options are whose, and which models take the data at all."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.layers.base import constructor_arguments
from keras_mmfusion.training.auto import AUTO
from keras_mmfusion.training.recipe import RECIPE_OPTIONS, build_for_training
from keras_mmfusion.zoo.building import build
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.registry import lookup


class RefusalError(ValueError):
    """A model cannot take this data."""


def model_names(names: str | Sequence[str]) -> list[str]:
    names = list(dict.fromkeys([names] if isinstance(names, str) else names))
    if not names:
        raise ValueError("Name at least one model of `zoo.list_models()`.")
    for name in names:
        lookup(name)
    return names


def arguments_of(name: Any, data: Dataset) -> list[str]:
    """The options of a model's builder and class, without those that `train` takes for every model."""
    if name == AUTO:
        return ["seconds"]
    entry = lookup(name)
    try:
        cls = entry.model_class(data)
    except (ValueError, TypeError):  # it refuses the data, or needs an option: `try_build` says which
        cls = FusionModel
    own = [p.name for p in inspect.signature(entry.builder).parameters.values() if p.kind != p.VAR_KEYWORD][1:]
    common = {*RECIPE_OPTIONS, *inspect.signature(build).parameters}
    return [option for option in (*own, *constructor_arguments(cls)) if option not in common]


def share_out(arguments: Mapping[str, Sequence[str]], options: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Each model's options. "depth" goes to those whose `arguments` have it, and "mult/depth" to that model alone."""
    names = list(arguments)
    shares: dict[str, dict[str, Any]] = {name: {} for name in names}
    for key in sorted(options, key=lambda key: "/" in key):
        owner, _, option = key.rpartition("/")
        if owner and owner not in names:
            raise ValueError(f"The option {key!r} is for {owner!r}, but the models are {names}.")
        # What no class names is the recipe's or a mistake, and goes to all so that a mistake is reported.
        for name in [owner] if owner else [name for name in names if option in arguments[name]] or names:
            shares[name][option] = options[key]
    return shares


def try_build(name: str, data: Dataset, options: Mapping[str, Any]) -> FusionModel:
    """Raises `RefusalError` if the data is at fault, and a plain `ValueError` if the options are."""
    try:
        return build_for_training(name, data, 0, options)
    except ValueError as error:
        try:
            build_for_training(name, data, 0, {})
        except ValueError:
            raise RefusalError(str(error)) from error
        raise


def check_candidate(model: Any, datasets: Sequence[Dataset], options: Mapping[str, Any]) -> None:
    """Raises now what would otherwise be found after hours of other runs."""
    if model != AUTO:
        try_build(model, datasets[0], options)


def name_for(model: Any) -> str:
    return model
