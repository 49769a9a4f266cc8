"""The streams' own encoders, heads and augmentation."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

import keras_mmfusion as mmf
from keras_mmfusion.layers.inner.temporal_encoder import share_out_stride
from keras_mmfusion.ops.masks import masked
from keras_mmfusion.ops.temporal import extent_of, zoom
from results import known_answers
from tests.helpers import WIDTHS, apart, close, normal, randomize, small, to_numpy, toy_data

pytestmark = pytest.mark.one_backend


@given(st.integers(1, 5000))
def test_a_stride_is_shared_out_whole(stride):
    assert math.prod(share_out_stride(stride)) == stride


@pytest.mark.parametrize("steps", [1, 12, 13, 30, 47, 200, 1920, 10_000])
def test_a_stream_of_any_length_is_fused_in_a_few_steps(steps):
    inputs = {"a": normal(4, steps, 2), "b": normal(4, 3, 1)}
    model = small("mfn", mmf.data.from_arrays(inputs, np.arange(4.0), split=["train"] * 4))
    fused = model.prepare({key: ops.convert_to_tensor(x) for key, x in inputs.items()}, False).streams[0]
    assert fused.values.shape[1] == -(-steps // model.strides[0])
    assert min(steps, 6) <= fused.values.shape[1] <= 12


def test_an_outlier_in_training_does_not_move_the_scaling():
    def scales(values):
        data = mmf.data.from_arrays({"a": values, "b": values}, np.arange(50.0), split=["train"] * 50)
        return small("mfn", data).stem.encoder(0).view_scales.numpy()

    clean = normal(50, 20, 2)
    broken = clean.copy()
    broken[3, 7] = 1e9
    close(scales(broken), scales(clean), 0.05)


def test_any_finite_value_gives_a_finite_result():
    inputs = {key: 3e38 * np.sign(normal(2, 6, width)) for key, width in WIDTHS.items()}
    assert np.isfinite(mmf.predict(small("gramformer", toy_data()), inputs)).all()


def test_an_encoders_features_get_only_a_linear_map():
    model = small("mult", {"raw": 3, "learned": 512})
    assert list(model.stem.convolved) == ["raw"]
    inputs = {"raw": normal(2, 3, 3), "learned": normal(2, 3, 512)}
    close(model.prepare(inputs, False).streams[1].values[..., 512:1024], inputs["learned"] / 8)


def test_each_streams_head_has_a_loss_of_its_own():
    data = toy_data(count=208)
    model = small("concatenation", data, learning_rate=0.02)
    model.fit(data.train.batches(32), epochs=8, verbose=0)
    inputs, labels = data.test.batches(8)[0]
    own = model.stream_heads.scores(
        model.prepare({key: ops.convert_to_tensor(x) for key, x in inputs.items()}, False).summaries
    )
    assert (to_numpy(own).argmax(axis=-1) == labels).all()


def test_the_own_losses_are_never_those_of_an_earlier_batch():
    data = toy_data()
    model, (inputs, labels) = small("mfn", data), data.test.batches(8)[0]
    expected = model.compute_loss(inputs, labels, model(inputs))
    model(data.valid.batches(8)[0][0], training=True)
    close(model.compute_loss(inputs, labels, model(inputs)), expected)


def test_only_training_on_classes_is_augmented():
    inputs = {key: ops.convert_to_tensor(normal(8, 9, width)) for key, width in WIDTHS.items()}
    for task, check in (("classification", apart), ("regression", close)):
        model = randomize(small("mfn", toy_data(task), stream_dropout=0.0))
        check(*(model.prepare(inputs, training).streams[0].values for training in (True, False)))


def test_a_crop_is_stretched_over_the_real_steps():
    ramp = np.arange(7, dtype="float32").reshape(1, 7, 1)
    stream = masked(ops.convert_to_tensor(ramp), ops.convert_to_tensor([[1, 1, 1, 1, 1, 0, 0]]))
    start, share = (ops.convert_to_tensor([[x]], "float32") for x in (0.25, 0.5))
    zoomed = zoom(stream, start, share, extent_of(stream.mask))
    close(zoomed.values[0, :, 0], np.array([1, 1.5, 2, 2.5, 3, 0, 0]))
    close(zoomed.mask, stream.mask)


@pytest.mark.parametrize("task", ["warmer", "first"])
def test_the_defaults_keep_levels_and_the_order_of_brief_events(task):
    data = known_answers.load(task)
    assert mmf.evaluate(mmf.train("gramformer", data, verbose=0), data.test)["accuracy"] >= 0.95
