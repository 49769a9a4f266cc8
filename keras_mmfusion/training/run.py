"""One training run, from a model's name and options to its best weights."""

import os
import platform
import sys
from dataclasses import asdict
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.training.callback import RecipeCallback
from keras_mmfusion.training.code_hash import code_hash
from keras_mmfusion.training.devices import choose_devices
from keras_mmfusion.training.recipe import build_for_training, recipe_for
from keras_mmfusion.training.run_folder import RunFolder, as_json
from keras_mmfusion.version import __version__
from keras_mmfusion.zoo.encoders.fine_tuning import reseeding
from keras_mmfusion.zoo.encoders.state import summaries
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.registry import Recipe


def train_model(
    name: str,
    data: Dataset,
    *,
    seed: int = 0,
    directory: str | os.PathLike[str] | None = None,
    devices: int = 1,
    verbose: int | None = None,
    **builder_options: Any,
) -> FusionModel:
    """See `mmf.train`."""
    recipe = recipe_for(name, data, builder_options)
    options = {**builder_options, **asdict(recipe)}
    if devices != 1 and options.get("encoders") and keras.backend.backend() == "torch":
        raise ValueError("On torch, a model with `encoders` trains on one device. For several, use JAX or TensorFlow.")
    engine = choose_devices(devices)
    verbose = 0 if engine.rank else (1 if sys.stdout.isatty() else 2) if verbose is None else verbose

    def say(message: str) -> None:
        if verbose:
            print(message, flush=True)

    batches = data.train.batches(recipe.batch_size, seed=seed)
    validation = data.valid.batches(recipe.batch_size)
    model = build_for_training(name, data, seed, options)
    model.remember(data.valid)
    engine.check(model, batches)
    record = _record(name, model, recipe, seed, data)
    folder = None if directory is None else RunFolder(Path(directory), writes=engine.rank == 0)
    if folder:
        folder.claim(record)
        if folder.model.exists():
            say(f"This run has finished already: loading '{folder.model}'.")
            return keras.saving.load_model(folder.model)

    where = keras.backend.backend() + (f" ({devices} devices)" if devices > 1 else "")
    say(f"Training {name} ({model.count_params():,} parameters) with {where} on {data}.")
    if "strides" not in builder_options and not model.transfer and max(model.strides) > 1:
        strides = dict(zip(model.spec.streams, model.strides, strict=True))
        say(f"The streams are long, so the strides are {strides}. Set strides=1 to keep every step.")
    shared, shared_validation = engine.batches(model, batches), engine.batches(model, validation)
    again = partial(train_model, name, data, seed=seed, directory=directory, devices=devices, **options)
    with engine.training(model, again) as trained:
        callback = RecipeCallback(trained, recipe, data.spec.task, len(data.valid), folder, say)
        callbacks = [*engine.callbacks(trained), *([reseeding(seed, engine.rank)] if model.front else [])]
        callback.run(shared, callbacks, validation_data=shared_validation, verbose=verbose)
    say(f"Keeping epoch {callback.best_epoch} of {len(callback.history)}, the best on the validation split.")
    record |= {"devices": engine.count, "best_epoch": callback.best_epoch, "history": callback.history}
    model.training_record = record
    if folder:
        folder.finish(model, record)
    engine.wait_for_all()
    return model


def _record(name: str, model: FusionModel, recipe: Recipe, seed: int, data: Dataset) -> dict[str, Any]:
    backend = keras.backend.backend()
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
    record = {
        "settings": {"model": name, "seed": seed, "backend": backend, **asdict(recipe), **accumulation, **options},
        "data_hash": data.fingerprint(),
        "versions": {
            "keras_mmfusion": __version__,
            "keras": keras.__version__,
            backend: import_module(backend).__version__,
            "numpy": np.__version__,
            "python": platform.python_version(),
        },
    }
    return as_json(record)
