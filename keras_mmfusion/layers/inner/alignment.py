"""Learned pseudo-alignment by CTC (Tsai et al., ACL 2019, arXiv:1906.00295)."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from keras import ops

from keras_mmfusion.layers.base import MapLayer, dense
from keras_mmfusion.layers.parallel_lstms import built_lstms
from keras_mmfusion.ops.masks import Stream, Tensor, full_mask, masked, step_numbers
from keras_mmfusion.ops.runs import real_lengths, stretch
from keras_mmfusion.ops.timing import pad_together

DEFAULT_MAX_STEPS = 50
_UNITS = 32


class CTCAligner(MapLayer):
    """Maps streams onto the steps of the first: X'_l = sum_t P[t, l] X_t.

    P is a softmax over a blank and `max_steps` positions, from two LSTMs and a linear map. Its loss is the CTC of the
    sequence 1, 2, ..., L, where L is the first stream's length; or, where that stream is missing, the longest's.
    """

    def __init__(self, input_widths: Sequence[int], max_steps: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.input_widths = input_widths
        self.max_steps = max_steps
        others = input_widths[1:]
        self.lower = built_lstms(others, _UNITS, name="lower", dtype=self.dtype_policy)
        self.upper = built_lstms([_UNITS] * len(others), _UNITS, name="upper", dtype=self.dtype_policy)
        for index in range(len(others)):
            self.add_dense(f"positions_{index}", _UNITS, 1 + max_steps)
        self.built = True

    def align(self, streams: Sequence[Stream], training: bool | None) -> tuple[list[Stream], Tensor | None]:
        """The streams, each of `max_steps` steps; and, in training, each sample's loss."""
        anchor, others = streams[0], pad_together(streams[1:])
        own, *lengths = map(real_lengths, streams)
        common = ops.minimum(ops.where(own > 0, own, reduce(ops.maximum, lengths)), self.max_steps)
        real = step_numbers(self.max_steps) < common

        states = self.upper.sequences(self.lower.sequences(others))
        maps = self.read_maps().values()
        scores = [ops.cast(dense(x.values, weights), "float32") for x, weights in zip(states, maps, strict=True)]
        aligned = [stretch(anchor, common, self.max_steps)]
        for stream, length, score in zip(others, lengths, scores, strict=True):
            shares = ops.softmax(score)[:, :, 1:] * ops.expand_dims(ops.cast(full_mask(stream), "float32"), -1)
            values = ops.cast(ops.transpose(shares, (0, 2, 1)), stream.values.dtype) @ stream.values
            aligned.append(masked(values, real & (length > 0)))
        return aligned, self._loss(scores, lengths, common) if training else None

    def _loss(self, scores: list[Tensor], lengths: list[Tensor], common: Tensor) -> Tensor:
        """Summed over the streams, which go through one loop as further rows."""
        count = len(scores)
        steps, wanted = ops.concatenate(lengths)[:, 0], ops.concatenate([common] * count)[:, 0]
        # A stream that is shorter than the sequence has no alignment. It gets an easy one, which counts for nothing.
        feasible = (steps >= wanted) & (wanted > 0)
        wanted = ops.where(feasible, wanted, 1)
        sequence = step_numbers(self.max_steps) + 1
        targets = ops.where(sequence <= ops.expand_dims(wanted, 1), sequence, 0)
        loss = ops.ctc_loss(targets, ops.concatenate(scores), wanted, ops.maximum(steps, 1))
        return ops.sum(ops.reshape(ops.where(feasible, loss / ops.cast(wanted, "float32"), 0.0), (count, -1)), axis=0)
