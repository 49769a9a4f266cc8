"""The callback that runs the recipe: schedule, weight averaging, early stopping, best weights and checkpoints."""

import math
import time
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_mmfusion.data.batches import Batches
from keras_mmfusion.workflows.run_folder import RunFolder
from keras_mmfusion.zoo.registry import Recipe

# The share of the newest epoch in the running average of the weights.
_NEWEST = 0.25


class Supervisor(keras.callbacks.Callback):
    """Keras's own callbacks forget their patience, best weights and dropout seeds when a run is resumed."""

    def __init__(
        self,
        model: keras.Model,
        recipe: Recipe,
        batches: Batches,
        validation_size: int,
        folder: RunFolder | None,
        say: Callable[[str], None],
    ) -> None:
        super().__init__()
        self.set_model(model)
        self.recipe = recipe
        self.batches = batches
        self.validation_size = validation_size
        self.folder = folder
        self.say = say
        self.history: list[dict[str, float]] = []
        self.best_weights: list[np.ndarray] = []
        self._average: list[np.ndarray] = []
        model.optimizer.build(model.trainable_variables)
        self._state = [*model.variables, *model.optimizer.variables]
        if folder and folder.checkpoint.exists():
            self.history, groups = folder.load_checkpoint()
            state, self._average, self.best_weights = groups
            for variable, value in zip(self._state, state, strict=True):
                variable.assign(value.astype(variable.dtype))
            say(f"Resuming after epoch {len(self.history)}.")

    @property
    def best_epoch(self) -> int:
        """Counted from 1: the lowest validation loss; for classes, the last epoch tied for the best accuracy."""
        if self.batches.split.spec.task != "classification":
            return 1 + int(np.argmin([logs["val_loss"] for logs in self.history]))
        # Within one standard error is a tie. A strict maximum often keeps a lucky, half-trained early epoch.
        accuracy = np.array([logs["val_accuracy"] for logs in self.history])
        top = accuracy.max()
        return 1 + int(np.flatnonzero(accuracy >= top - math.sqrt(top * (1 - top) / self.validation_size))[-1])

    @property
    def done(self) -> bool:
        epochs = len(self.history)
        return epochs > 0 and (epochs >= self.recipe.epochs or epochs - self.best_epoch >= self.recipe.patience)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.batches.epoch = epoch
        cosine = (1 + math.cos(math.pi * epoch / self.recipe.epochs)) / 2
        self.model.optimizer.learning_rate = self.recipe.learning_rate * cosine
        self._started = time.perf_counter()

    def on_test_begin(self, logs: Any = None) -> None:
        """Validation scores the running average, which is steadier than one epoch's weights."""
        self._trained = self.model.get_weights()
        share = max(_NEWEST, 2 / (len(self.history) + 2))
        pairs = zip(self._average or self._trained, self._trained, strict=True)
        self._average = [average + share * (newest - average) for average, newest in pairs]
        self.model.set_weights(self._average)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.model.set_weights(self._trained)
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
            self.folder.save_checkpoint(self.history, [state, self._average, self.best_weights])
        self.model.stop_training = self.done
