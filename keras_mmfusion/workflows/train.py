"""Trains a model with its tested recipe."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import keras
from numpy.typing import ArrayLike

from keras_mmfusion.data.dataset import Dataset
from keras_mmfusion.data.loading import as_dataset
from keras_mmfusion.training.dispatch import train_any
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.presets import Weights
from keras_mmfusion.zoo.sources import Source


def train(
    name: Source,
    data: Dataset | str | os.PathLike[str],
    *,
    weights: Weights | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    patience: int | None = None,
    weight_decay: float | None = None,
    loss: Any = None,
    class_weight: Mapping[Any, float] | str | None = None,
    sample_weight: Mapping[Any, float] | ArrayLike | None = None,
    objective: str | None = None,
    callbacks: Sequence[keras.callbacks.Callback] | None = None,
    calibrate: bool = True,
    seed: int = 0,
    directory: str | os.PathLike[str] | None = None,
    devices: int = 1,
    verbose: int | None = None,
    **builder_options: Any,
) -> FusionModel:
    """Trains a model, and returns it with the averaged weights of its best epoch on the validation split.

    Args:
        name: One of `zoo.list_models()`; "auto", which trains several unlike models and blends them; a Keras model,
            of which a copy is trained; or a function that builds one.
        data: A dataset, or what `data.load` takes. Its test split is not used.
        weights: What to start from: a preset, a run's folder, a .keras file, or a model, which is left as it is.
            A few samples of the same streams and classes personalise it, in small steps.
        epochs: The default is enough for about 500 updates, or `updates`, and at least 10.
        batch_size: The default is the model's own.
        learning_rate: The default is the model's own.
        patience: Stop after this many epochs without a better one.
        weight_decay: As in AdamW. The default is none.
        loss: A Keras loss, its name, or a function of labels and outputs. The default is the task's.
        class_weight: "balanced", or a dict from a class's name or index to its weight. It replaces `rare_classes`.
        sample_weight: A number for each training sample, or a dict by sample id or by group.
        objective: The validation metric that picks the epoch: "loss", or any of `mmf.evaluate`.
        callbacks: Keras callbacks, such as `TensorBoard` and `CSVLogger`. They go on where a resumed run stopped.
        calibrate: Whether to scale a classifier's confidence to how often it is right on the validation split.
        seed: Seeds Python, NumPy and the backend, and so the weights, dropout and the batches.
        directory: Where to keep `run.json`, a checkpoint after each epoch, and `model.keras`. The same call
            resumes an interrupted run, or loads a finished one. Other data or settings are refused.
        devices: The number of devices that share each batch. It must divide `batch_size`.
        verbose: 0 is silent, 1 shows a progress bar, and 2 a line an epoch. The default suits the terminal.
        **builder_options: For the model's builder, or your function. `encoders` are copied, so yours stay as they
            are; the trained ones are the result's `backbones`. "auto" takes only `seconds`, its time budget: by
            default 120, and more for over 4,000 training samples.
    """
    options: dict[str, Any] = {
        "weights": weights,
        "epochs": epochs,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "patience": patience,
        "weight_decay": weight_decay,
        "loss": loss,
        "class_weight": class_weight,
        "sample_weight": sample_weight,
        "objective": objective,
        "callbacks": callbacks,
        "calibrate": None if calibrate is True else calibrate,
    }
    stated = {key: value for key, value in options.items() if value is not None}
    place: dict[str, Any] = {"directory": directory, "devices": devices, "verbose": verbose}
    return train_any(name, as_dataset(data), seed=seed, **place, **stated, **builder_options)
