"""The base of the models whose memory grows with the square of the length. They train on a heavy batch in parts."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_mmfusion.ops.masks import Tensor
from keras_mmfusion.tasks import task_of
from keras_mmfusion.zoo import memory
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.parts import count_parts, step_in_parts
from keras_mmfusion.zoo.registry import is_built_in

_PROBES = (1, 64, 128)


class LongStreamModel(FusionModel):
    _expects_heavy_batches = False

    def plan_batch(self, batch_size: int, lengths: Mapping[str, int]) -> None:
        count = int(count_parts(batch_size, self._most_rows(lengths))) if self._has_independent_rows else 1
        if count > 1 and not self._expects_heavy_batches:
            self._expects_heavy_batches, self.train_function = True, None
        super().plan_batch(batch_size // count, lengths)

    def train_step(self, *arguments: Any) -> Any:
        state, data = arguments if len(arguments) == 2 else (None, *arguments)  # only JAX passes a state
        if self._expects_heavy_batches and self._has_independent_rows:
            inputs = self.check_shapes(keras.utils.unpack_x_y_sample_weight(data)[0])
            shapes = {name: ops.shape(inputs[name]) for name in self.spec.streams}
            rows, steps = next(iter(shapes.values()))[:2]
            count = count_parts(rows, self._most_rows({name: shape[1] for name, shape in shapes.items()}))
            if ops.is_tensor(count) or count > 1:
                output_shape = [*([steps] if self.spec.per_step else []), self.spec.num_outputs]
                return step_in_parts(self, state, data, count if ops.is_tensor(count) else int(count), output_shape)
        return super().train_step(*arguments)

    @property
    def _has_independent_rows(self) -> bool:
        """A user's loss, encoder or subclass may compare the rows of a batch, as batch normalisation does."""
        own_loss = self.compiled and self.loss == task_of(self.spec).loss
        return own_loss and not self.front and is_built_in(type(self)) and not keras.distribution.distribution()

    @cached_property
    def _parabola(self) -> tuple[float, ...]:
        """A row's activations by the streams' length, from the highest power down."""
        sizes = [self.activations([length] * len(self.spec.streams)) for length in _PROBES]
        return tuple(np.polyfit(_PROBES, sizes, 2).tolist())

    def _most_rows(self, lengths: Mapping[str, Tensor]) -> Tensor:
        """By a parabola in the streams' mean length, since on TensorFlow the lengths may be tensors."""
        steps = [lengths[name] for name in self.spec.streams]
        arrays = any(map(ops.is_tensor, steps))
        steps = [ops.cast(length, "float32") for length in steps] if arrays else steps
        mean = sum(length / stride for length, stride in zip(steps, self.strides, strict=True)) / len(steps)
        a, b, c = self._parabola
        rows = memory.numbers_at_once() / ((a * mean + b) * mean + c)
        return ops.cast(rows, "int32") if arrays else int(rows)
