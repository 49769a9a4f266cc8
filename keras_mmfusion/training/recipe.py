"""What one call trains: a model's name and options, turned into a recipe and a seeded model."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import keras

from keras_mmfusion import checks
from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.zoo.encoders.fine_tuning import options_for_training, recipe_with_encoders
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.registry import Recipe, lookup

RECIPE_OPTIONS = tuple(field.name for field in fields(Recipe))
_USUAL = {"strides": "auto", "balance": True}
# A smaller training set gets two or three times the epochs, or it would stop after too few updates.
_USUAL_SAMPLES = 1280


def recipe_for(name: str, data: Dataset, options: Mapping[str, Any]) -> Recipe:
    """The model's recipe for this much data, with the changes that `options` states."""
    recipe = lookup(name).recipe
    factor = min(max(round(_USUAL_SAMPLES / max(len(data.train), 1)), 1), 3)
    recipe = replace(recipe, epochs=factor * recipe.epochs, patience=factor * recipe.patience)
    stated = {key: options[key] for key in RECIPE_OPTIONS if options.get(key) is not None}
    counts: dict[str, Any] = {key: checks.positive(key, stated[key]) for key in stated if key != "learning_rate"}
    return replace(recipe_with_encoders(recipe, options), **(stated | counts))


def build_for_training(name: str, data: Dataset, seed: int, options: Mapping[str, Any]) -> FusionModel:
    """`options` holds those of the recipe and those of the builder."""
    if not options.get("include_top", True):
        raise ValueError("Training needs the model's top: leave out include_top=False.")
    learning_rate = recipe_for(name, data, options).learning_rate
    builder_options = {key: value for key, value in options.items() if key not in RECIPE_OPTIONS}
    keras.utils.set_random_seed(seed)
    builder_options = options_for_training(builder_options, data.spec, seed)
    usual = _USUAL if options.get("weights") is None else {}  # a preset has its own
    model = lookup(name).builder(data, learning_rate=learning_rate, **usual | builder_options)
    model.optimizer.build(model.trainable_variables)  # so that a checkpoint has somewhere to go
    return model
