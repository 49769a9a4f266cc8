"""Outputs and input gradients against those recorded from the authors' code."""

import numpy as np
import pytest
from keras import ops

import keras_mmfusion as mmf
from keras_mmfusion.interop.state_dict import assign
from tests.helpers import gradients, to_numpy

STREAMS = ("text", "audio", "vision")
VOLUMETRIC_INPUTS = ("query", "source_1", "source_2")


def load(shared, name):
    arrays = dict(np.load(shared / "reference" / f"{name}.npz"))
    return arrays, {key.removeprefix("weights/"): x for key, x in arrays.items() if key.startswith("weights/")}


def check(run, arrays, case, names):
    inputs = [ops.convert_to_tensor(arrays[f"{case}/input/{name}"]) for name in names]
    cotangent = ops.convert_to_tensor(arrays[f"{case}/cotangent"])
    np.testing.assert_allclose(to_numpy(run(*inputs)), arrays[f"{case}/output"], atol=1e-4, rtol=0)
    for name, gradient in zip(names, gradients(lambda *x: ops.sum(run(*x) * cotangent), inputs), strict=True):
        np.testing.assert_allclose(gradient, arrays[f"{case}/gradient/{name}"], atol=1e-4, rtol=0)


@pytest.mark.parametrize(
    ("name", "case", "options"),
    [
        ("mult", "full", {"num_heads": 5, "causal": False}),
        ("mult", "causal", {"num_heads": 5, "causal": True}),
        ("mfn", "full", {}),
    ],
)
def test_imported_model(shared, name, case, options):
    arrays, weights = load(shared, name)
    model = mmf.interop.from_torch(name, weights, **options)
    check(lambda *x: model(dict(zip(STREAMS, x, strict=True))), arrays, case, STREAMS)


def put(layer, name, weights, prefixes):
    """`prefixes` is [blocks][groups]."""
    parts = [np.array([[weights[f"{p}.{part}"] for p in row] for row in prefixes]) for part in ("weight", "bias")]
    assign(layer, name, *(part.reshape(*part.shape[:3], -1) for part in parts))


def put_attention(layer, weights, blocks):
    names = {
        "query": ["q_proj"],
        "key": ["k1_proj", "k2_proj"],
        "value": ["v1_proj", "v2_proj"],
        "gate": ["v1_out_gate", "v2_out_gate"],
        "output": ["out_proj"],
    }
    for ours, theirs in names.items():
        put(layer, ours, weights, [[block + name for name in theirs] for block in blocks])


@pytest.mark.parametrize("method", ["factored", "det"])
def test_volumetric_attention(shared, method):
    arrays, weights = load(shared, "volumetric_attention")
    layer = mmf.layers.VolumetricAttention(3, method=method)
    layer.build((None, None, 24), [(None, None, 24)] * 2)
    put_attention(layer, weights, [""])
    check(lambda query, *sources: layer(query, list(sources)), arrays, "full", VOLUMETRIC_INPUTS)
    query, *sources = (arrays[f"full/input/{name}"] for name in VOLUMETRIC_INPUTS)
    scores = layer(query, sources, return_attention_scores=True)[1]
    np.testing.assert_allclose(to_numpy(scores), arrays["full/attention"], atol=1e-4, rtol=0)


def test_gramformer_encoder(shared):
    arrays, weights = load(shared, "gramformer_encoder")
    layer = mmf.layers.VolumetricTransformer(3, depth=2)
    layer.build((None, None, 24), [(None, None, 24)] * 2)
    put_attention(layer.attention, weights, [f"layers.{block}.self_attn." for block in range(2)])
    names = {"attention_norm": "layer_norms.0", "expand_norm": "layer_norms.1", "expand": "fc1", "contract": "fc2"}
    for ours, theirs in names.items():
        put(layer, ours, weights, [[f"layers.{block}.{theirs}"] for block in range(2)])
    put(layer, "final_norm", weights, [["layer_norm"]])
    check(lambda query, *sources: layer(query, list(sources)), arrays, "full", VOLUMETRIC_INPUTS)
