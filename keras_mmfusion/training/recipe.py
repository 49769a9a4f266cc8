"""What one call trains: a model's name and options, turned into a recipe and a seeded model."""

from collections.abc import Mapping
from dataclasses import fields, replace
from typing import Any

import keras
import numpy as np

from keras_mmfusion import checks
from keras_mmfusion.data import Split
from keras_mmfusion.data.batches import Batches
from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.training.losses import stated_loss
from keras_mmfusion.training.objective import check_objective
from keras_mmfusion.training.sample_weights import weighted
from keras_mmfusion.zoo.encoders.fine_tuning import options_for_training, recipe_with_encoders
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.personalising import reach
from keras_mmfusion.zoo.registry import Recipe
from keras_mmfusion.zoo.sources import Source, entry_for

RECIPE_OPTIONS = tuple(field.name for field in fields(Recipe))
# The other options of `mmf.train` that are not the builder's.
TRAINING_OPTIONS = ("callbacks", "loss", "class_weight", "sample_weight", "objective", "calibrate")
# An epoch has at least about this many updates, so that validation takes a small share of the time.
_EPOCH_UPDATES = 30
_MOST_PASSES = 8
_FEW_BATCHES = 4
_FEWEST_EPOCHS = 10
_MOST_EPOCHS = 20
# Personalising has short epochs, and at most this share of the usual learning rate.
_PERSONAL_PASSES = 4
_PERSONAL_RATE = 0.25


def recipe_for(source: Source, data: Dataset, options: Mapping[str, Any], personal: bool = False) -> Recipe:
    """The model's recipe with the changes that `options` states, and with its epochs and passes for this much data."""
    stated = {key: options[key] for key in RECIPE_OPTIONS if options.get(key) is not None}
    counts: dict[str, Any] = {key: checks.positive(key, stated[key]) for key in stated if key != "learning_rate"}
    recipe = recipe_with_encoders(entry_for(source).recipe, options)
    recipe = replace(recipe, **(stated | counts))
    batches, rate = max(len(data.train) / recipe.batch_size, 1), recipe.rate_for(options.get("encoders"))
    epochs, passes = recipe.epochs, recipe.passes or 1
    if not epochs:
        most = _PERSONAL_PASSES if personal else _MOST_PASSES
        passes = recipe.passes or min(max(round(_EPOCH_UPDATES / batches), 1), most)
        epochs = max(round(recipe.updates / (passes * batches)), 1)
        if "updates" not in stated:
            epochs = _FEWEST_EPOCHS if personal else min(max(epochs, _FEWEST_EPOCHS), _MOST_EPOCHS)
    if personal and "learning_rate" not in stated:
        updates = epochs * -(-passes * len(data.train) // recipe.batch_size)
        rate *= min(reach(data.train) / updates, _PERSONAL_RATE)
    return replace(recipe, epochs=epochs, passes=passes, learning_rate=rate)


def training_batches(split: Split, recipe: Recipe, seed: int) -> Batches:
    """An epoch's passes. A backend that compiles takes seconds for each shape, so there are as few as can be."""
    rows, size = np.tile(np.arange(len(split)), recipe.passes or 1), recipe.batch_size
    if len(rows) > _FEW_BATCHES * size:  # a few samples come twice, to fill the last batch
        rows = np.append(rows, np.random.default_rng(seed).permutation(rows)[: -len(rows) % size])
    return Batches(split.select(rows).require_samples().require_labels(), size, True, seed, uses=recipe.epochs)


def validation_batches(split: Split, recipe: Recipe) -> Batches:
    """Larger, since nothing is kept for a backward pass; and by length, since their order does not matter."""
    size, split = recipe.batch_size, replace(split, weights=None)
    even = (x for x in range(_FEW_BATCHES * size, size - 1, -1) if x >= len(split) or len(split) % x == 0)
    return Batches(split.require_samples().require_labels(), next(even, 2 * size), True, 0, uses=1)


def build_for_training(source: Source, data: Dataset, seed: int, options: Mapping[str, Any]) -> FusionModel:
    """`options` holds any of those of `mmf.train` that shape the result. Each is checked."""
    if not options.get("include_top", True):
        raise ValueError("Training needs the model's top: leave out include_top=False.")
    _check_training_options(data, options)
    learning_rate = recipe_for(source, data, options).learning_rate
    builder_options = {key: value for key, value in options.items() if key not in RECIPE_OPTIONS + TRAINING_OPTIONS}
    if options.get("class_weight") is not None:
        builder_options["rare_classes"] = 0.0
    keras.utils.set_random_seed(seed)
    builder_options = options_for_training(builder_options, data.spec, seed)
    model = entry_for(source).builder(weighted(data, options), learning_rate=learning_rate, **builder_options)
    model.optimizer.build(model.trainable_variables)  # so that a checkpoint has somewhere to go
    return model


def _check_training_options(data: Dataset, options: Mapping[str, Any]) -> None:
    data.train.require_samples().require_labels()
    callbacks = options.get("callbacks") or []
    if not isinstance(callbacks, list | tuple) or not all(isinstance(x, keras.callbacks.Callback) for x in callbacks):
        raise ValueError(f"`callbacks` must be a list of Keras callbacks, but is {callbacks!r}.")
    if options.get("loss") is not None:
        stated_loss(options["loss"], data.spec)
    if options.get("objective") is not None:
        check_objective(options["objective"], data.valid if len(data.valid) else data.train)
    if options.get("calibrate") is not None:
        checks.flag("calibrate", options["calibrate"])
