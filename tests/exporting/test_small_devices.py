"""Fixed shapes, integers and TFLite Micro."""

from importlib.util import find_spec

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

import keras_mmfusion as mmf
from keras_mmfusion.exporting.micro_operations import real_first_by_counting
from keras_mmfusion.exporting.tflite_editor import Editor
from keras_mmfusion.ops.masks import real_first
from tests.exporting.support import agrees, load, on_tensorflow, padded_batch, tiny
from tests.helpers import close, normal

needs_micro = pytest.mark.skipif(not find_spec("tflite_micro"), reason="needs tflite-micro")


def windows(labels, **options):
    """Streams of two rates, whose length is no multiple of the stride."""
    inputs = {"words": normal(48, 26, 5), "voice": 1e4 + 100 * normal(48, 13, 3)}
    return mmf.data.from_arrays(inputs, labels, split=["train", "train", "valid", "test"] * 12, **options)


def weight_types(path):
    """The type in which each product with a kernel of some size computes."""
    editor = Editor(path.read_bytes())
    kinds = ("CONV_2D", "FULLY_CONNECTED", "BATCH_MATMUL")
    kernels = [(op, editor.values(op.inputs[1])) for op in editor.graph.operators if editor.kind(op) in kinds]
    return [editor.dtype(op.outputs[0]) for op, x in kernels if x is not None and x.size >= 256]


@on_tensorflow
@needs_micro
@pytest.mark.parametrize("name", ["mult", "mfn", "gramformer"])
def test_the_main_models_compute_in_integers_in_micro(name, tmp_path):
    data = windows(np.arange(48) % 5)
    model = getattr(mmf.zoo, name)(data)
    report = mmf.export(model, tmp_path / "m.tflite", static=True, quantize="full_int8", data=data)
    assert report.micro_fault is None and 0 < report.arena_bytes < 128_000
    assert set(weight_types(report.path)) == {"int8"} and report.size_bytes < 0.4 * report.float32_bytes
    assert report.metrics["keras"]["accuracy"] == mmf.evaluate(model, data.test)["accuracy"]
    sample = {key: stream.padded(np.arange(1), stream.lengths[0])[0] for key, stream in data.test.streams.items()}
    close(load(report)(sample)["output"], model(sample), 0.05)


@on_tensorflow
def test_a_product_that_integers_would_spoil_stays_in_float32(tmp_path):
    data = windows(1e4 + normal(48, 4))  # eight bits from 0 to 10,000 cannot tell these apart
    model = mmf.zoo.concatenation(data, plain=True, hidden_units=64)
    report = mmf.export(model, tmp_path / "m.tflite", quantize="full_int8", data=data.test)
    *others, last = weight_types(report.path)
    assert (set(others), last) == ({"int8"}, "float32")
    assert abs(report.metrics["change"]["mae"]) < 0.02


@on_tensorflow
@needs_micro
def test_masks_work_in_micro(tmp_path):
    model = tiny("mfn", strides=3)
    report = mmf.export(model, tmp_path / "m.tflite", static={"words": 9, "voice": 10}, masks=True)
    assert report.micro_fault is None and report.arena_bytes
    for row in range(4):
        agrees(report, model, {key: x[row : row + 1] for key, x in padded_batch(model).items()})


@on_tensorflow
@needs_micro
def test_a_file_that_micro_cannot_run_is_written_and_says_why(tmp_path):
    report = mmf.export(tiny("mbt", plain=True), tmp_path / "m.tflite", static=4)
    assert report.arena_bytes is None and "GELU" in report.micro_fault and report.path.exists()


@on_tensorflow
@pytest.mark.parametrize("file", ["serving", "model.onnx"])
def test_the_other_formats_take_fixed_shapes(file, tmp_path):
    model = tiny("lmf")
    report = mmf.export(model, tmp_path / file, static=6)
    agrees(report, model, {name: normal(1, 6, width) for name, width in model.spec.streams.items()})


@pytest.mark.one_backend
@given(st.lists(st.booleans(), min_size=1, max_size=40))
def test_counting_orders_steps_as_sorting_does(real):
    mask = ops.convert_to_tensor([real])
    close(real_first_by_counting(mask), real_first(mask))
