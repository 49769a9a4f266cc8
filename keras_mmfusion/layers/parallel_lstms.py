"""One LSTM for each of several streams on a common step axis, all in one loop."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_mmfusion.layers.base import MapLayer, Shape, dense, glorot, serializable
from keras_mmfusion.ops.loops import scan
from keras_mmfusion.ops.masks import Stream, Tensor, full_mask
from keras_mmfusion.ops.packed import Affine

_GATES = 4  # input, forget, candidate, output


@serializable
class ParallelLSTMs(MapLayer):
    """Streams are a batch axis here. Narrower LSTMs are padded with units that stay exactly zero."""

    def __init__(self, units: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.units = tuple(units)
        self.recurrent_kernels: list[keras.Variable] = []

    def build(self, streams_shape: Sequence[Shape]) -> None:
        for index, (shape, units) in enumerate(zip(streams_shape, self.units, strict=True)):
            name = f"input_{index}"
            self.add_map(name, (shape[-1], _GATES, units), (_GATES, units), glorot(shape[-1], _GATES * units))
            self.biases[name].assign(np.outer([0, 1, 0, 0], np.ones(units)))  # start by remembering
            recurrent = self.add_weight(
                shape=(units, _GATES, units), initializer=glorot(units, _GATES * units), name=f"recurrent_{index}"
            )
            self.recurrent_kernels.append(recurrent)

    def _widened(self, weight: Tensor) -> Tensor:
        """[..., gates, units] to [..., gates * widest]."""
        return ops.reshape(self._padded(weight, -1), (*weight.shape[:-2], -1))

    def _padded(self, weight: Tensor, axis: int) -> Tensor:
        shape = list(weight.shape)
        shape[axis] = max(self.units) - shape[axis]
        return ops.concatenate([weight, ops.zeros(shape, weight.dtype)], axis=axis) if shape[axis] else weight

    def _side_by_side(self, x: Tensor) -> Tensor:
        """[..., streams, batch, widest] to [..., batch, all units]."""
        parts = ops.unstack(x, axis=len(x.shape) - 3)
        return ops.concatenate([part[..., :units] for part, units in zip(parts, self.units, strict=True)], axis=-1)

    def initial_state(self, batch: Tensor) -> list[Tensor]:
        return [ops.zeros((len(self.units), batch, max(self.units)), self.compute_dtype)] * 2

    def run(self, streams: Sequence[Stream], state: list[Tensor]) -> tuple[Tensor, Tensor, list[Tensor]]:
        """Runs every LSTM. A masked step leaves its stream's state as it is.

        Returns:
            The cell states [1 + steps, batch, all units], from the initial one on; the last hidden states
            [batch, all units]; and the state to continue from.
        """
        projected = [
            dense(stream.values, Affine(*map(self._widened, weights)))
            for stream, weights in zip(streams, self.read_maps().values(), strict=True)
        ]
        recurrent = ops.stack([self._widened(self._padded(self.read(k), 0)) for k in self.recurrent_kernels])
        inputs = [ops.transpose(ops.stack(projected), (2, 0, 1, 3))]
        if any(stream.mask is not None for stream in streams):
            real = ops.stack([ops.cast(full_mask(stream), self.compute_dtype) for stream in streams])
            inputs.append(ops.expand_dims(ops.transpose(real, (2, 0, 1)), -1))

        def step(state: list[Tensor], at_step: Sequence[Tensor]) -> list[Tensor]:
            cell, hidden = state
            admit, forget, candidate, emit = ops.split(at_step[0] + hidden @ recurrent, _GATES, axis=-1)
            new_cell = ops.sigmoid(forget) * cell + ops.sigmoid(admit) * ops.tanh(candidate)
            new_hidden = ops.sigmoid(emit) * ops.tanh(new_cell)
            if len(at_step) == 1:
                return [new_cell, new_hidden]
            real = at_step[1] > 0
            return [ops.where(real, new_cell, cell), ops.where(real, new_hidden, hidden)]

        last, cells = scan(step, state, inputs, history=True)
        cells = ops.concatenate([ops.expand_dims(state[0], 0), cells])
        return self._side_by_side(cells), self._side_by_side(last[1]), last
