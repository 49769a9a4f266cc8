"""Datasets of ragged streams, and batches of them that `model.fit` takes."""

from keras_mmfusion.data.arrays import from_arrays
from keras_mmfusion.data.batches import Batches
from keras_mmfusion.data.dataset import Dataset, Split
from keras_mmfusion.data.loading import load

__all__ = ["Batches", "Dataset", "Split", "from_arrays", "load"]
