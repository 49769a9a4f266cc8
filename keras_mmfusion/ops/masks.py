"""Streams with masks, and the operations that make padding irrelevant."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import reduce
from typing import Any, NamedTuple

from keras import ops

from keras_mmfusion.checks import check_mask

Tensor = Any

_ordering: ContextVar[Callable[[Tensor], Tensor] | None] = ContextVar("ordering", default=None)


class Stream(NamedTuple):
    """Values [batch, steps, features], and a boolean mask [batch, steps], or None if every step is real."""

    values: Tensor
    mask: Tensor | None = None


def masked(values: Tensor, mask: Tensor | None) -> Stream:
    """A stream from any kind of mask (nonzero = real), with zeros in its padding."""
    if mask is None:
        return Stream(values)
    mask = ops.cast(mask, "bool")
    check_mask("A mask", tuple(mask.shape), tuple(values.shape))
    return Stream(ops.where(ops.expand_dims(mask, -1), values, ops.zeros((), values.dtype)), mask)


def full_mask(stream: Stream) -> Tensor:
    return ops.ones(ops.shape(stream.values)[:2], "bool") if stream.mask is None else stream.mask


def union(masks: Sequence[Tensor | None]) -> Tensor | None:
    return None if any(mask is None for mask in masks) else reduce(ops.logical_or, masks)


def step_numbers(steps: Tensor) -> Tensor:
    return ops.arange(steps, dtype="int32")


def ranks(mask: Tensor) -> Tensor:
    """The number of real steps up to and including each step."""
    return ops.cumsum(ops.cast(mask, "int32"), axis=-1)


def last_real(mask: Tensor) -> Tensor:
    """A mask of only the last real step along the last axis."""
    rank = ranks(mask)
    return mask & ops.equal(rank, rank[..., -1:])


def gather_steps(values: Tensor, indices: Tensor) -> Tensor:
    """values[b, indices[b, t]], as a lookup of whole rows: far cheaper than an element-wise gather."""
    batch, steps, width = ops.shape(values)
    starts = ops.expand_dims(step_numbers(batch) * steps, 1)
    return ops.take(ops.reshape(values, (-1, width)), indices + starts, axis=0)


def real_first(mask: Tensor) -> Tensor:
    """The order of steps that puts the real ones in front, as they came."""
    if chosen := _ordering.get():
        return chosen(mask)
    steps = ops.shape(mask)[1]
    # Distinct keys, because not every backend's sort is stable.
    return ops.argsort(step_numbers(steps) + steps * ops.cast(~mask, "int32"), axis=1)


@contextmanager
def ordering_with(function: Callable[[Tensor], Tensor] | None) -> Iterator[None]:
    """Makes `real_first` call an equal function, for a runtime that cannot sort."""
    token = _ordering.set(function)
    try:
        yield
    finally:
        _ordering.reset(token)


def reorder(stream: Stream, order: Tensor) -> Stream:
    mask = gather_steps(ops.expand_dims(ops.cast(stream.mask, "int32"), -1), order)
    return Stream(gather_steps(stream.values, order), ops.squeeze(mask, -1) > 0)


def previous_real(stream: Stream) -> Tensor:
    """For each real step, the values of the real step before it; zeros for the first."""
    if stream.mask is None:
        return ops.pad(stream.values, [[0, 0], [1, 0], [0, 0]])[:, :-1]
    compact = ops.pad(gather_steps(stream.values, real_first(stream.mask)), [[0, 0], [1, 0], [0, 0]])
    return gather_steps(compact, ops.maximum(ranks(stream.mask) - 1, 0))


def at_least_one_step(stream: Stream) -> Stream:
    """Makes the first step real where a stream is missing: a constant token that can ask queries."""
    if stream.mask is None:
        return stream
    missing = ~ops.any(stream.mask, axis=1, keepdims=True)
    first = ops.equal(step_numbers(ops.shape(stream.mask)[1]), 0)
    return Stream(stream.values, stream.mask | (missing & first))
