"""Datasets of ragged streams, and batches of them that `model.fit` takes."""

from keras_mmfusion.data.arrays import from_arrays
from keras_mmfusion.data.batches import Batches
from keras_mmfusion.data.dataset import Dataset, Split
from keras_mmfusion.data.inspection import inspect
from keras_mmfusion.data.loading import convert, from_recordings, load
from keras_mmfusion.data.source import Options

__all__ = ["Batches", "Dataset", "Options", "Split", "convert", "from_arrays", "from_recordings", "inspect", "load"]
