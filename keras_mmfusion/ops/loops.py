"""A loop over the first axis that is fast, and allows a dynamic length, on every backend."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import keras
from keras import ops

from keras_mmfusion.ops.masks import Tensor

State = list[Tensor]
Step = Callable[[State, Sequence[Tensor]], State]
Loop = Callable[[Step, State, Sequence[Tensor], bool], tuple[State, Tensor]]

_chosen: ContextVar[Loop | None] = ContextVar("loop", default=None)


def scan(step: Step, state: State, inputs: Sequence[Tensor], history: bool = False) -> tuple[State, Tensor]:
    """Runs `state = step(state, inputs at t)`.

    Returns:
        The last state and, with `history`, the first part of every state, stacked.
    """
    usual = {"torch": python_loop, "tensorflow": _tensorflow_loop}.get(keras.backend.backend(), _keras_loop)
    return (_chosen.get() or usual)(step, state, inputs, history)


@contextmanager
def looping_with(loop: Loop | None) -> Iterator[None]:
    """Makes `scan` use another loop, for a runtime that cannot run the backend's usual one."""
    token = _chosen.set(loop)
    try:
        yield
    finally:
        _chosen.reset(token)


def _keras_loop(step: Step, state: State, inputs: Sequence[Tensor], history: bool) -> tuple[State, Tensor]:
    def body(state: State, at_step: Sequence[Tensor]) -> tuple[State, Tensor]:
        state = step(state, at_step)
        return state, state[0] if history else None

    return ops.scan(body, state, list(inputs))


def python_loop(step: Step, state: State, inputs: Sequence[Tensor], history: bool) -> tuple[State, Tensor]:
    """On torch, `ops.scan` indexes each step, and each index has a backward pass as large as the sequence."""
    past = []
    for at_step in zip(*map(ops.unstack, inputs), strict=True):
        state = step(state, at_step)
        if history:
            past.append(state[0])
    return state, ops.stack(past) if history else None


def _tensorflow_loop(step: Step, state: State, inputs: Sequence[Tensor], history: bool) -> tuple[State, Tensor]:
    """On TensorFlow, `ops.scan` has no gradient under XLA, and takes only one input of dynamic length."""
    import tensorflow as tf

    steps = ops.shape(inputs[0])[0]
    arrays = [tf.TensorArray(x.dtype, steps, element_shape=x.shape[1:]).unstack(x) for x in inputs]
    past = [tf.TensorArray(state[0].dtype, steps, element_shape=state[0].shape)] if history else []

    def body(index: Tensor, old: State, past: list[Tensor]) -> tuple[Tensor, State, list[Tensor]]:
        new = step(old, [array.read(index) for array in arrays])
        new = [tf.ensure_shape(after, before.shape) for after, before in zip(new, old, strict=True)]
        return index + 1, new, [array.write(index, new[0]) for array in past]

    _, state, past = tf.while_loop(lambda index, *_: index < steps, body, (0, state, past), maximum_iterations=steps)
    return state, past[0].stack() if history else None
