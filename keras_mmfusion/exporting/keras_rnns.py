"""Runs the `keras.layers.RNN`s of a user's model in `ops.loops.scan`, since TFLite refuses Keras's own loop."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import keras
from keras import ops

from keras_mmfusion.ops.loops import State, scan
from keras_mmfusion.ops.masks import Tensor
from keras_mmfusion.zoo.copying import sublayers


@contextmanager
def rnns_scanning(model: keras.Layer) -> Iterator[None]:
    layers = [layer for layer in sublayers(model) if _is_usual_rnn(layer)]
    for layer in layers:
        vars(layer)["inner_loop"] = partial(_inner_loop, layer)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["inner_loop"]


def _is_usual_rnn(layer: keras.Layer) -> bool:
    """One over vectors, which has no loop of the user's making."""
    return (
        isinstance(layer, keras.layers.RNN)
        and type(layer).inner_loop.__module__.startswith("keras.")
        and not hasattr(layer, "kernel_size")  # a convolutional LSTM
    )


def _inner_loop(
    layer: keras.layers.RNN, sequences: Tensor, initial_state: Any, mask: Tensor | None, training: bool = False
) -> tuple[Tensor, Tensor, Any]:
    """The last output, every output and the last state. A masked step repeats the output before it, or gives zeros."""
    inputs = [sequences] if mask is None else [sequences, ops.expand_dims(ops.cast(mask, "float32"), -1)]
    inputs = [ops.transpose(ops.flip(x, 1) if layer.go_backwards else x, (1, 0, 2)) for x in inputs]

    def step(old: State, at_step: Sequence[Tensor]) -> State:
        output, state = layer.cell(at_step[0], keras.tree.pack_sequence_as(initial_state, old[1:]))
        new = [output, *keras.tree.flatten(state)]
        if mask is None:
            return new
        skipped = [ops.zeros_like(output) if layer.zero_output_for_mask else old[0], *old[1:]]
        return [ops.where(at_step[1] > 0, after, before) for after, before in zip(new, skipped, strict=True)]

    width = getattr(layer.cell, "output_size", None) or keras.tree.flatten(layer.cell.state_size)[0]
    no_output = ops.zeros((ops.shape(sequences)[0], width))
    last, past = scan(step, [no_output, *keras.tree.flatten(initial_state)], inputs, history=layer.return_sequences)
    outputs = ops.transpose(past, (1, 0, 2)) if layer.return_sequences else ops.expand_dims(last[0], 1)
    return last[0], outputs, keras.tree.pack_sequence_as(initial_state, last[1:])
