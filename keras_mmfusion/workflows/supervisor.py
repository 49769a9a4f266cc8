"""The callback that runs the recipe: schedule, early stopping, best weights and checkpoints."""

import math
import time
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_mmfusion.data.batches import Batches
from keras_mmfusion.workflows.run_folder import RunFolder
from keras_mmfusion.zoo.registry import Recipe


class Supervisor(keras.callbacks.Callback):
    """Keras's own callbacks forget their patience, best weights and dropout seeds when a run is resumed."""

    def __init__(
        self, model: keras.Model, recipe: Recipe, batches: Batches, folder: RunFolder | None, say: Callable[[str], None]
    ) -> None:
        super().__init__()
        self.set_model(model)
        self.recipe = recipe
        self.batches = batches
        self.folder = folder
        self.say = say
        self.history: list[dict[str, float]] = []
        self.best_weights: list[np.ndarray] = []
        model.optimizer.build(model.trainable_variables)
        self._state = [*model.variables, *model.optimizer.variables]
        if folder and folder.checkpoint.exists():
            state, self.best_weights, self.history = folder.load_checkpoint()
            for variable, value in zip(self._state, state, strict=True):
                variable.assign(value.astype(variable.dtype))
            say(f"Resuming after epoch {len(self.history)}.")

    @property
    def best_epoch(self) -> int:
        """Counted from 1: the highest validation accuracy for classes, and then the lowest validation loss."""
        by_accuracy = self.batches.split.spec.task == "classification"
        ranks = [(-logs["val_accuracy"] if by_accuracy else 0, logs["val_loss"]) for logs in self.history]
        return 1 + ranks.index(min(ranks))

    @property
    def done(self) -> bool:
        epochs = len(self.history)
        return epochs > 0 and (epochs >= self.recipe.epochs or epochs - self.best_epoch >= self.recipe.patience)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.batches.epoch = epoch
        cosine = (1 + math.cos(math.pi * epoch / self.recipe.epochs)) / 2
        self.model.optimizer.learning_rate = self.recipe.learning_rate * cosine
        self._started = time.perf_counter()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not math.isfinite(logs["loss"] + logs["val_loss"]):
            if not self.history:
                raise FloatingPointError("The loss is not finite in the first epoch. Try a lower learning_rate.")
            self.say(f"The loss is not finite in epoch {epoch + 1}. Stopping.")
            self.model.stop_training = True
            return
        results = {name: float(value) for name, value in logs.items()}
        self.history.append({**results, "seconds": round(time.perf_counter() - self._started, 2)})
        if self.best_epoch == len(self.history):
            self.best_weights = self.model.get_weights()
        if self.folder:
            state = [variable.numpy() for variable in self._state]
            self.folder.save_checkpoint(state, self.best_weights, self.history)
        self.model.stop_training = self.done
