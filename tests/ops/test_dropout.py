import keras
import numpy as np
import pytest
from keras import ops

from keras_mmfusion.ops.attention import Pairing
from keras_mmfusion.ops.dropout import SharedDropout
from tests.helpers import to_numpy


def test_each_use_has_the_rate_and_a_mask_of_its_own():
    drop = SharedDropout(40_000, 2, keras.random.SeedGenerator(0))
    first, second = (to_numpy(drop(ops.ones((2, 200, 200)), 0.25))[0].ravel() for _ in range(2))
    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.01)
    assert first.mean() == pytest.approx(1, abs=0.015)
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.02
    assert abs(np.corrcoef(first[1:], first[:-1])[0, 1]) < 0.02


def test_attention_weights_are_dropped_at_the_rate_and_apart_in_each_head():
    pairing = Pairing(heads=2, batch=3, queries=100, keys=200)
    pairing.drop = SharedDropout(40_000, 1, keras.random.SeedGenerator(0))
    heads = to_numpy(pairing.drop_weights(ops.ones((1, 6, 200, 100)), 0.25)).reshape(2, 3, -1)
    assert np.mean(heads == 0) == pytest.approx(0.25, abs=0.01)
    assert abs(np.corrcoef(heads[:, 0])[0, 1]) < 0.02
    assert (heads == heads[:, :1]).all()
