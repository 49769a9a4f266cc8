from pathlib import Path

import keras
import pytest

import keras_mmfusion as mmf
from tests.conftest import MAIN_MODELS
from tests.exporting.support import FILES, agrees, on_tensorflow, padded_batch, tiny

pytestmark = on_tensorflow


@pytest.mark.parametrize("name", mmf.zoo.list_models())
def test_every_format_agrees_with_keras(name, tmp_path, request):
    model = tiny(name)
    # A TFLite file is made from a SavedModel. In CI the baselines take turns at it and ONNX.
    files = FILES[1:] if request.config.option.every_model else [FILES[1 + len(name) % 2]]
    for file in FILES if name in MAIN_MODELS else files:
        agrees(mmf.export(model, tmp_path / file), model)


PER_STEP = {"task": "sequence_regression", "aligned": True}
VARIANTS = [
    ("mfn", PER_STEP, "model.tflite"),
    ("gramformer", PER_STEP, "model.onnx"),
    ("ef_lstm", {"align": "ctc", "max_steps": 6}, "model.onnx"),
    (
        "mult",
        {"aligned": True, "causal": True, "pooling": "last", "strides": 2, "spread": True, "task": "multilabel"},
        "model.tflite",
    ),
    ("gramformer", {"strides": {"words": 6, "voice": 48}}, "model.tflite"),
    ("concatenation", {"strides": 16, "aligned": True}, "model.onnx"),
    ("mult", {"strides": {"voice": 2}, "conv_padding": "valid", "include_top": False}, "model.onnx"),
    ("gramformer", {"method": "det", "aligned": True, "padding_is_data": True}, "model.tflite"),
]


@pytest.mark.parametrize(("name", "options", "file"), VARIANTS)
def test_options(name, options, file, tmp_path):
    model = tiny(name, **options)
    agrees(mmf.export(model, tmp_path / file), model)


@pytest.mark.parametrize("file", FILES[1:])
def test_a_blend(file, blend, tmp_path):
    report = mmf.export(blend, tmp_path / file)
    agrees(report, blend)
    assert report.description["made_of"] == blend.made_of


@pytest.fixture(scope="module")
def blend():
    return keras.saving.load_model(Path(__file__).parents[1] / "zoo" / "saved" / "format_2" / "auto.keras")


def test_mixed_precision_is_exported_as_float32(tmp_path):
    mixed, full = tiny("gramformer", dtype="mixed_bfloat16"), tiny("gramformer")
    full.set_weights(mixed.get_weights())
    agrees(mmf.export(mixed, tmp_path / "serving"), full)


def test_a_long_sequence_in_tflites_loop(tmp_path):
    model = tiny("mfn")
    agrees(mmf.export(model, tmp_path / "model.tflite"), model, padded_batch(model, steps=260))
