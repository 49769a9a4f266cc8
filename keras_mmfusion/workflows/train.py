"""Trains a zoo model with its tested recipe."""

import os
from functools import partial
from typing import Any

from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.data.loading import as_dataset
from keras_mmfusion.training.auto import AUTO, train_auto
from keras_mmfusion.training.run import train_model
from keras_mmfusion.zoo.fusion_model import FusionModel


def train(
    name: str,
    data: Dataset | str | os.PathLike[str],
    *,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    patience: int | None = None,
    seed: int = 0,
    directory: str | os.PathLike[str] | None = None,
    devices: int = 1,
    verbose: int | None = None,
    **builder_options: Any,
) -> FusionModel:
    """Trains a model, and returns it with the averaged weights of its best epoch on the validation split.

    Args:
        name: One of `zoo.list_models()`; or "auto", which trains several unlike models and blends them.
        data: A dataset, or what `data.load` takes. Its test split is not used.
        epochs, batch_size, learning_rate: The defaults are the model's own. The epochs are enough for about
            500 updates, or `updates`, and at least 10.
        patience: Stop after this many epochs without a better one.
        seed: Seeds Python, NumPy and the backend, and so the weights, dropout and the batches.
        directory: Where to keep `run.json`, a checkpoint after each epoch, and `model.keras`. The same call
            resumes an interrupted run, or loads a finished one. Other data or settings are refused.
        devices: The number of devices that share each batch. It must divide `batch_size`.
        verbose: 0 is silent, 1 shows a progress bar, and 2 a line an epoch. The default suits the terminal.
        **builder_options: For the model's builder. `encoders` are copied, so yours stay as they are; the trained
            ones are the result's `backbones`. "auto" takes only `seconds`, its time budget: by default 120, and
            more for over 4,000 training samples.
    """
    stated: dict[str, Any] = {
        "epochs": epochs,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "patience": patience,
    }
    place: dict[str, Any] = {"directory": directory, "devices": devices, "verbose": verbose}
    run: Any = train_auto if name == AUTO else partial(train_model, name)
    return run(as_dataset(data), seed=seed, **place, **stated, **builder_options)
