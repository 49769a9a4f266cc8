"""torch's own LSTM kernel, which does in one call what takes a loop in Python many."""

import keras
from keras import ops

from keras_mmfusion.ops.masks import Stream, Tensor, gather_steps, ranks, real_first
from keras_mmfusion.ops.packed import Affine


def has_fused_lstm(values: Tensor, dtype: str) -> bool:
    """On a GPU it would copy its weights into one block at every call."""
    return keras.backend.backend() == "torch" and dtype == "float32" and values.device.type == "cpu"


def fused_lstm(stream: Stream, inputs: Affine, recurrent: Tensor, per_step: bool) -> Tensor:
    """The last hidden state [batch, units], or all [batch, steps, units]. A masked step leaves the state as it is.

    The kernels are [features, 4, units] and [units, 4, units], and the bias is [4, units].
    """
    import torch

    values, mask = stream
    values = values if mask is None else gather_steps(values, real_first(mask))
    zeros, bias = values.new_zeros(1, len(values), len(recurrent)), inputs.bias.flatten()
    weights = [*(kernel.flatten(1).T.contiguous() for kernel in (inputs.kernel, recurrent)), bias, 0 * bias]
    states, _, _ = torch.lstm(values, (zeros, zeros), weights, True, 1, 0.0, torch.is_grad_enabled(), False, True)
    if mask is None:
        return states if per_step else states[:, -1]
    # After n real steps the state is the nth, and before the first it is zero.
    seen = ranks(mask) if per_step else ranks(mask)[:, -1:]
    states = gather_steps(states, ops.maximum(seen - 1, 0)) * ops.expand_dims(seen > 0, -1)
    return states if per_step else states[:, 0]
