"""Turns the arrays, lists and masks that users have into `Ragged` streams."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import keras
import numpy as np

from keras_mmfusion.data.images import IMAGES, flat_frames
from keras_mmfusion.data.names import positions
from keras_mmfusion.data.ragged import Ragged
from keras_mmfusion.spec import Frame, mask_key

_SWAPPED = " If samples are [features, steps], `from_arrays` takes channels_first=True."


def to_streams(
    inputs: Any,
    masks: Mapping[str, Any] | None,
    aligned: bool,
    shapes: Mapping[str, tuple[int, ...]] | None = None,
    keep_positions: bool = False,
) -> tuple[dict[str, Ragged], bool]:
    """Converts and checks every stream. With a spec's step `shapes`, a stream may be missing from every sample.

    With `keep_positions`, aligned streams keep every masked step, as a hole.

    Returns:
        The streams, and whether any step was masked, missing, or short of its stream's longest sample.
    """
    if not isinstance(inputs, Mapping):
        raise ValueError(f"Inputs must be a dict from stream name to samples, but are a {type(inputs).__name__}.")
    masks = {**{name: inputs[mask_key(name)] for name in inputs if mask_key(name) in inputs}, **(masks or {})}
    given = {name: value for name, value in inputs.items() if name not in map(mask_key, masks)}
    if unknown := [name for name in masks if name not in given]:
        raise ValueError(f"There are masks for {unknown}, but the streams are {list(given)}.")

    shapes = shapes or {}
    present = {name: _flatten(name, value, shapes.get(name)) for name, value in given.items() if value is not None}
    counts = {name: len(stream) for name, stream in present.items()}
    if len(set(counts.values())) != 1:
        raise ValueError(f"Streams must hold the same number of samples, but hold {counts or 'none'}.")
    count = max(counts.values())
    streams = {
        name: present[name] if name in present else _flatten(name, [None] * count, shapes.get(name)) for name in given
    }
    real = {name: _flat_mask(name, masks[name], streams[name]) for name in present if masks.get(name) is not None}
    for name, stream in present.items():
        if (valued := steps_with_values(stream.values)) is not None:
            real[name] = real.get(name, True) & valued
    real = {name: mask for name, mask in real.items() if not mask.all()}
    uneven = bool(real) or any(s.lengths.min() < max(s.lengths.max(), 1) for s in streams.values())
    if aligned and keep_positions:
        common_lengths(streams)
        return {name: replace(stream, real=real.get(name)) for name, stream in streams.items()}, uneven
    if aligned:
        return _drop_shared_padding(streams, real), uneven
    return {name: _keep(s, real[name]) if name in real else s for name, s in streams.items()}, uneven


def join_by_name(inputs: Any, known: Mapping[str, tuple[str, ...]]) -> tuple[Any, dict[str, tuple[str, ...]]]:
    """Puts the columns of samples that are data frames in one order: the known one, or the first frame's."""
    names = dict(known)
    for name, samples in inputs.items() if isinstance(inputs, Mapping) else ():
        if not isinstance(samples, list | tuple) or not any(hasattr(sample, "columns") for sample in samples):
            continue
        ordered = list(samples)
        for row, frame in enumerate(samples):
            if hasattr(frame, "columns"):
                found, owner = tuple(map(str, frame.columns)), f"Sample {row} of stream {name!r}"
                wanted = names.setdefault(name, found)
                # A frame made from a bare array has numbers for names. One of another width is refused later.
                numbered = found == tuple(map(str, range(len(found))))
                if found != wanted and not numbered and (name in known or len(found) == len(wanted)):
                    ordered[row] = frame.iloc[:, positions(wanted, found, owner)]
        if names[name] == tuple(map(str, range(len(names[name])))):
            del names[name]
        inputs = {**inputs, name: ordered}
    return inputs, names


def to_numbers(what: str, value: Any) -> np.ndarray:
    try:
        array = keras.ops.convert_to_numpy(value) if keras.ops.is_tensor(value) else np.asarray(value)
        if array.dtype.kind in "USc":
            raise ValueError(f"its dtype is {array.dtype}")
        return array.astype("float32", copy=False)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} is not a regular array of real numbers: {error}") from error


def steps_with_values(values: np.ndarray) -> np.ndarray | None:
    """Which steps of [steps, features] have any finite value; or None if all do."""
    if not values.size or np.isfinite(values[:, 0]).all():
        return None
    return np.asarray(np.isfinite(values).any(axis=1))


def steps_first(samples: Any) -> Any:
    """Samples [features, steps] as [steps, features], and frames [channels, height, width] with their channels last."""
    if len(getattr(samples, "shape", ())) in (3, 5):
        return np.moveaxis(to_steps("A stream", samples), 1 if len(samples.shape) == 3 else 2, -1)
    return [x if x is None else np.moveaxis(x, 1, -1) if np.ndim(x) == 4 else np.transpose(x) for x in samples]


def to_steps(what: str, value: Any) -> np.ndarray:
    """As `to_numbers`, but images of bytes stay as small as they are."""
    if str(getattr(value, "dtype", "")).endswith("uint8") and len(value.shape) > 3:
        return keras.ops.convert_to_numpy(value) if keras.ops.is_tensor(value) else np.asarray(value)
    return to_numbers(what, value)


def _with_features(what: str, value: Any, ndim: int, step: tuple[int, ...] | None) -> tuple[np.ndarray, Frame | None]:
    """An array of `ndim` axes, if the value allows, and the shape of its frames if it had any."""
    array = to_steps(what, value)
    if array.ndim > ndim and step in (None, array.shape[-3:]):
        return flat_frames(what, array, ndim)
    if array.ndim != ndim - 1 or step not in (None, (1,)):
        return array, None
    # Integers that lack the last axis are token ids, one a step. With floats it is likelier a slip.
    dtype = value.dtype if hasattr(value, "dtype") else np.asarray(value).dtype
    return array[..., None] if "int" in str(dtype) else array, None


def _flatten(name: str, value: Any, step: tuple[int, ...] | None) -> Ragged:
    if not hasattr(value, "shape") and not isinstance(value, list | tuple):
        raise ValueError(f"Stream {name!r} must be an array or a list of samples, but is a {type(value).__name__}.")
    if len(getattr(value, "shape", "list")) and len(value) == 0:
        raise ValueError(f"Stream {name!r} holds no samples.")
    if hasattr(value, "shape") and getattr(value, "dtype", None) != np.dtype(object):
        array, frame = _with_features(f"Stream {name!r}", value, 3, step)
        if array.ndim != 3 or (step and math.prod(step) != array.shape[2]):
            advice = IMAGES if array.ndim > 3 and not step else ""
            raise ValueError(
                f"Stream {name!r} must have shape [samples, steps, {_axes(step)}], or be a list of "
                f"[steps, {_axes(step)}] arrays, but has shape {tuple(value.shape)}.{advice}"
            )
        return Ragged.from_lengths(array.reshape(-1, array.shape[2]), np.full(len(array), array.shape[1]), frame=frame)

    samples, lengths, frame = [], np.zeros(len(value), "int64"), None
    for row, item in enumerate(value):
        sample, own = _with_features(f"Sample {row} of stream {name!r}", [] if item is None else item, 2, step)
        if sample.shape[:1] == (0,):
            continue
        step, frame = step or own or (sample.shape[1:] if sample.ndim == 2 else None), frame or own
        if not step or sample.shape[1:] != (math.prod(step),):
            advice = _SWAPPED if sample.ndim < 3 else "" if step else IMAGES
            raise ValueError(
                f"Sample {row} of stream {name!r} must have shape [steps, {_axes(step)}], "
                f"but has {np.shape(item)}.{advice}"
            )
        samples.append(sample)
        lengths[row] = len(sample)
    if step is None:
        raise ValueError(f"Stream {name!r} is missing from every sample.")
    values = np.concatenate(samples or [np.zeros((0, math.prod(step)), "float32")])
    return Ragged.from_lengths(values, lengths, frame=frame)


def _axes(step: tuple[int, ...] | None) -> str:
    return ", ".join(map(str, step or ["features"]))


def _flat_mask(name: str, mask: Any, stream: Ragged) -> np.ndarray:
    if len(mask) != len(stream):
        raise ValueError(f"The mask of stream {name!r} has {len(mask)} rows for {len(stream)} samples.")
    rows = []
    for row, (item, length) in enumerate(zip(mask, stream.lengths, strict=True)):
        rows.append(np.ones(length) if item is None else to_numbers(f"The mask of stream {name!r}", item))
        if rows[-1].shape != (length,):
            raise ValueError(
                f"Row {row} of the mask of stream {name!r} must have shape ({length},), but has {rows[-1].shape}."
            )
    return np.concatenate(rows) != 0


def _keep(stream: Ragged, keep: np.ndarray, real: np.ndarray | None = None) -> Ragged:
    before = np.concatenate([[0], np.cumsum(keep)])
    lengths = before[stream.starts + stream.lengths] - before[stream.starts]
    holes = None if real is None or real[keep].all() else real[keep]
    return Ragged.from_lengths(stream.values if keep.all() else stream.values[keep], lengths, holes, stream.frame)


def common_lengths(streams: Mapping[str, Ragged]) -> np.ndarray:
    """Each sample's number of steps, on which aligned streams must agree."""
    steps = reduce(np.maximum, (stream.lengths for stream in streams.values()))
    for name, stream in streams.items():
        for row in np.flatnonzero((stream.lengths != steps) & (stream.lengths > 0))[:1]:
            raise ValueError(
                f"Aligned streams must have equal lengths, but in sample {row} stream {name!r} has "
                f"{stream.lengths[row]} steps and another has {steps[row]}."
            )
    return steps


def _drop_shared_padding(streams: dict[str, Ragged], real: dict[str, np.ndarray]) -> dict[str, Ragged]:
    """Drops the steps at which no stream is real. A step that only some streams lack stays, as a hole."""
    steps = common_lengths(streams)
    if not real:
        return streams
    present = {name: np.repeat(stream.lengths > 0, steps) for name, stream in streams.items()}
    anywhere = np.zeros(steps.sum(), bool)
    for name, where in present.items():
        anywhere[where] |= real.get(name, True)
    return {name: _keep(stream, anywhere[present[name]], real.get(name)) for name, stream in streams.items()}
