"""The one entry for training anything that `mmf.train` takes."""

from typing import Any

from keras_mmfusion.data import Dataset
from keras_mmfusion.training.auto import train_auto
from keras_mmfusion.training.run import train_model
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.presets import AUTO
from keras_mmfusion.zoo.sources import Source


def train_any(source: Source, data: Dataset, **options: Any) -> FusionModel:
    """With `weights`, a blend is trained further as one model."""
    if source == AUTO and options.get("weights") is None:
        return train_auto(data, **options)
    return train_model(source, data, **options)
