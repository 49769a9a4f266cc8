"""Several models on one dataset: which options are whose, and which models take the data at all."""

import inspect
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import keras

from keras_mmfusion.data import provenance
from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.layers.base import constructor_arguments
from keras_mmfusion.training.recipe import RECIPE_OPTIONS, TRAINING_OPTIONS, build_for_training
from keras_mmfusion.zoo.building import build
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.presets import AUTO
from keras_mmfusion.zoo.registry import lookup
from keras_mmfusion.zoo.sources import Source, entry_for, is_trained


class RefusalError(ValueError):
    """A model cannot take this data."""


def model_names(names: str | Sequence[str]) -> list[str]:
    names = list(dict.fromkeys([names] if isinstance(names, str) else names))
    if not names:
        raise ValueError("Name at least one model of `zoo.list_models()`.")
    for name in names:
        lookup(name)
    return names


def arguments_of(model: Source, data: Dataset) -> list[str]:
    """The options of a model's builder and class, without those that `train` takes for every model."""
    if model == AUTO:
        return ["seconds"]
    entry = entry_for(model)
    try:
        cls = entry.model_class(data)
    except (ValueError, TypeError):  # it refuses the data, or needs an option: `try_build` says which
        cls = FusionModel
    builder = entry.builder if isinstance(model, str | keras.Model) else model
    own = [p.name for p in inspect.signature(builder).parameters.values() if p.kind != p.VAR_KEYWORD]
    common = {*RECIPE_OPTIONS, *TRAINING_OPTIONS, *inspect.signature(build).parameters}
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


def try_build(model: Source, data: Dataset, options: Mapping[str, Any]) -> FusionModel:
    """Raises `RefusalError` if the data is at fault, and a plain `ValueError` if the options are."""
    try:
        return build_for_training(model, data, 0, options)
    except ValueError as error:
        try:
            build_for_training(model, data, 0, {})
        except ValueError:
            raise RefusalError(str(error)) from error
        raise


def check_candidate(model: Source, datasets: Sequence[Dataset], options: Mapping[str, Any]) -> None:
    """Raises now what would otherwise be found after hours of other runs, or never."""
    pretrained = options.get("weights") is not None or (isinstance(model, keras.Model) and is_trained(model))
    if pretrained and len(datasets) > 1:
        _check_unseen([try_build(model, data, options).provenance or {} for data in datasets], datasets)
    elif pretrained or model != AUTO:
        try_build(model, datasets[0], options)


def _check_unseen(records: Sequence[provenance.Record], datasets: Sequence[Dataset]) -> None:
    """Every sample is held out in some fold, so starting weights must have seen none."""
    if seen := sum(provenance.seen(x, None, data.test).sum() for x, data in zip(records, datasets, strict=True)):
        raise ValueError(
            f"The starting weights were trained or chosen on {seen} of these samples, or on their groups, so the "
            "folds would be scored on what the model has seen. Start from an untrained model, or give new data."
        )
    if len({record.get("salt") for record in records}) > 1:  # each fold began a record of its own
        warnings.warn(
            "The starting weights do not record their training data. If it included any of these samples or people, "
            "the folds' scores are too high.",
            stacklevel=4,
        )
