import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import ops

from keras_mmfusion.layers import parallel_lstms
from keras_mmfusion.ops.masks import masked
from tests.helpers import BACKEND, close, normal


@pytest.mark.skipif(BACKEND != "torch", reason="only torch has a fused kernel")
@settings(max_examples=20)
@given(st.integers(0, 999), st.integers(1, 6), st.integers(1, 6), st.booleans(), st.booleans())
def test_the_fused_kernel_gives_the_loops_states_and_gradients(seed, first, second, per_step, with_masks):
    import torch

    lstms, random = parallel_lstms.built_lstms([3, 2], [4, 5]), np.random.default_rng(seed)
    values = [ops.convert_to_tensor(normal(3, steps, width, seed=seed)) for steps, width in ((first, 3), (second, 2))]
    streams = [masked(x, random.random(x.shape[:2]) < 0.5 if with_masks else None) for x in values]

    def results():
        states = lstms.summarize(streams, per_step)
        return states, *torch.autograd.grad(states.sin().sum(), [weight.value for weight in lstms.weights])

    fused = results()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(parallel_lstms, "has_fused_lstm", lambda *_: False)
        for ours, looped in zip(fused, results(), strict=True):
            close(ours, looped, 1e-5)
