import numpy as np
import pytest

from keras_mmfusion.exporting.formats import format_for
from tests.helpers import BACKEND, close, normal, randomize, scatter, small

# The conversion always runs on TensorFlow, so the other backends only test the way there: see test_child.py.
on_tensorflow = pytest.mark.skipif(BACKEND != "tensorflow", reason="conversions are tested in the TensorFlow suite")
FILES = ["serving", "model.tflite", "model.onnx"]
TWO = {"words": 5, "voice": 3}


def tiny(name, data=TWO, **options):
    return randomize(small(name, data, **options))


def load(report):
    return format_for(report.path).implementation().load(report.path)


def padded_batch(model, steps=9, seed=0):
    """Rows of different lengths with holes that hold NaN. The last row lacks the first stream."""
    batch = {}
    for index, (name, width) in enumerate(model.spec.streams.items()):
        lengths = [steps - 1, 2 + index, 4, 3 if index else 0]
        rows = [normal(length, width, seed=seed) for length in lengths]
        size = steps if model.spec.aligned else steps + index
        batch[name], batch[f"{name}_mask"] = scatter(rows, size, seed + index)
    return batch


def agrees(report, model, batch=None):
    batch = batch or padded_batch(model)
    expected = np.array(model(batch))
    assert np.ptp(expected, axis=0).max() > 1e-3 or len(expected) == 1
    close(load(report)(batch)[report.description["output"]], expected, 1e-4)
