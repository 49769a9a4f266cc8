"""One training run, from a model's name and options to its best weights."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import keras

from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.tasks import task_of
from keras_mmfusion.training.calibration import calibrate
from keras_mmfusion.training.callback import RecipeCallback
from keras_mmfusion.training.devices import Devices, choose_devices
from keras_mmfusion.training.losses import loss_among, stated_loss
from keras_mmfusion.training.macro_f1 import with_macro_f1
from keras_mmfusion.training.objective import ObjectiveLogger
from keras_mmfusion.training.recipe import build_for_training, recipe_for, training_batches, validation_batches
from keras_mmfusion.training.run_folder import RunFolder, run_record
from keras_mmfusion.training.sample_weights import weighted
from keras_mmfusion.training.settings import model_settings, stated_settings
from keras_mmfusion.training.solving import is_solved, solve
from keras_mmfusion.zoo.copying import own_classes, saved_form
from keras_mmfusion.zoo.encoders.fine_tuning import reseeding
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.own_model import OwnModel
from keras_mmfusion.zoo.personalising import personal_data, shown_outputs
from keras_mmfusion.zoo.registry import Recipe
from keras_mmfusion.zoo.sources import Source, name_for


def announcer(speaks: bool) -> Callable[[str], None]:
    return partial(print, flush=True) if speaks else lambda message: None


def train_model(
    source: Source,
    data: Dataset,
    *,
    seed: int = 0,
    directory: str | os.PathLike[str] | None = None,
    devices: int = 1,
    verbose: int | None = None,
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
    **options: Any,
) -> FusionModel:
    """See `mmf.train`."""
    if devices != 1 and options.get("encoders") and keras.backend.backend() == "torch":
        raise ValueError("On torch, a model with `encoders` trains on one device. For several, use JAX or TensorFlow.")
    engine = choose_devices(devices)
    verbose = 0 if engine.rank else (1 if sys.stdout.isatty() else 2) if verbose is None else verbose
    say, name = announcer(bool(verbose)), name_for(source)
    run = _prepare(source, data, seed, {**options, "callbacks": callbacks})
    model = run.model
    engine.check(model, run.batches)
    settings = model_settings(model, run.recipe) | stated_settings(options, run.data.train)
    record = run_record(name, seed, settings, data)
    folder = None if directory is None else RunFolder(Path(directory), writes=engine.rank == 0)
    if folder and isinstance(model, OwnModel):
        saved_form(model.network)  # raises now, and not after the training
    if folder and (finished := folder.claim(record, [key for key, value in options.items() if value is not None])):
        say(finished)
        return keras.saving.load_model(folder.model, custom_objects=own_classes(model))

    where = keras.backend.backend() + (f" ({devices} devices)" if devices > 1 else "")
    doing = "Personalising" if run.personal else "Training"
    say(f"{doing} {name} ({model.count_params():,} parameters) with {where} on {data}.")
    again = partial(train_model, source, data, seed=seed, directory=directory, devices=devices, **options)
    callbacks = [] if engine.rank else list(callbacks or ())
    outcome = run.solve(callbacks) if run.is_solved else run.fit(engine, again, callbacks, folder, verbose)
    if options.get("calibrate") is not False and not run.personal:
        calibrate(model, run.data.valid)
    model.training_record = record = record | {"devices": engine.count, **outcome}
    if folder:
        folder.finish(model, record)
    engine.wait_for_all()
    return model


def _prepare(source: Source, data: Dataset, seed: int, options: Mapping[str, Any]) -> "_Run":
    recipe = recipe_for(source, data, options)
    model = build_for_training(source, data, seed, {**options, **asdict(recipe)})
    data = weighted(data, options)
    if model.transfer and model.transfer.personal:
        data, recipe = personal_data(data, model.spec), recipe_for(source, data, options, personal=True)
        if model.front:  # whose rates were set as shares of the usual one
            model = build_for_training(source, data, seed, {**options, **asdict(recipe), "sample_weight": None})
    elif model.transfer:
        data = data.like(model.spec)
    return _Run(model, data, recipe, seed, options)


@dataclass
class _Run:
    """A model that is ready to train. `solve` and `fit` give what the training record says of the outcome."""

    model: FusionModel
    data: Dataset
    recipe: Recipe
    seed: int
    options: Mapping[str, Any]

    def __post_init__(self) -> None:
        self.personal = bool(self.model.transfer and self.model.transfer.personal)
        self.valid = self.data.train if self.personal and not len(self.data.valid) else self.data.valid
        self.batches = training_batches(self.data.train, self.recipe, self.seed)
        self.validation = validation_batches(self.valid, self.recipe)
        self.model.remember(self.valid)

    @property
    def is_solved(self) -> bool:
        needs_steps = self.personal or self.options.get("loss") is not None or self.options.get("weight_decay")
        return not needs_steps and is_solved(self.model, self.data.train)

    def solve(self, callbacks: list[Any]) -> dict[str, Any]:
        """To the callbacks, that is one epoch."""
        listeners = keras.callbacks.CallbackList(callbacks, model=self.model, epochs=1, steps=1, verbose=0)
        listeners.on_train_begin()
        listeners.on_epoch_begin(0)
        logs = solve(self.model, self.data.train, self.valid)
        listeners.on_epoch_end(0, dict(logs))
        listeners.on_train_end(dict(logs))
        return {"best_epoch": 1, "history": [logs]}

    def fit(
        self, engine: Devices, again: Callable[[], Any], callbacks: list[Any], folder: RunFolder | None, verbose: int
    ) -> dict[str, Any]:
        model, say, objective = self.model, announcer(bool(verbose)), self.options.get("objective")
        shared, validation = engine.batches(model, self.batches), engine.batches(model, self.validation)
        logger = ObjectiveLogger(objective or "loss", model, self.valid)
        with with_macro_f1(model, self._loss()), engine.training(model, again) as trained:
            start = None
            if model.transfer and not model.transfer.fresh:
                start = {
                    f"val_{key}": x for key, x in trained.evaluate(validation, verbose=0, return_dict=True).items()
                }
                logger.set_model(trained)
                logger.on_epoch_end(0, start)
            callback = RecipeCallback(trained, self.recipe, len(self.valid), folder, say, objective, start)
            ours = [reseeding(self.seed, engine.rank)] if model.front or isinstance(model, OwnModel) else []
            ours += engine.callbacks(trained)
            callback.run(shared, [logger, *callbacks, *ours], validation_data=validation, verbose=verbose)
        best, history = callback.best_epoch, callback.history
        kept = f"epoch {best} of {len(history)}" if best else "the starting weights"
        split = "training" if self.valid is self.data.train else "validation"
        say(f"Keeping {kept}, the best on the {split} split.")
        return {"best_epoch": best, "history": history} | ({"start": start, "chosen_on": split} if start else {})

    def _loss(self) -> Any:
        if self.options.get("loss") is not None:
            return stated_loss(self.options["loss"], self.model.spec)
        among = self.personal and not task_of(self.model.spec).has_units
        return loss_among(shown_outputs(self.data.train), self.model.spec) if among else None
