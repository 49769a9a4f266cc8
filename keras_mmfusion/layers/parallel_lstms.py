"""One LSTM for each of several streams on a common step axis, all in one loop."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_mmfusion.layers.base import MapLayer, Shape, dense, glorot, serializable
from keras_mmfusion.ops.loops import scan
from keras_mmfusion.ops.lstm import fused_lstm, has_fused_lstm
from keras_mmfusion.ops.masks import Stream, Tensor, full_mask
from keras_mmfusion.ops.packed import Affine
from keras_mmfusion.ops.timing import pad_together

GATES = 4  # input, forget, candidate, output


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
            self.add_map(name, (shape[-1], GATES, units), (GATES, units), glorot(shape[-1], GATES * units))
            self.biases[name].assign(np.outer([0, 1, 0, 0], np.ones(units)))  # start by remembering
            recurrent = self.add_weight(
                shape=(units, GATES, units), initializer=glorot(units, GATES * units), name=f"recurrent_{index}"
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

    def run(
        self,
        streams: Sequence[Stream],
        state: list[Tensor] | None = None,
        *,
        record: tuple[str, ...] = (),
        restarts: Sequence[Tensor] | None = None,
    ) -> tuple[list[Tensor], Tensor, list[Tensor]]:
        """Runs every LSTM. A masked step leaves its stream's state as it is.

        Args:
            record: Which of "cell" and "hidden" to keep for every step.
            restarts: For each stream, [batch, steps]: true where the state starts again from zero.

        Returns:
            Each record [1 + steps, batch, all units], from the initial state on; the last hidden states
            [batch, all units]; and the state to continue from.
        """
        state = state or self.initial_state(ops.shape(streams[0].values)[0])
        projected = [
            dense(ops.transpose(stream.values, (1, 0, 2)), Affine(*map(self._widened, weights)))
            for stream, weights in zip(streams, self.read_maps().values(), strict=True)
        ]
        recurrent = ops.stack([self._widened(self._padded(self.read(k), 0)) for k in self.recurrent_kernels])
        inputs = {"gates": ops.stack(projected, axis=1)}
        if any(stream.mask is not None for stream in streams):
            inputs["real"] = self._flags([full_mask(stream) for stream in streams])
        if restarts is not None:
            inputs["carry"] = 1 - self._flags(restarts)

        def with_record(cell: Tensor, hidden: Tensor) -> list[Tensor]:
            """The loop keeps the first part of every state, which is the cell unless something is put before it."""
            if "hidden" not in record:
                return [cell, hidden]
            return [ops.concatenate([cell, hidden], axis=-1) if "cell" in record else hidden, cell, hidden]

        def step(state: list[Tensor], at_step: Sequence[Tensor]) -> list[Tensor]:
            now, old = dict(zip(inputs, at_step, strict=True)), state[-2:]
            cell, hidden = (part * now["carry"] for part in old) if "carry" in now else old
            new = lstm_step(now["gates"] + hidden @ recurrent, cell)
            if "real" in now:
                real = now["real"] > 0
                new = [ops.where(real, after, before) for after, before in zip(new, old, strict=True)]
            return with_record(*new)

        first = with_record(*state)
        last, past = scan(step, first, list(inputs.values()), history=bool(record))
        records: list[Tensor] = []
        if record:
            past = ops.concatenate([ops.expand_dims(first[0], 0), past])
            records = ops.split(past, 2, axis=-1) if len(record) == 2 else [past]
        return [self._side_by_side(part) for part in records], self._side_by_side(last[-1]), last[-2:]

    def _flags(self, masks: Sequence[Tensor]) -> Tensor:
        """Each stream's [batch, steps] to numbers [steps, streams, batch, 1]."""
        flags = ops.stack([ops.cast(mask, self.compute_dtype) for mask in masks])
        return ops.expand_dims(ops.transpose(flags, (2, 0, 1)), -1)

    def summarize(self, streams: Sequence[Stream], per_step: bool = False) -> Tensor:
        """The hidden states of streams of any lengths, side by side: the last ones, or [batch, steps, all units]."""
        if has_fused_lstm(streams[0].values, self.compute_dtype):
            streams = pad_together(streams) if per_step else streams
            parts = zip(streams, self.read_maps().values(), map(self.read, self.recurrent_kernels), strict=True)
            return ops.concatenate([fused_lstm(*part, per_step) for part in parts], axis=-1)
        if not per_step:
            return self.run(pad_together(streams))[1]
        return after_each_step(self.run(pad_together(streams), record=("hidden",))[0][0])

    def sequences(self, streams: Sequence[Stream]) -> list[Stream]:
        """Each stream's hidden states, padded to the longest stream."""
        streams = pad_together(streams)
        parts = self.separate(self.summarize(streams, per_step=True))
        return [Stream(part, stream.mask) for part, stream in zip(parts, streams, strict=True)]

    def separate(self, x: Tensor) -> list[Tensor]:
        """[..., all units] to each stream's [..., units]."""
        return ops.split(x, list(accumulate(self.units[:-1])), axis=-1) if len(self.units) > 1 else [x]


def lstm_step(gates: Tensor, cell: Tensor) -> list[Tensor]:
    """The new cell and hidden states, from the gates' inputs side by side."""
    admit, forget, candidate, emit = ops.split(gates, GATES, axis=-1)
    cell = ops.sigmoid(forget) * cell + ops.sigmoid(admit) * ops.tanh(candidate)
    return [cell, ops.sigmoid(emit) * ops.tanh(cell)]


def after_each_step(record: Tensor) -> Tensor:
    """A record of `ParallelLSTMs.run` as [batch, steps, units]."""
    return ops.transpose(record[1:], (1, 0, 2))


def built_lstms(input_widths: Sequence[int], units: int | Sequence[int], **kwargs: Any) -> ParallelLSTMs:
    lstms = ParallelLSTMs(units if isinstance(units, Sequence) else [units] * len(input_widths), **kwargs)
    lstms.build([(None, None, width) for width in input_widths])
    return lstms
