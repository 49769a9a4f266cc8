"""The zoo as a KerasTuner hypermodel. `search_space` makes one."""

import json
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import keras_tuner
import numpy as np
from keras_tuner import HyperParameters
from keras_tuner.src.engine.tuner_utils import SaveBestEpoch

from keras_mmfusion.data.batches import Batches
from keras_mmfusion.data.dataset import Dataset, Split
from keras_mmfusion.training.callback import RecipeCallback
from keras_mmfusion.training.macro_f1 import with_macro_f1
from keras_mmfusion.training.recipe import (
    RECIPE_OPTIONS,
    TRAINING_OPTIONS,
    build_for_training,
    recipe_for,
    training_batches,
    validation_batches,
)
from keras_mmfusion.training.solving import is_solved, solve
from keras_mmfusion.tuning.candidates import RefusalError, arguments_of, model_names, share_out, try_build
from keras_mmfusion.zoo.closed_form import ClosedFormModel
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.registry import Recipe, lookup


@dataclass(frozen=True)
class Around:
    """A range on a log scale, from the default over `factor` to the default times it."""

    default: float
    factor: float

    def declare(self, hp: HyperParameters, key: str) -> None:
        hp.Float(key, self.default / self.factor, self.default * self.factor, sampling="log", default=self.default)

    def read(self, label: Any) -> Any:
        return float(label)


class OneOf:
    """Values, the default first. KerasTuner's choices are of one plain type, so others go in as JSON text."""

    def __init__(self, key: str, values: Any) -> None:
        if isinstance(values, str) or not isinstance(values, Sequence | np.ndarray) or not len(values):
            raise ValueError(f"The space of {key!r} must be a list of values to try, but is {values!r}.")
        values = [value.item() if isinstance(value, np.generic) else value for value in values]
        types = {type(value) for value in values}
        if types == {int, float}:
            labels: list[Any] = [float(value) for value in values]
        else:
            labels = values if types in ({int}, {float}, {str}, {bool}) else [json.dumps(value) for value in values]
        self.values = dict(zip(labels, values, strict=True))
        self.default = values[0]

    def declare(self, hp: HyperParameters, key: str) -> None:
        labels = list(self.values)
        if len(labels) == 1:
            hp.Fixed(key, labels[0])
        elif isinstance(labels[0], bool):
            hp.Boolean(key, default=labels[0])
        else:  # in order, because a Bayesian search takes neighbours to be alike
            hp.Choice(key, labels if isinstance(labels[0], str) else sorted(labels), default=labels[0])

    def read(self, label: Any) -> Any:
        return self.values.get(label, label)


def _entries(name: str, model: FusionModel, recipe: Recipe, stated: Mapping[str, OneOf]) -> dict[str, Around | OneOf]:
    """The model's own choices, and those that all models share, around the defaults of `model` and `recipe`."""
    own = lookup(name).choices(model.spec)
    if isinstance(model, ClosedFormModel):  # which has no updates to tune
        return {**{key: OneOf(key, values) for key, values in own.items()}, **stated}
    size = recipe.batch_size
    shared = {
        "batch_size": (size, max(size // 2, 1), size * 2),
        "stream_dropout": (model.stream_dropout, 0.0, 0.15, 0.3, 0.5),
        "offset_noise": (model.offset_noise, 0.0, 0.1, 0.3),
    }
    if model.stem.convolved:
        shared["stem_width"] = (model.stem_width, 16, 32, 64)
    if not model.stream_dropout:  # a model that turns it off has no use for it
        del shared["stream_dropout"]
    entries = {key: OneOf(key, values) for key, values in {**own, **shared, **own}.items()}
    return {**entries, "learning_rate": Around(recipe.rate_for(), 4), **stated}


class SearchSpace(keras_tuner.HyperModel):
    """Builds and fits a trial as `mmf.train` would. See `search_space` for the arguments.

    Attributes:
        entries: For each model, what is searched.
        stated: For each model, the part of that which the user gave.
        fixed: For each model, the options that are not searched.
    """

    def __init__(
        self,
        name: str | Sequence[str],
        data: Dataset,
        space: Mapping[str, Sequence[Any]],
        seed: int,
        options: Mapping[str, Any],
    ) -> None:
        super().__init__()
        names = model_names(name)
        if not isinstance(data, Dataset):
            raise ValueError(f"Give a Dataset, from `mmf.data.from_arrays` or `load`, not a {type(data).__name__}.")
        if both := sorted(set(space) & set(options)):
            raise ValueError(f"{both} cannot be both fixed and searched.")
        self.data = replace(data, test=data.test.select(np.arange(0)))
        self.seed = seed
        self.several = len(names) > 1
        self.arguments = {model: arguments_of(model, self.data) for model in names}
        self.fixed = share_out(self.arguments, options)
        self.classes: dict[str, type] = {}
        self.entries: dict[str, dict[str, Around | OneOf]] = {}
        self._executions: WeakKeyDictionary[HyperParameters, int] = WeakKeyDictionary()
        self.stated = share_out(self.arguments, {key: OneOf(key, values) for key, values in space.items()})
        for model, stated in self.stated.items():
            first = {key: entry.default for key, entry in stated.items()} | self.fixed[model]
            try:
                built = try_build(model, self.data, first)
                entries = _entries(model, built, recipe_for(model, self.data, first), stated)
            except RefusalError as refusal:
                if not self.several:
                    raise
                warnings.warn(f"{model} is left out of the search. {refusal}", stacklevel=3)
            else:
                self.classes[model] = type(built)
                self.entries[model] = {key: entry for key, entry in entries.items() if key not in self.fixed[model]}
        if not self.entries:
            raise ValueError(f"None of {names} can take this data.")

    def declare_hyperparameters(self, hp: HyperParameters) -> None:
        """Adds the entries that `hp` does not have yet, so that a user's own take their place."""
        taken = {entry.name for entry in hp.space}
        if not self.several:
            (entries,) = self.entries.values()
            for key in entries:
                if key not in taken:
                    entries[key].declare(hp, key)
            return
        if "model" not in taken:
            hp.Choice("model", list(self.entries))
        for model, entries in self.entries.items():
            for key in entries:
                if not {key, f"{model}/{key}"} & taken:
                    with hp.conditional_scope("model", [model]):
                        entries[key].declare(hp, f"{model}/{key}")

    def defaults(self, model: str) -> dict[str, Any]:
        """The values of a model's default trial."""
        hp = HyperParameters()
        if self.several:
            hp.Choice("model", list(self.entries), default=model)
        self.declare_hyperparameters(hp)
        return hp.values

    def settings(self, hp: HyperParameters) -> tuple[str, dict[str, Any]]:
        """A trial's model and its options, for `mmf.train`."""
        self.declare_hyperparameters(hp)
        return self.declared_settings(hp)

    def declared_settings(self, hp: HyperParameters) -> tuple[str, dict[str, Any]]:
        """From only what `hp` holds, which for an earlier version's trial is not today's space."""
        model = hp["model"] if self.several else next(iter(self.entries))
        entries, options = self.entries[model], {}
        for key in dict.fromkeys([*entries, *RECIPE_OPTIONS, *self.arguments[model]]):
            if found := [hp[label] for label in (f"{model}/{key}", key) if label in hp]:
                options[key] = entries[key].read(found[0]) if key in entries else found[0]
        return model, {**options, **self.fixed[model]}

    def build(self, hp: HyperParameters) -> FusionModel:
        name, options = self.settings(hp)
        return build_for_training(name, self.data, self._seed(hp), options)

    def fit(self, hp: HyperParameters, model: FusionModel, x: Any = None, y: Any = None, **kwargs: Any) -> Any:
        """Takes the arguments of `model.fit`, and needs none. Returns the logs of the epoch that is kept."""
        name, options = self.settings(hp)
        if unused := sorted(set(options) & set(TRAINING_OPTIONS)):
            raise ValueError(f"{unused} take effect in `mmf.tune`, but not with a tuner of your own.")
        stated = {key: kwargs.pop(key) for key in ("epochs", "patience") if key in kwargs}
        data = x if isinstance(x, Dataset) else self.data
        recipe = recipe_for(name, data, options | stated)
        x = data.train if x is None or x is data else x
        train, x = getattr(x, "split", x), _rebatched(x, recipe, self._seed(hp))
        if y is not None:
            kwargs = {"y": y, "batch_size": recipe.batch_size, **kwargs}
        validation = kwargs.pop("validation_data", None)
        if validation is None and not kwargs.get("validation_split"):
            validation = data.valid
        if isinstance(validation, Batches | Split):
            validation = validation_batches(getattr(validation, "split", validation), recipe)
        size = len(validation.split if isinstance(validation, Batches) else data.valid)
        size = len(validation[1]) if isinstance(validation, tuple | list) else max(size, 1)

        # The tuner's checkpoint would pick an epoch by its own rule, so it is shown only the recipe's pick.
        callbacks = kwargs.pop("callbacks", None) or []
        savers = [callback for callback in callbacks if isinstance(callback, SaveBestEpoch)]
        if isinstance(train, Split) and isinstance(validation, Batches) and is_solved(model, train):
            logs, epoch = solve(model, train, validation.split), 0
        else:
            with with_macro_f1(model):
                callback = RecipeCallback(model, recipe, size, None, warnings.warn)
                callback.run(
                    x, [each for each in callbacks if each not in savers], validation_data=validation, **kwargs
                )
            logs, epoch = callback.history[callback.best_epoch - 1], callback.best_epoch - 1
        for saver in savers:
            saver.set_model(model)
            saver.on_epoch_end(epoch, logs)
        self._executions[hp] = self._executions.get(hp, 0) + 1
        return logs

    def _seed(self, hp: HyperParameters) -> int:
        """With one seed, a tuner's `executions_per_trial` would only repeat a run."""
        return self.seed + self._executions.get(hp, 0)


def _rebatched(x: Any, recipe: Recipe, seed: int) -> Any:
    """The batch size is searched, so batches are made anew at the trial's."""
    if not isinstance(x, Batches):
        return training_batches(x, recipe, seed) if isinstance(x, Split) else x
    return training_batches(x.split, recipe, seed) if x.shuffle else x.split.batches(recipe.batch_size, shuffle=False)
