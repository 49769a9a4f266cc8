import keras
import numpy as np
import pytest

import keras_mmfusion as mmf
from keras_mmfusion.exporting.interface import interface_of
from keras_mmfusion.exporting.streaming import check_streamable, run_steps, stepper_for
from tests.exporting.support import FILES, TWO, load, on_tensorflow, padded_batch, tiny
from tests.helpers import close, normal, small, to_numpy


def check_every_prefix(model, batch, advance, state_size):
    """`advance` maps one step and the state to the output and the next state."""
    rows, steps = batch["words_mask"].shape
    state, outputs = np.zeros((rows, state_size), "float32"), []
    for step in range(steps):
        output, state = advance({key: x[:, step].copy() for key, x in batch.items()}, state)
        outputs.append(to_numpy(output))
        assert np.isfinite(to_numpy(state)).all()
    prefixes = {key: np.concatenate([x] * steps) for key, x in batch.items()}
    for name in TWO:
        prefixes[f"{name}_mask"] *= np.repeat(np.tri(steps, dtype="int32"), rows, axis=0)
    close(np.concatenate(outputs), model(prefixes), 1e-4)


@on_tensorflow
@pytest.mark.parametrize("file", FILES)
def test_the_default_mfn_streams_with_holes_and_a_missing_stream(file, tmp_path):
    model = tiny("mfn")
    batch = padded_batch(tiny("mfn", aligned=True))
    batch["voice_mask"][:3] = batch["words_mask"][:3]  # so some real steps hold NaN, too
    report = mmf.export(model, tmp_path / file, streaming=True)
    call = load(report)

    def advance(step, state):
        results = call({**step, "state": state})
        return results["output"], results["next_state"]

    check_every_prefix(model, batch, advance, report.description["state"]["size"])


@pytest.mark.one_backend
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"strides": 8},
        {"movement": True},
        {"strides": 2, "spread": True},
        {"plain": True, "strides": 3, "memory": False, "include_top": False},
        {"movement": True, "kernel_size": {"words": 4, "voice": 1}, "strides": 2},
        {"kernel_size": 3, "conv_padding": "valid", "movement": False},
    ],
    ids=str,
)
def test_steps_equal_the_whole_sequence_whatever_the_stem_and_the_holes(options):
    model = tiny("mfn", aligned=True, **options)
    stepper = stepper_for(model, "cumulative" if model.plain else True)

    def advance(step, state):
        return stepper(*keras.tree.map_structure(keras.ops.convert_to_tensor, (step, state)))

    check_every_prefix(model, padded_batch(model, steps=17), advance, stepper.state_size)


@pytest.mark.one_backend
@pytest.mark.parametrize("form", ["encoded", "plain", "per step"])
def test_for_as_long_as_it_runs_a_step_scores_the_latest_window(form):
    labels, task = (normal(9, 6, 1), "sequence_regression") if form == "per step" else (normal(9), "regression")
    data = mmf.data.from_arrays({key: normal(9, 6, n) for key, n in TWO.items()}, labels, task=task, aligned=True)
    model = tiny("mfn", data, plain=form != "encoded")
    signal = {key: normal(1, 20, width) for key, width in TWO.items()}
    stepper, real = stepper_for(model), {f"{key}_mask": np.ones(1, "int32") for key in TWO}
    state = np.zeros((1, stepper.state_size), "float32")
    for step in range(20):
        inputs = {key: x[:, step] for key, x in signal.items()} | real
        output, state = stepper(*keras.tree.map_structure(keras.ops.convert_to_tensor, (inputs, state)))
        expected = model({key: x[:, max(step - 5, 0) : step + 1] for key, x in signal.items()})
        close(output, expected[:, -1] if form == "per step" else expected, 1e-4)


@on_tensorflow
def test_a_plain_models_file_scores_its_training_window_on_a_long_signal(tmp_path):
    data = mmf.data.from_arrays({key: normal(9, 6, n) for key, n in TWO.items()}, normal(9), aligned=True)
    model, signal = tiny("mfn", data, plain=True), {key: normal(1, 300, n) for key, n in TWO.items()}
    report = mmf.export(model, tmp_path / "step.tflite", streaming=True)
    masks = {f"{key}_mask": np.ones((1, 300), "int32") for key in TWO}
    outputs = run_steps(load(report), interface_of(model, report.description["state"]["size"]), signal | masks)
    close(np.concatenate(outputs[5::6]), model({key: x.reshape(50, 6, -1) for key, x in signal.items()}), 1e-4)


@on_tensorflow
def test_a_quantised_strided_model_streams(tmp_path):
    model = tiny("mfn", aligned=True, strides=2, kernel_size=3, spread=True)
    report = mmf.export(model, tmp_path / "step.tflite", streaming=True, quantize="float16")
    assert 0 < report.difference < 2e-3
    assert report.description["inputs"]["words"]["shape"] == ["batch", 5]


@on_tensorflow
def test_targets_at_every_step_stream(tmp_path):
    model = tiny("mfn", task="sequence_regression", aligned=True)
    batch, report = padded_batch(model), mmf.export(model, tmp_path / "step.onnx", streaming=True)
    outputs = run_steps(load(report), interface_of(model, report.description["state"]["size"]), batch)
    close(np.stack(outputs, axis=1), model(batch), 1e-4)


@pytest.mark.one_backend
def test_what_cannot_stream_says_why(tmp_path):
    rates = mmf.data.from_arrays({"a": np.ones((9, 4, 2)), "b": np.ones((9, 12, 2))}, np.linspace(0, 1, 9))
    for model, reason in [
        (small("mult"), "cannot stream"),
        (small("mfn", rates), "different lengths"),
        (small("mfn", strides={"voice": 2}), "different strides"),
        (small("mfn", plain=True, strides=2, kernel_size=3), "strided convolution"),
        (small("mfn", align="ctc"), "by 'ctc'"),
        (small("mfn", task="sequence_regression", aligned=True, kernel_size=3), "later steps"),
    ]:
        with pytest.raises(ValueError, match=reason):
            mmf.export(model, tmp_path / "step.onnx", streaming=True)
    assert list(tmp_path.iterdir()) == []
    with pytest.raises(ValueError, match="plain form"):
        check_streamable(small("mfn"), "cumulative")
