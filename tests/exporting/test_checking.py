"""The check that every export runs, and quantisation under it."""

import numpy as np
import pytest

import keras_mmfusion as mmf
from keras_mmfusion.exporting import conversion, probes
from keras_mmfusion.exporting.form import Form
from tests.exporting.support import on_tensorflow, tiny
from tests.helpers import toy_data


@on_tensorflow
def test_a_mismatch_is_an_error_and_leaves_everything_as_it_was(tmp_path, monkeypatch):
    model = tiny("gramformer")
    model.head.target_scale.assign([1e-6])  # so that the fault is tiny, but not in the target's units

    def faulty(model):
        copy = conversion.copy_of(model)
        copy.head.biases["output"].assign_add([0.01])
        return copy

    monkeypatch.setattr("keras_mmfusion.exporting.conversion.portable_copy", faulty)
    (tmp_path / "model.tflite").write_text("mine")
    for path, options in [("new/serving", {}), ("model.tflite", {"overwrite": True, "quantize": "int8"})]:
        with pytest.raises(ValueError, match=r"float32 .* differs from Keras"):
            mmf.export(model, tmp_path / path, **options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


@on_tensorflow
@pytest.mark.parametrize(("quantize", "share", "difference"), [("float16", 0.65, 3e-3), ("int8", 0.45, 5e-2)])
def test_quantising_shrinks_the_file_and_keeps_large_units(quantize, share, difference, tmp_path):
    data = toy_data("regression")
    model = mmf.zoo.gramformer(data, depth=1, width=96)
    model.stem.means[0].assign(np.full(5, 1e5))
    model.stem.scales[0].assign(np.full(5, 1e5))
    model.head.target_scale.assign([1e7, 1])
    report = mmf.export(model, tmp_path / "model.tflite", quantize=quantize, data=data.test)
    assert report.size_bytes == report.path.stat().st_size < share * report.float32_bytes
    assert 1e-5 < report.difference < difference
    assert report.metrics["keras"]["mae"] == mmf.evaluate(model, data.test)["mae"]
    assert 0 < abs(report.metrics["change"]["mae"]) < difference * report.metrics["keras"]["mae"]


@pytest.mark.one_backend
def test_the_probes_have_padding_other_lengths_and_each_stream_missing():
    ragged, longer, short = (probe.inputs for probe in probes.make_probes(tiny("mfn"), Form()))
    for name in ("words", "voice"):
        real = ragged[f"{name}_mask"] != 0
        assert np.count_nonzero(~real.any(axis=1)) == 1
        assert np.isnan(ragged[name][~real]).any() and not np.isfinite(ragged[name][real]).all()
        assert longer[name].shape[1] > ragged[name].shape[1] > short[name].shape[1] == 1


@pytest.mark.one_backend
@pytest.mark.parametrize(("mean", "scale"), [(0, 1e6), (1e4, 1), (0, 1e-6)])
def test_differences_are_measured_in_the_targets_units(mean, scale):
    model = tiny("mfn")
    model.head.target_mean.assign([mean])
    model.head.target_scale.assign([scale])
    probe = probes.make_probes(model, Form())[0]
    assert probe.difference(np.nextafter(probe.expected + np.float32(1e-5 * scale), np.float32(np.inf))) < 1e-4
    assert probe.difference(probe.expected + np.float32(1e-2 * scale)) > 1e-4
    assert probe.difference(probe.expected * np.nan) > 1e-4


@pytest.mark.one_backend
def test_a_diverged_model_is_refused(tmp_path):
    model = tiny("mfn")
    model.head.biases["output"].assign([np.nan])
    with pytest.raises(ValueError, match="not finite"):
        mmf.export(model, tmp_path / "model.onnx")
