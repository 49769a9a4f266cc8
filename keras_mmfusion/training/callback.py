"""The callback that runs the recipe: schedule, augmentation, weight averaging, best weights and checkpoints."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import keras
import numpy as np

from keras_mmfusion.layers.inner.stem import USUAL_AUGMENTED
from keras_mmfusion.metrics import higher_is_better
from keras_mmfusion.training.resuming import Resumer, state_of
from keras_mmfusion.zoo.encoders.fine_tuning import changing
from keras_mmfusion.zoo.registry import Recipe

# The share of the newest epoch in the running average of the weights.
_NEWEST = 0.5
# A training accuracy below this, and no better than validation's, means that augmentation hides the labels.
_FITS = 0.97


class Checkpoints(Protocol):
    def save_checkpoint(self, history: list[Any], groups: list[list[np.ndarray]]) -> None: ...

    def load_checkpoint(self) -> tuple[list[Any], list[list[np.ndarray]]] | None: ...


class RecipeCallback(keras.callbacks.Callback):
    """Keras's own callbacks forget their patience, best weights and dropout seeds when a run is resumed.

    Args:
        objective: The validation metric that picks the epoch, if the user names one.
        start: The validation logs of the starting weights, if they are a candidate too.
    """

    def __init__(
        self,
        model: keras.Model,
        recipe: Recipe,
        validation_size: int,
        folder: Checkpoints | None,
        say: Callable[[str], None],
        objective: str | None = None,
        start: dict[str, float] | None = None,
    ) -> None:
        super().__init__()
        self.set_model(model)
        self.recipe = recipe
        self.epochs = recipe.epochs or 1
        self.rate = recipe.learning_rate or float(model.optimizer.learning_rate.numpy())
        self.validation_size = validation_size
        self.folder = folder
        self.say = say
        self.objective = objective
        self.start = start
        self.history: list[dict[str, float]] = []
        self.best_weights = [weight.numpy() for weight in self._weights] if start else []
        self._remembered: np.ndarray | None = None
        self._average: list[np.ndarray] = []
        self._state = [*changing(model, model.variables), *model.optimizer.variables]
        if folder and (checkpoint := folder.load_checkpoint()):
            self.history, (state, self._average, self.best_weights, *others) = checkpoint
            self._remembered = others[0][0] if others else None
            for variable, value in zip(self._state, state, strict=True):
                variable.assign(value.astype(variable.dtype))
            say(f"Resuming after epoch {len(self.history)}.")

    @property
    def best_epoch(self) -> int:
        """Counted from 1, or 0 for the starting weights. By default by macro F1 or, where there is none, by loss."""
        candidates, first = ([self.start, *self.history], 0) if self.start else (self.history, 1)
        name = self.objective or ("f1_macro" if "val_f1_macro" in candidates[0] else "loss")
        scores = np.nan_to_num([logs[f"val_{name}"] for logs in candidates], nan=np.inf if name == "loss" else 0)
        if not higher_is_better(name):
            return first + int(scores.argmin())
        top = scores.max()
        # Within one standard error is a tie. A strict maximum often keeps a lucky, half-trained early epoch.
        margin = 0 if self.objective else math.sqrt(max(top * (1 - top), 0) / self.validation_size)
        return first + int(np.flatnonzero(scores >= top - margin)[-1])

    @property
    def augmented(self) -> float:
        """The share of samples to augment next: all while the model fits them, and fewer while that holds it back."""
        share = 1.0
        for logs in self.history[1:]:
            fit, held_out = logs.get("accuracy", 1), logs.get("val_accuracy", 0)
            share = max(share - 0.34, 0) if fit < min(_FITS, held_out + 0.02) else min(share + 0.17, 1)
        return share

    @property
    def done(self) -> bool:
        epochs = len(self.history)
        return epochs > 0 and (epochs >= self.epochs or epochs - self.best_epoch >= self.recipe.patience)

    def run(self, x: Any, callbacks: Sequence[Any] = (), initial_epoch: int = 0, **fit_options: Any) -> None:
        """Trains for the epochs that remain, and leaves the model with its best weights."""
        self._batches = x if hasattr(x, "epoch") else None
        if self._batches is not None:
            fit_options["shuffle"] = False  # they shuffle themselves, by an epoch number that survives resuming
        if not self.done:
            self._callbacks = callbacks
            self._rate_set = self._scheduled(len(self.history) - 1) if self.history else self.rate
            if self.history:
                callbacks = [*callbacks, Resumer(callbacks, self._remembered, len(self.history))]
            else:
                self.model.optimizer.learning_rate = self.rate
            self.model.fit(
                x,
                initial_epoch=initial_epoch + len(self.history),
                epochs=self.epochs,
                callbacks=[*callbacks, self],  # last, so that the others see the weights that were validated
                **fit_options,
            )
        self._assign(self.best_weights)
        self._augment(USUAL_AUGMENTED)
        self.model.optimizer.learning_rate = self.rate  # so that a later `fit` does not start near zero

    @property
    def _weights(self) -> list[keras.Variable]:
        """Not kept: on JAX, it is reading `self.model` that brings the variables up to date."""
        return changing(self.model, self.model.weights)

    def _assign(self, values: list[np.ndarray]) -> None:
        for weight, value in zip(self._weights, values, strict=True):
            weight.assign(value)

    def _augment(self, share: float) -> None:
        for weight in self._weights:
            if weight.name == "augmented":
                weight.assign(np.full(1, share, "float32"))

    def _scheduled(self, epoch: int) -> float:
        """The rate rises over the first tenth or so, holds, and falls to zero over the second half."""
        rising, falling = (epoch + 1) / (0.1 * self.epochs + 0.9), (self.epochs - epoch - 0.5) / (0.5 * self.epochs)
        return self.rate * min(rising, 1, falling)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        if self._batches is not None:
            self._batches.epoch = epoch
        # Once another callback has set the rate, it is that one's to set.
        ours = math.isclose(self.model.optimizer.learning_rate.numpy(), self._rate_set, rel_tol=1e-5)
        if ours and not any(isinstance(each, keras.callbacks.LearningRateScheduler) for each in self._callbacks):
            self.model.optimizer.learning_rate = self._rate_set = self._scheduled(epoch)
        self._augment(self.augmented)
        self._started = time.perf_counter()

    def on_test_begin(self, logs: Any = None) -> None:
        """Validation scores the running average, which is steadier than one epoch's weights."""
        self._trained = [weight.numpy() for weight in self._weights]
        share = max(_NEWEST, 2 / (len(self.history) + 2))
        pairs = zip(self._average or self._trained, self._trained, strict=True)
        self._average = [average + share * (newest - average) for average, newest in pairs]
        self._assign(self._average)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._assign(self._trained)
        if not math.isfinite(logs["loss"] + logs["val_loss"]):
            if not self.history:
                raise FloatingPointError("The loss is not finite in the first epoch. Try a lower learning_rate.")
            self.say(f"The loss is not finite in epoch {epoch + 1}. Stopping.")
            self.model.stop_training = True
            return
        results = {name: float(value) for name, value in logs.items()}
        self.history.append({**results, "seconds": round(time.perf_counter() - self._started, 2)})
        if self.best_epoch == len(self.history):
            self.best_weights = self._average
        if self.folder:
            state = [variable.numpy() for variable in self._state]
            groups = [state, self._average, self.best_weights, [state_of(self._callbacks)]]
            self.folder.save_checkpoint(self.history, groups)
        self.model.stop_training |= self.done
