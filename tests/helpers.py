import os
import subprocess
import sys
from importlib.util import find_spec

import keras
import numpy as np
from keras import ops

import keras_mmfusion as mmf

BACKEND = keras.backend.backend()
INSTALLED_BACKENDS = [name for name in ("jax", "tensorflow", "torch") if find_spec(name)]
WIDTHS = {"words": 5, "voice": 3, "face": 4}
_TRANSFORMER = {"width": 8, "num_heads": 2, "depth": 1}
_SMALL = {
    "mult": _TRANSFORMER,
    "gramformer": _TRANSFORMER,
    "early_fusion_transformer": _TRANSFORMER,
    "late_fusion_transformer": _TRANSFORMER,
    "single_stream": _TRANSFORMER,
    "mbt": {**_TRANSFORMER, "depth": 2, "bottlenecks": 2},
    "mfn": {"width": 6, "memory_units": 5, "hidden_units": 7},
    "graph_mfn": {"width": 6, "memory_units": 5, "hidden_units": 7, "vertex_units": 8},
    "ef_lstm": {"width": 10, "hidden_units": 12},
    "lf_lstm": {"width": 6, "hidden_units": 12},
    "raven": {"width": 8, "frame_units": 5},
    "self_mm": {"width": 6, "hidden_units": 12},
    "tetfn": {**_TRANSFORMER, "lstm_units": 6, "hidden_units": 12},
    "mmml": {**_TRANSFORMER, "hidden_units": 12},
    "misa": {"width": 8, "lstm_units": 4, "hidden_units": 12},
    "mctn": {"width": 8},
    "tfn": {"width": 6, "encoder_units": 12, "hidden_units": 12},
    "concatenation": {"hidden_units": 12},
    "minirocket": {"features": 600},
    "lmf": {"width": 6, "encoder_units": 12, "rank": 2},
}
_ENCODED_ON_EVERY_BACKEND = ("mult", "mfn", "gramformer", "concatenation", "minirocket")


def small_options(name):
    return {"stem_width": 8, **_SMALL.get(name, {})}


def small(name, data=WIDTHS, **options):
    """A tiny model. "mfn+ctc" is one that learns its alignment."""
    # The streams' encoders are shared code, and most of a tiny model's compilation, so a few models stand for all.
    if BACKEND != "torch" and name not in _ENCODED_ON_EVERY_BACKEND and "plain" not in options:
        options = {"movement": True, **options}
    if name.endswith("+ctc"):
        name, options = name.removesuffix("+ctc"), {"align": "ctc", "max_steps": 5, **options}
    return getattr(mmf.zoo, name)(data, **{**small_options(name), **options})


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype("float32")


def to_numpy(x):
    return ops.convert_to_numpy(ops.cast(x, "float32"))


def close(actual, expected, tolerance=2e-5):
    actual = to_numpy(actual)
    assert np.isfinite(actual).all()
    np.testing.assert_allclose(actual, to_numpy(expected), atol=tolerance, rtol=tolerance)


def apart(a, b):
    """Further apart than rounding can explain."""
    assert np.abs(to_numpy(a) - to_numpy(b)).max() > 1e-5


def randomize(layer):
    """Biases start at 0 and gains at 1, which would hide a mistake in their use."""
    for index, weight in enumerate(layer.trainable_weights):
        weight.assign(weight.numpy() + 0.2 * normal(*weight.shape, seed=index))
    return layer


def scatter(values, steps, seed=0, fill=np.nan):
    """Spreads each row's steps, in order, among `fill`. Returns the values and their mask."""
    random = np.random.default_rng(seed)
    padded = np.full((len(values), steps, values[0].shape[-1]), fill, "float32")
    mask = np.zeros((len(values), steps), "int32")
    for row, sample in enumerate(values):
        places = np.sort(random.choice(steps, len(sample), replace=False))
        padded[row, places], mask[row, places] = sample, 1
    return padded, mask


def gradients(function, inputs, variables=()):
    """The gradients of a scalar `function(*inputs)`: for the inputs, and then for the variables."""
    inputs = [ops.convert_to_tensor(x) for x in inputs]
    if BACKEND == "jax":
        import jax

        def pure(inputs, values):
            with keras.StatelessScope(list(zip(variables, values, strict=True)), collect_losses=True):
                return function(*inputs)

        first, second = jax.jit(jax.grad(pure, (0, 1)))(inputs, [v.value for v in variables])
        found = [*first, *second]
    elif BACKEND == "torch":
        import torch

        inputs = [x.clone().requires_grad_() for x in inputs]
        found = torch.autograd.grad(function(*inputs), [*inputs, *(v.value for v in variables)])
    else:
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(inputs)
            result = function(*inputs)
        found = map(tf.convert_to_tensor, tape.gradient(result, [*inputs, *(v.value for v in variables)]))
    return [to_numpy(gradient) for gradient in found]


def toy_data(task="classification", count=48, seed=0, **options):
    """Ragged streams whose levels tell the label."""
    random = np.random.default_rng(seed)
    classes = np.arange(count) % 3
    inputs = {
        name: [random.normal(size=(random.integers(4, 8), width)) + 2 * np.eye(width)[c] for c in classes]
        for name, width in WIDTHS.items()
    }
    labels = {
        "classification": np.array(["calm", "glad", "tense"])[classes],
        "regression": np.stack([1000 + 50.0 * classes, -1.0 * classes], axis=1),
        "multilabel": np.stack([classes > 0, classes > 1], axis=1),
    }[task]
    split = ["train"] * (count - 16) + ["valid"] * 8 + ["test"] * 8
    return mmf.data.from_arrays(inputs, labels, split=split, **options)


def python(*arguments, backend=BACKEND, **options):
    """Runs a new interpreter."""
    environment = {**os.environ, "KERAS_BACKEND": backend, **options.pop("env", {})}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, **options)
