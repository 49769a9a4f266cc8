"""One routine for every public layer: masks, serialisation, dropout and mixed precision."""

import keras
import numpy as np
import pytest
from keras import ops

from keras_mmfusion import layers
from tests.helpers import apart, close, gradients, normal, randomize, scatter, to_numpy

# name: (constructor, number of sources)
CASES = {
    "CrossmodalAttention": (lambda **o: layers.CrossmodalAttention(2, causal=True, **o), 1),
    "CrossmodalTransformer": (lambda **o: layers.CrossmodalTransformer(2, depth=1, causal=True, **o), 1),
    "SelfAttention": (lambda **o: layers.CrossmodalTransformer(2, depth=1, **o), 0),
    "VolumetricAttention": (lambda **o: layers.VolumetricAttention(2, beta=0.7, **o), 2),
    "VolumetricTransformer": (lambda **o: layers.VolumetricTransformer(2, depth=1, **o), 2),
    "MultimodalAdaptationGate": (lambda **o: layers.MultimodalAdaptationGate(0.5, **o), 2),
    "DeltaMemoryAttention": (lambda **o: layers.DeltaMemoryAttention(5, **o), 0),
    "MultiViewGatedMemory": (
        lambda **o: keras.layers.RNN(layers.MultiViewGatedMemory(8, **o), return_sequences=True, dtype=o.get("dtype")),
        0,
    ),
}
ALIGNED = "MultimodalAdaptationGate"  # its sources have the query's steps, and it does not attend
every_layer = pytest.mark.parametrize("name", CASES)


def inputs_for(name):
    steps = 4 if name == ALIGNED else 6
    return [normal(2, 4, 8), *(normal(2, steps, 8, seed=m) for m in range(CASES[name][1]))]


def apply(layer, inputs, masks=(), **options):
    first = "query" if len(inputs) == 3 else "target"
    names = ["mask"] if len(inputs) == 1 else [f"{first}_mask", "source_mask"]
    arguments = [inputs[0], list(inputs[1:])] if len(inputs) == 3 else inputs
    return layer(*arguments, **{k: ops.convert_to_tensor(m > 0) for k, m in zip(names, masks, strict=False)}, **options)


def padded_inputs(inputs, fill):
    return zip(*(scatter(x, x.shape[1] + 3, fill=fill) for x in inputs), strict=True)


def test_every_public_layer_has_a_case():
    assert set(layers.__all__) <= set(CASES)


@every_layer
def test_padding_anywhere_changes_nothing(name):
    layer, inputs = CASES[name][0](), inputs_for(name)
    apply(layer, inputs)
    expected = apply(randomize(layer), inputs)
    padded, masks = padded_inputs(inputs, np.nan)
    close(to_numpy(apply(layer, padded, masks))[masks[0] > 0].reshape(expected.shape), expected)
    found = gradients(lambda *x: ops.sum(apply(layer, x, masks) ** 2), padded, layer.trainable_weights)
    assert all(np.isfinite(gradient).all() for gradient in found)


@every_layer
def test_implicit_masks_in_a_saved_functional_model(name, tmp_path):
    layer, inputs = CASES[name][0](), inputs_for(name)
    entries = [keras.Input((None, 8)) for _ in inputs]
    output = apply(layer, [keras.layers.Masking(9.0)(x) for x in entries])
    # Keras 3.16's RNN does not pass its mask on, but holds its output over masked steps.
    is_rnn = isinstance(layer, keras.layers.RNN)
    model = keras.Model(entries, output if is_rnn else keras.layers.GlobalAveragePooling1D()(output))
    randomize(model).save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    padded, masks = padded_inputs(inputs, 9.0)
    actual, expected = to_numpy(loaded(list(padded))), to_numpy(apply(layer, inputs))
    if is_rnn:
        close(actual[masks[0] > 0].reshape(expected.shape), expected)
    else:
        close(actual, expected.mean(axis=1))


@every_layer
def test_dropout_is_fresh_in_training_and_off_otherwise(name):
    layer, inputs = CASES[name][0](dropout=0.5), inputs_for(name)
    close(apply(layer, inputs), apply(layer, inputs))
    apart(apply(layer, inputs, training=True), apply(layer, inputs, training=True))


@every_layer
@pytest.mark.not_on("tensorflow")
def test_fit_with_dropout_and_mixed_precision(name):
    inputs = inputs_for(name)
    entries = [keras.Input((None, 8)) for _ in inputs]
    model = keras.Model(entries, apply(CASES[name][0](dropout=0.1, dtype="mixed_bfloat16"), entries))
    assert keras.backend.standardize_dtype(model(inputs).dtype) == "bfloat16"
    model.compile(keras.optimizers.Adam(0.02), "mse")
    losses = model.fit(inputs, np.ones(model(inputs).shape, "float32"), epochs=6, verbose=0).history["loss"]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize("name", [name for name in CASES if CASES[name][1] and name != ALIGNED])
def test_a_sample_with_no_source(name):
    layer, inputs = CASES[name][0](), inputs_for(name)
    masks = [np.ones((2, 4)), np.array([[1] * 6, [0] * 6])]
    apply(layer, inputs)
    output, weights = apply(randomize(layer), inputs, masks, return_attention_scores=True)
    symbolic = apply(layer, [keras.KerasTensor(x.shape) for x in inputs], return_attention_scores=True)
    assert [tuple(x.shape) for x in symbolic] == [tuple(output.shape), tuple(weights.shape)]
    assert np.isfinite(to_numpy(output)).all()
    assert not to_numpy(weights)[1].any()
    assert name.endswith("Transformer") or not to_numpy(output)[1].any()


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda x: layers.CrossmodalAttention(3)(x, x), r"\(3\) must divide the width \(8\)"),
        (lambda x: layers.CrossmodalAttention(2)(x, x[0]), r"`source` of shape \[batch, steps, features\]"),
        (lambda x: layers.CrossmodalAttention(2)(x, x, source_mask=np.ones((2, 5))), r"mask.*\(2, 4\).*\(2, 5\)"),
        (lambda x: layers.CrossmodalTransformer(2)(x, x[..., :4]), "target has 8 and the source"),
        (lambda x: layers.VolumetricAttention(4)(x, [x, x]), "2 sources need a head width of at least 3"),
        (lambda x: layers.VolumetricAttention(2)(x, x), "must be a list"),
        (lambda x: layers.VolumetricAttention(2)(x, [x, x[:, :2]]), "share one step axis"),
        (lambda x: layers.VolumetricAttention(2, method="qr"), "`method` must be one of"),
        (lambda x: layers.MultimodalAdaptationGate()(x, [x[:, :2]]), r"one step axis, but have \[4, 2\]"),
        (lambda x: layers.MultiViewGatedMemory(0), "`units` must be a positive integer"),
    ],
)
def test_bad_input_names_the_cause(run, message):
    with pytest.raises(ValueError, match=message):
        run(normal(2, 4, 8))
