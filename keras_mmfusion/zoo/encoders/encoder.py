"""One user's model, held to the zoo's contract."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_mmfusion.data.ragged import Ragged
from keras_mmfusion.layers.base import MapLayer
from keras_mmfusion.ops.finite import finite_or
from keras_mmfusion.ops.masks import (
    Stream,
    Tensor,
    at_least_one_step,
    full_mask,
    gather_steps,
    masked,
    ranks,
    real_first,
    reorder,
    step_numbers,
)
from keras_mmfusion.spec import Frame
from keras_mmfusion.zoo.encoders.signature import Signature

# A convolution reads past a sample's end. With this much padding always there, it always reads the same.
_MARGIN = 8
# Every usual stride divides it.
_LONG = 2**10 * 3**2 * 5**2


class Encoder(MapLayer):
    """Gives the model each sample's real steps, in front and unscaled, and masks what comes out.

    Args:
        stream, input_width: The stream's name and width.
        model: The user's model. It is used as it is, not copied.
        margin: The output steps' worth of padding to add. None finds out what is needed.
        images: The shape of the stream's frames, if it has any.

    Attributes:
        width: The width of the output.
        stride: The input steps for each output step, or None where the model sums a sample up in one vector.
    """

    def __init__(
        self,
        stream: str,
        input_width: int,
        model: keras.Layer,
        margin: int | None = None,
        images: Frame | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.stream = stream
        self.input_width = input_width
        self.signature = signature = Signature(stream, model, input_width, images)
        if signature.width not in (None, input_width):
            wanted = "token ids, as a stream 1 wide" if signature.takes_ids else f"a stream {signature.width} wide"
            raise ValueError(f"The encoder of {stream!r} takes {wanted}, but the stream is {input_width} wide.")
        shape = signature.output_shape(signature.steps, input_width)
        if not isinstance(shape[-1], int) or len(shape) < 2 or (len(shape) > 3 and not signature.frame):
            raise ValueError(f"The encoder of {stream!r} must give [batch, steps, features], but gives {shape}.")
        self.model = model
        self.width = shape[-1]
        self.stride = 1 if signature.frame else None if len(shape) == 2 else self._find_stride()
        self.mean = self.add_statistic("mean", input_width, "zeros")
        self.margin = self._find_margin() if margin is None else margin
        self.built = True

    def _find_stride(self) -> int:
        def steps_out(steps: int) -> int:
            return self.signature.output_shape(steps, self.input_width)[1]

        if steps := self.signature.steps:
            return max(round(steps / (steps_out(steps) or steps)), 1)
        try:
            if steps_out(7) in (7, None):
                return 1
        except (ValueError, RuntimeError):  # shorter than its first window
            pass
        return max(round(_LONG / max(steps_out(2 * _LONG) - steps_out(_LONG), 1)), 1)

    def _find_margin(self) -> int:
        """Tries a short sample with more and more padding."""
        if self.signature.frame or self.signature.steps or self.signature.has_mask_input:
            return 0
        shape = (1, 3 * (self.stride or 1), self.input_width)
        values = np.random.default_rng(0).normal(size=shape) if not self.signature.takes_ids else np.ones(shape)
        sample = Stream(ops.convert_to_tensor(values, "float32"), ops.ones(shape[:2], "bool"))
        # Biases start at zero, where padding would stay zero and so look harmless.
        biases = [(x, x.value + 0.1) for x in self.model.trainable_weights if len(x.shape) == 1]
        tolerance = 1e-4 if self.model.compute_dtype == "float32" else 2e-2

        def result(margin: int) -> np.ndarray:
            try:
                with keras.StatelessScope(biases):
                    return ops.convert_to_numpy(self._run(sample, margin, False).values)
            except Exception:
                if margin:
                    raise
                return np.array(np.nan)  # shorter than a window without padding

        most = result(2 * _MARGIN)
        for margin in (0, _MARGIN):
            if np.abs(result(margin) - most).max() <= tolerance * np.abs(most).max():
                return margin
        raise ValueError(
            f"The output of the encoder of {self.stream!r} depends on the amount of padding, so a result would "
            "depend on its batch. Give the encoder an input called 'padding_mask', or layers that pass Keras's "
            "mask on (an Embedding needs mask_zero=True), or an `Input` of a fixed length."
        )

    @property
    def has_limits(self) -> bool:
        return bool(self.signature.limit or self.signature.takes_ids)

    def steps_out(self, steps: int) -> int:
        return 1 if self.stride is None else -(-steps // self.stride)

    def encode(self, values: Tensor, mask: Tensor | None, training: bool | None) -> Stream:
        values = ops.cast(values, "float32")
        stream = masked(finite_or(values, self.mean.value), mask)
        if limit := self.signature.limit:  # `check` refuses longer samples, but cannot see those of a generator
            stream = masked(stream.values, full_mask(stream) & (ranks(full_mask(stream)) <= limit))
        training = bool(training and self.model.trainable_weights)  # a frozen model has no dropout
        if self.signature.frame:
            result = self.signature(stream.values, full_mask(stream), training)
            result = ops.mean(result, list(range(1, len(result.shape) - 1))) if len(result.shape) > 2 else result
            return masked(ops.reshape(result, (*ops.shape(values)[:2], self.width)), stream.mask)
        if stream.mask is None:
            return self._run(Stream(stream.values, full_mask(stream)), self.margin, training)
        result = self._run(reorder(stream, real_first(stream.mask)), self.margin, training)
        if self.stride != 1:
            return result
        # Back to the steps' own places, which matter to aligned streams.
        return masked(gather_steps(result.values, ops.maximum(ranks(stream.mask) - 1, 0)), stream.mask)

    def _run(self, stream: Stream, margin: int, training: bool) -> Stream:
        """Encodes a stream whose real steps are in front."""
        stride, steps = self.stride or 1, ops.shape(stream.values)[1]
        count = (steps + stride - 1) // stride
        length = self.signature.steps or (count + margin) * stride
        if limit := self.signature.limit:
            length = min(length, limit) if isinstance(length, int) else ops.minimum(length, limit)
        real = ops.sum(ops.cast(stream.mask, "int32"), axis=1, keepdims=True)
        given = at_least_one_step(Stream(_resized(stream.values, length), step_numbers(length) < real))
        result = self.signature(*given, training)
        if self.stride is None:
            return masked(ops.expand_dims(result, 1), real > 0)
        return masked(_resized(result, count), step_numbers(count) * stride < real)

    def check(self, stream: Ragged) -> None:
        """Refuses what the model would silently cut short or look up in the wrong place."""
        limit = self.signature.limit
        for steps in stream.real_steps() if self.has_limits else ():
            if limit and len(steps) > limit:
                raise ValueError(
                    f"The encoder of {self.stream!r} takes at most {limit} steps, but a sample has {len(steps)}."
                )
            if self.signature.takes_ids:
                count = self.signature.vocabulary or 2**24
                if (bad := ~((steps >= 0) & (steps < count) & (steps == np.round(steps)))).any():
                    raise ValueError(
                        f"The encoder of {self.stream!r} takes token ids from 0 to {count - 1}, but a sample has "
                        f"{steps[bad][0]:g}. Use the encoder's own tokenizer, and mask the padding."
                    )


def _resized(values: Tensor, steps: Any) -> Tensor:
    """Cut, or padded with zeros, to a number of steps."""
    missing = steps - ops.shape(values)[1]
    missing = max(missing, 0) if isinstance(missing, int) else ops.maximum(missing, 0)
    padded = ops.pad(values[:, :steps], [[0, 0], [0, missing], [0, 0]])
    return ops.reshape(padded, (ops.shape(values)[0], steps, values.shape[2]))  # restores what TensorFlow knew
