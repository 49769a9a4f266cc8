"""A recurrent model as a function of one step and an explicit state."""

import math
from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import numpy as np
from keras import ops

from keras_mmfusion.data.reading import Reading
from keras_mmfusion.exporting.interface import Arrays, Call, Interface
from keras_mmfusion.ops.finite import finite_or
from keras_mmfusion.ops.loops import looping_with, python_loop
from keras_mmfusion.ops.masks import Stream, Tensor, gather_steps, masked, reorder, step_numbers, union
from keras_mmfusion.spec import mask_key
from keras_mmfusion.zoo.fusion_model import FusionModel

_WINDOW_WITHOUT_DATA = 256


def check_streamable(model: FusionModel, streaming: bool | str = True) -> None:
    name = type(model).__name__
    if streaming not in (True, "cumulative"):
        raise ValueError(f"`streaming` must be True, False or 'cumulative', but is {streaming!r}.")
    if not (hasattr(model, "initial_state") and hasattr(model, "advance")):
        raise ValueError(f"{name} reads whole sequences, so it cannot stream. Use a recurrent model, such as 'mfn'.")
    if streaming == "cumulative" and not model.plain:
        raise ValueError("Only a model in the plain form can stream as 'cumulative'. Pass streaming=True.")
    if model.spec.per_step and max(model.kernel_size) > 1:
        raise ValueError("With a `kernel_size` above 1, a step's output waits for later steps, so it cannot stream.")
    if model.spec.aligned:
        return
    obstacles = {
        f"was built for streams of different lengths, {model.spec.lengths}": len(set(model.spec.lengths or [1])) > 1,
        f"has different strides, {model.strides}": len(set(model.strides)) > 1,
        f"aligns its streams by {model.align!r}": model.align != "resample",
        "has a strided convolution": model.plain and max(model.kernel_size) >= model.strides[0] > 1,
        "has 'valid' kernels of different sizes": model.conv_padding == "valid" and len(set(model.kernel_size)) > 1,
    }
    for obstacle in filter(obstacles.get, obstacles):
        raise ValueError(
            f"Streaming takes one step of every stream at a time, but this {name} is not aligned and {obstacle}. "
            "Bring the streams to one rate, and train with aligned=True."
        )


def stepper_for(model: FusionModel, streaming: bool | str = True) -> "CumulativeStepper | WindowStepper":
    return CumulativeStepper(model) if streaming == "cumulative" else WindowStepper(model)


class WindowStepper:
    """Steps an aligned model. The state holds the latest window of raw steps, and each call scores them.

    A recurrent state that ran on for longer than any training sample would drift to where the model has never been.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self.window = window_of(model)
        # A buffer's last feature is its mask.
        self.widths = [width + 1 for width in model.spec.streams.values()]
        self.state_size = self.window * sum(self.widths)

    def __call__(self, inputs: Mapping[str, Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
        entries = [_entry(self.model, index, inputs) for index in range(len(self.widths))]
        older = ops.reshape(state, (-1, self.window, sum(self.widths)))[:, 1:]
        moved = _flat(ops.concatenate([older, ops.concatenate(entries, axis=-1)], axis=1))
        is_real = _filled(entries) > 0
        state = ops.where(is_real, moved, state)
        steps = ops.reshape(state, (-1, self.window, sum(self.widths)))
        buffers = ops.split(steps, list(accumulate(self.widths))[:-1], axis=-1)
        output = self.model.call(_as_inputs(list(self.model.spec.streams), buffers), training=False)
        return masked(output[:, -1:], is_real).values[:, 0] if self.model.spec.per_step else output, state


def window_of(model: FusionModel) -> int:
    """The steps of a training window; or else of the longest or the usual training sample."""
    reading = Reading.of(model.spec)
    rate = reading.rates.get(reading.options.get("align_to") or next(iter(model.spec.streams)), 0)
    timed = round(reading.options.get("window", 0) * rate)
    longest = int(model.stem.longest.numpy()[0]) if hasattr(model.stem, "longest") else 0
    return max(timed or longest or max(model.spec.lengths or [_WINDOW_WITHOUT_DATA]), 2)


class CumulativeStepper:
    """Steps an aligned, plain model. After any number of steps, the output is the whole model's on those steps.

    The stem's movement, pooling and convolution look at neighbouring steps, even later ones. So the state holds
    the last few raw steps, and the recurrent state from before them. Each call runs the stem on that buffer. Steps
    that the future can still change count for the output only; the oldest is committed once it is final.
    """

    def __init__(self, model: Any) -> None:
        self.model = model
        self.stride, kernel = model.strides[0], max(model.kernel_size)
        left = (kernel - 1) // 2 if model.conv_padding == "same" else 0
        # Both count the stem's output steps, of `stride` raw steps each.
        self.behind, self.ahead = left + model.movement, kernel - 1 - left
        self.capacity = (self.behind + 1 + self.ahead) * self.stride
        one, two = ([tuple(part.shape) for part in model.initial_state(batch)] for batch in (1, 2))
        self.batch_axes = [int(np.argmax(np.subtract(b, a))) for a, b in zip(one, two, strict=True)]
        recurrent = [shape[:axis] + shape[axis + 1 :] for shape, axis in zip(one, self.batch_axes, strict=True)]
        # A buffer's last feature is its mask.
        self.shapes = [(self.capacity, width + 1) for width in model.spec.streams.values()] + recurrent
        self.ends = list(accumulate(map(math.prod, self.shapes)))
        self.state_size = int(self.ends[-1])

    def __call__(self, inputs: Mapping[str, Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
        """From streams [batch, width] with masks [batch], to the output and the next state [batch, state_size]."""
        names, initial = list(self.model.spec.streams), self.model.initial_state(ops.shape(state)[0])
        parts = [
            ops.reshape(state[:, start:end], (-1, *shape))
            for start, end, shape in zip([0, *self.ends], self.ends, self.shapes, strict=False)
        ]
        buffers = parts[: len(names)]
        # Kept as an offset from the initial state, so that every sequence starts from zeros.
        offsets = zip(parts[len(names) :], self.batch_axes, initial, strict=True)
        old = [ops.moveaxis(part, 0, axis) + start for part, axis, start in offsets]

        before = _filled(buffers)
        slot = ops.expand_dims(ops.cast(ops.equal(step_numbers(self.capacity), before), "float32"), -1)
        buffers = [buffer + slot * _entry(self.model, index, inputs) for index, buffer in enumerate(buffers)]
        pending = ops.maximum(before // self.stride - self.ahead, 0)
        streams = self.model.stem.prepare(_as_inputs(names, buffers), False).streams
        with looping_with(python_loop):
            fused, new = self.model.advance(_steps(streams, pending, 1), old, False)
            if self.ahead:
                fused, _ = self.model.advance(_steps(streams, pending + 1, self.ahead), new, False)

        filled = _filled(buffers)
        final = filled >= (pending + 1 + self.ahead) * self.stride
        shift = ops.cast(filled >= self.capacity, "int32") * self.stride + step_numbers(self.capacity)
        kept = [_flat(gather_steps(ops.pad(x, [[0, 0], [0, self.stride], [0, 0]]), shift)) for x in buffers]
        for was, now, start, axis in zip(parts[len(names) :], new, initial, self.batch_axes, strict=True):
            kept.append(ops.where(final, _flat(ops.moveaxis(now - start, axis, 0), was), _flat(was)))
        output = self.model.head.activate(self.model.head.scores(fused, False)) if self.model.include_top else fused
        if self.model.spec.per_step:
            output = masked(output, filled > before).values[:, 0]
        return output, ops.concatenate(kept, axis=1)


def _entry(model: FusionModel, index: int, inputs: Mapping[str, Tensor]) -> Tensor:
    """One stream's new step and its mask, [batch, 1, width + 1]: finite, and zero where the step is not real."""
    name = list(model.spec.streams)[index]
    values = finite_or(inputs[name], model.stem.means[index].value)
    entry = ops.expand_dims(ops.pad(values, [[0, 0], [0, 1]], constant_values=1.0), 1)
    return masked(entry, ops.expand_dims(inputs[mask_key(name)], 1)).values


def _flat(x: Tensor, like: Tensor = None) -> Tensor:
    return ops.reshape(x, (-1, math.prod((x if like is None else like).shape[1:])))


def _filled(buffers: list[Tensor]) -> Tensor:
    """[batch, 1]: the steps in the buffers. A step at which no stream is real takes no room."""
    return ops.sum(ops.cast(union([buffer[:, :, -1] > 0 for buffer in buffers]), "int32"), axis=1, keepdims=True)


def _as_inputs(names: list[str], buffers: list[Tensor]) -> dict[str, Tensor]:
    values = {name: buffer[:, :, :-1] for name, buffer in zip(names, buffers, strict=True)}
    return values | {mask_key(name): buffer[:, :, -1] > 0 for name, buffer in zip(names, buffers, strict=True)}


def _steps(streams: list[Stream], first: Tensor, count: int) -> list[Stream]:
    return [reorder(stream, first + ops.convert_to_tensor(np.arange(count, dtype="int32"))) for stream in streams]


def run_steps(call: Call, interface: Interface, batch: Arrays) -> list[np.ndarray]:
    """Feeds a batch of sequences to a streaming artifact, and returns the output of each call."""
    steps = max(x.shape[1] for x in batch.values())
    batch = {key: np.pad(x, [(0, 0), (0, steps - x.shape[1]), *[(0, 0)] * (x.ndim - 2)]) for key, x in batch.items()}
    state = np.zeros((len(next(iter(batch.values()))), interface.state_size or 0), "float32")
    outputs = []
    for step in range(steps):
        results = call({**{key: np.ascontiguousarray(x[:, step]) for key, x in batch.items()}, interface.state: state})
        state = results[interface.next_state]
        outputs.append(results[interface.output])
    return outputs
