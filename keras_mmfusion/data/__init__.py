"""Datasets of ragged streams, and batches of them that `model.fit` takes."""

from keras_mmfusion.data.arrays import from_arrays
from keras_mmfusion.data.batches import Batches
from keras_mmfusion.data.dataset import Dataset, Split
from keras_mmfusion.data.inspection import inspect
from keras_mmfusion.data.loading import convert, from_recordings, load
from keras_mmfusion.data.options import Options
from keras_mmfusion.data.readers.registry import list_formats
from keras_mmfusion.data.reading import Reading

__all__ = [
    "Batches",
    "Dataset",
    "Options",
    "Reading",
    "Split",
    "convert",
    "from_arrays",
    "from_recordings",
    "inspect",
    "list_formats",
    "load",
]
