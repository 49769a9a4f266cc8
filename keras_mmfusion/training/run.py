"""One training run, from a model's name and options to its best weights."""

import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import keras

from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.training.callback import RecipeCallback
from keras_mmfusion.training.code_hash import code_hash
from keras_mmfusion.training.devices import choose_devices
from keras_mmfusion.training.macro_f1 import with_macro_f1
from keras_mmfusion.training.recipe import build_for_training, recipe_for, training_batches, validation_batches
from keras_mmfusion.training.run_folder import RunFolder, run_record
from keras_mmfusion.training.solving import is_solved, solve
from keras_mmfusion.zoo.encoders.fine_tuning import reseeding
from keras_mmfusion.zoo.encoders.state import summaries
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.registry import Recipe


def announcer(speaks: bool) -> Callable[[str], None]:
    return partial(print, flush=True) if speaks else lambda message: None


def train_model(
    name: str,
    data: Dataset,
    *,
    seed: int = 0,
    directory: str | os.PathLike[str] | None = None,
    devices: int = 1,
    verbose: int | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    **builder_options: Any,
) -> FusionModel:
    """See `mmf.train`."""
    stated = [key for key, value in builder_options.items() if value is not None]
    recipe = recipe_for(name, data, builder_options)
    options = {**builder_options, **asdict(recipe)}
    if devices != 1 and options.get("encoders") and keras.backend.backend() == "torch":
        raise ValueError("On torch, a model with `encoders` trains on one device. For several, use JAX or TensorFlow.")
    engine = choose_devices(devices)
    verbose = 0 if engine.rank else (1 if sys.stdout.isatty() else 2) if verbose is None else verbose
    say = announcer(bool(verbose))
    batches = training_batches(data.train, recipe, seed)
    validation = validation_batches(data.valid, recipe)
    model = build_for_training(name, data, seed, options)
    model.remember(data.valid)
    engine.check(model, batches)
    record = _record(name, model, recipe, seed, data)
    folder = None if directory is None else RunFolder(Path(directory), writes=engine.rank == 0)
    if folder and (finished := folder.claim(record, stated)):
        say(finished)
        return keras.saving.load_model(folder.model)

    where = keras.backend.backend() + (f" ({devices} devices)" if devices > 1 else "")
    say(f"Training {name} ({model.count_params():,} parameters) with {where} on {data}.")
    if is_solved(model, data.train):
        history, best_epoch = [solve(model, data.train, data.valid)], 1
    else:
        shared, shared_validation = engine.batches(model, batches), engine.batches(model, validation)
        again = partial(train_model, name, data, seed=seed, directory=directory, devices=devices, **builder_options)
        with with_macro_f1(model), engine.training(model, again) as trained:
            callback = RecipeCallback(trained, recipe, len(data.valid), folder, say)
            others = [*callbacks, *engine.callbacks(trained), *([reseeding(seed, engine.rank)] if model.front else [])]
            callback.run(shared, others, validation_data=shared_validation, verbose=verbose)
        history, best_epoch = callback.history, callback.best_epoch
        say(f"Keeping epoch {best_epoch} of {len(history)}, the best on the validation split.")
    record |= {"devices": engine.count, "best_epoch": best_epoch, "history": history}
    model.training_record = record
    if folder:
        folder.finish(model, record)
    engine.wait_for_all()
    return model


def _record(name: str, model: FusionModel, recipe: Recipe, seed: int, data: Dataset) -> dict[str, Any]:
    options = {
        key: value for key, value in model.get_config().items() if key not in ("name", "training_record", "provenance")
    }
    if model.front:
        shares = {key: getattr(model.optimizer, key) for key in ("encoder_share", "lora_share")}
        options |= {"encoders": summaries(model.backbones), **shares}
    if model.transfer:
        options["weights"] = model.transfer.sha256
    if code := code_hash(type(model)):
        options["code"] = code
    accumulation = {"gradient_accumulation_steps": model.optimizer.gradient_accumulation_steps}
    return run_record(name, seed, {**asdict(recipe), **accumulation, **options}, data)
