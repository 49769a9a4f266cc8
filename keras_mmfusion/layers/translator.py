"""MCTN's sequence-to-sequence model from one stream to another."""

from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_mmfusion.layers.base import MapLayer, dense, glorot, serializable
from keras_mmfusion.layers.bidirectional_encoder import both_ways
from keras_mmfusion.layers.parallel_lstms import GATES, built_lstms, lstm_step
from keras_mmfusion.ops.attention import HIDDEN
from keras_mmfusion.ops.loops import scan
from keras_mmfusion.ops.masks import Stream, Tensor, full_mask, masked


@serializable
class Translator(MapLayer):
    """A bidirectional LSTM with its directions summed, and a decoding LSTM that attends to it additively."""

    def __init__(self, input_width: int, units: int, output_width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.input_width = input_width
        self.units = units
        self.output_width = output_width
        self.directions = built_lstms([input_width] * 2, units, name="directions", dtype=self.dtype_policy)
        self.add_dense("key", units, units)
        self.add_dense("query", units, units)
        self.add_dense("gates", 2 * units, GATES * units)
        self.add_dense("output", units, output_width)
        self.score_kernel = self.add_weight((units,), glorot(units, 1), name="score_kernel")
        self.built = True

    def encode(self, stream: Stream) -> Stream:
        ahead, behind = self.directions.sequences(both_ways([stream]))
        return masked(ahead.values + ops.flip(behind.values, 1), stream.mask)

    def decode(self, encoded: Stream) -> Stream:
        """A step for each of the encoded ones, with no teacher forcing."""
        maps, score_kernel = self.read_maps(), self.read(self.score_kernel)
        keys = dense(encoded.values, maps["key"])
        hidden_keys = (1 - ops.cast(full_mask(encoded), "float32")) * HIDDEN

        def step(state: list[Tensor], _: Sequence[Tensor]) -> list[Tensor]:
            hidden, cell = state
            scores = ops.sum(ops.tanh(keys + ops.expand_dims(dense(cell, maps["query"]), 1)) * score_kernel, axis=2)
            weights = ops.expand_dims(ops.softmax(ops.cast(scores, "float32") + hidden_keys), 2)
            context = ops.sum(ops.cast(weights, cell.dtype) * encoded.values, axis=1)
            return lstm_step(dense(ops.concatenate([context, hidden], axis=-1), maps["gates"]), cell)[::-1]

        zeros = ops.zeros((ops.shape(keys)[0], self.units), self.compute_dtype)
        _, states = scan(step, [zeros, zeros], [ops.transpose(hidden_keys, (1, 0))], history=True)
        return masked(dense(ops.transpose(states, (1, 0, 2)), maps["output"]), encoded.mask)
