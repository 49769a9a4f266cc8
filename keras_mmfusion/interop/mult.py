"""MulT checkpoints of the authors' code and of MMSA."""

from collections.abc import Sequence
from itertools import count
from typing import Any

import numpy as np

from keras_mmfusion import zoo
from keras_mmfusion.interop.state_dict import STREAMS, StateDict, assign
from keras_mmfusion.layers.transformer_base import TransformerBase


def import_mult(state: StateDict, **options: Any) -> zoo.FusionModel:
    convolutions = [state[f"proj_{letter}.weight"] for letter in STREAMS]  # [width, features, kernel]
    width = len(convolutions[0])
    # The original skips the convolution of a stream that is already at the common width.
    convolutions = [np.eye(width)[..., None] if c.shape[1] == width else c for c in convolutions]
    kernel_size = [c.shape[2] for c in convolutions]
    required = ["num_heads", "causal", *(["conv_padding"] if max(kernel_size) > 1 else [])]
    if missing := [option for option in required if option not in options]:
        raise ValueError(
            f"The weights do not tell {missing}: pass them as the original was run. `causal` is its `attn_mask`, "
            "and MMSA's `conv_padding` is 'valid'."
        )

    targets = [t for t in STREAMS if any(key.startswith(f"trans_{t}_with_") for key in state.entries)]
    if not targets:
        raise ValueError("The checkpoint has no crossmodal stack, such as 'trans_l_with_a'.")
    # The original also makes, and never runs, the self-attention stacks of streams that are not targets.
    idle = tuple(f"trans_{letter}_mem." for letter in STREAMS if letter not in targets)
    state.unused = {key for key in state.unused if not key.startswith(idle)}
    crossmodal = [f"trans_{t}_with_{s}" for t in targets for s in STREAMS if s != t]
    self_attention = [f"trans_{t}_mem" for t in targets]
    found = {
        "width": width,
        "depth": _depth(state, crossmodal[0]),
        "self_depth": _depth(state, self_attention[0]),
        "kernel_size": kernel_size,
        "targets": [STREAMS[letter] for letter in targets],
        "add_positions": any("embed_positions" in key for key in state.entries),
        "num_outputs": len(state["out_layer.bias"]),
        "pooling": "last",
    }
    widths = {name: c.shape[1] for name, c in zip(STREAMS.values(), convolutions, strict=True)}
    model = zoo.mult(widths, **{**found, **options})

    for variable, convolution in zip(model.projection.stream_kernels, convolutions, strict=True):
        variable.assign(convolution.T.reshape(-1, width))
    _load_stacks(model.crossmodal, state, crossmodal)
    _load_stacks(model.self_attention, state, self_attention)
    for ours, theirs in (("hidden", "proj1"), ("residual", "proj2"), ("output", "out_layer")):
        weights = state.linear(theirs)
        if model.include_top:
            assign(model.head, ours, *weights)
    return model


def _depth(state: StateDict, stack: str) -> int:
    return next(block for block in count() if f"{stack}.layers.{block}.fc1.bias" not in state)


def _load_stacks(transformer: TransformerBase, state: StateDict, stacks: Sequence[str]) -> None:
    blocks = [f"layers.{block}." for block in range(transformer.depth)]

    def stacked(prefix: str, blocks: Sequence[str] = blocks) -> list[np.ndarray]:
        """A weight and its bias as [blocks, groups, rows, columns]."""
        parts = [
            np.array([[state[f"{stack}.{block}{prefix}{part}"] for stack in stacks] for block in blocks])
            for part in ("weight", "bias")
        ]
        return [part.reshape(*part.shape[:3], -1) for part in parts]

    kernel, bias = stacked("self_attn.in_proj_")
    width = kernel.shape[-1]
    assign(transformer.attention, "query", kernel[:, :, :width], bias[:, :, :width])
    assign(transformer.attention, "key_value", kernel[:, :, width:], bias[:, :, width:])
    assign(transformer.attention, "output", *stacked("self_attn.out_proj."))
    assign(transformer, "attention_norm", *stacked("layer_norms.0."))
    assign(transformer, "expand_norm", *stacked("layer_norms.1."))
    assign(transformer, "expand", *stacked("fc1."))
    assign(transformer, "contract", *stacked("fc2."))
    assign(transformer, "final_norm", *stacked("layer_norm.", blocks=[""]))
