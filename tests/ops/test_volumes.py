import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import ops

from keras_mmfusion import layers
from keras_mmfusion.ops import volumes
from tests.helpers import close, gradients, normal, to_numpy

every_method = pytest.mark.parametrize("method", volumes.METHODS)


def squared_volume(method, keys, queries):
    keys = [ops.convert_to_tensor(key.astype("float32")) for key in keys]
    return to_numpy(volumes.METHODS[method](keys, [0.0] * len(keys))(ops.convert_to_tensor(queries.astype("float32"))))


@every_method
@settings(max_examples=12)
@given(count=st.integers(1, 4), seed=st.integers(0, 999))
def test_rotation_and_the_order_of_sources_change_nothing(method, count, seed):
    keys, queries = normal(count, 5, 8, seed=seed) / 3, normal(8, 4, seed=seed) / 3
    rotation = np.linalg.qr(normal(8, 8, seed=seed))[0]
    expected = squared_volume("det", keys, queries)
    close(squared_volume(method, keys @ rotation.T, rotation @ queries), expected)
    close(squared_volume(method, np.random.default_rng(seed).permutation(keys), queries), expected)


@every_method
def test_a_box_has_the_product_of_its_sides(method):
    keys = np.array([[[2.0, 0, 0, 0]], [[1.0, 3, 0, 0]]])
    close(squared_volume(method, keys, np.array([[7.0], [7], [4], [0]])), np.full((1, 1), 24.0**2))


@every_method
@pytest.mark.parametrize("degenerate", ["equal keys", "zero keys", "zero query"])
def test_degenerate_inputs_stay_finite(method, degenerate):
    query, source = normal(2, 3, 64), normal(2, 5, 64)
    layer = layers.VolumetricAttention(1, method=method)
    layer(query, [source, source])
    kernel = layer.kernels["key"].numpy()
    layer.kernels["key"].assign(kernel[:, [0, 0]] * (degenerate != "zero keys"))
    query = query * (degenerate != "zero query")
    found = gradients(lambda q, s: ops.sum(layer(q, [s, s]) ** 2), [query, source], layer.trainable_weights)
    assert all(np.isfinite(x).all() for x in [to_numpy(layer(query, [source, source])), *found])


def test_huge_volumes_do_not_outweigh_the_mask():
    query, sources = 1e3 * normal(1, 3, 8), [1e3 * normal(1, 5, 8, seed=m) for m in range(3)]
    mask = np.array([[1, 1, 1, 0, 0]])
    _, weights = layers.VolumetricAttention(1)(query, sources, source_mask=mask, return_attention_scores=True)
    close(to_numpy(weights)[..., :3].sum(axis=-1), np.ones((1, 1, 3)))
