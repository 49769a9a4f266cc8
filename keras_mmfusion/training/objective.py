"""The validation metric by which a run picks its epoch, where the user names one."""

import math
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from keras_mmfusion import checks
from keras_mmfusion.data import Split
from keras_mmfusion.inference.scoring import Scorer, score
from keras_mmfusion.metrics import higher_is_better
from keras_mmfusion.zoo.fusion_model import FusionModel


def check_objective(objective: Any, valid: Split) -> None:
    """Among the metrics that this split has, as made-up outputs show."""
    targets = valid.require_samples().target_rows()
    outputs = np.random.default_rng(0).random((len(targets), valid.spec.num_outputs))
    names = Scorer.of(valid, per_output="/" in str(objective))(targets, outputs)
    checks.one_of("objective", objective, ["loss", *(name for name in names if higher_is_better(name) is not None)])


def kept_logs(record: Mapping[str, Any]) -> dict[str, float]:
    """From a training record, the logs of the epoch that was kept, or of the starting weights."""
    return [record.get("start"), *record["history"]][record["best_epoch"]]


class ObjectiveLogger(keras.callbacks.Callback):
    """Adds a metric that Keras does not compute to each epoch's logs, in time for the other callbacks."""

    def __init__(self, objective: str, original: FusionModel, valid: Split) -> None:
        super().__init__()
        self.objective = objective
        self.original = original
        self.valid = valid

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        key = f"val_{self.objective}"
        if key in logs or not math.isfinite(logs["val_loss"]):
            return
        # On JAX, it is reading `self.model` that brings the variables up to date.
        if self.model is not self.original:
            self.model.copy_to(self.original)
        logs[key] = score(self.original, self.valid, per_output="/" in key).scores[self.objective]
