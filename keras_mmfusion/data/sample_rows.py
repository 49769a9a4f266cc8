"""Streams as scikit-learn needs them, with a row for each sample, and back."""

from collections.abc import Mapping
from itertools import accumulate
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from keras_mmfusion.data.labels import is_blank
from keras_mmfusion.data.split import Split
from keras_mmfusion.data.streams import to_numbers, to_streams
from keras_mmfusion.spec import mask_key

# The name of the one stream of an array that is not divided.
WHOLE = "input"


def to_frame(streams: Split | Mapping[str, Any], *, aligned: bool = False) -> pd.DataFrame:
    """A data frame that scikit-learn can cut into folds: a column for each stream, and an array in each cell.

    Args:
        streams: A split, such as `data.train`; or a dict of streams, as `from_arrays` takes it. A missing stream
            becomes None.
        aligned: For a dict, as in `from_arrays`. A step that only some aligned streams lack stays, as NaN.
    """
    ragged = streams.streams if isinstance(streams, Split) else to_streams(streams, None, aligned)[0]
    columns = {}
    for name, stream in ragged.items():
        cells = (x if real is None else np.where(real[:, None], x, np.nan) for x, real in stream.samples())
        columns[name] = pd.Series(
            [x.reshape(len(x), *stream.frame or [-1]) if len(x) else None for x in cells], dtype=object
        )
    return pd.DataFrame(columns)


def from_rows(rows: Any, streams: Mapping[str, Any] | None, channels_first: bool) -> dict[str, Any]:
    """The dict that `from_arrays` and `predict` take. See `FusionClassifier` for the forms of the arguments."""
    if streams is not None and not isinstance(streams, Mapping):
        raise ValueError(f"`streams` must be a dict from each stream's name to its columns, but is {streams!r}.")
    columns = _named_columns(rows)
    if columns is None:
        return _divided(rows, streams, channels_first)
    columns = {name: x if name.endswith("_mask") else _samples(name, x, channels_first) for name, x in columns.items()}
    if streams is None:
        return columns
    found = {name: _side_by_side(name, columns, wanted) for name, wanted in streams.items()}
    return found | {mask_key(name): columns[mask_key(name)] for name in streams if mask_key(name) in columns}


def _named_columns(rows: Any) -> dict[str, Any] | None:
    """None if `rows` is just an array of numbers, or a list of such."""
    if isinstance(rows, Mapping):
        return {str(name): column for name, column in rows.items()}
    if not isinstance(rows, list | tuple) and not hasattr(rows, "shape"):
        raise ValueError(f"X must have a row for each sample, but is a {type(rows).__name__}: see `to_frame`.")
    if getattr(rows, "ndim", 1) == 2 and not hasattr(rows, "toarray"):
        cells = np.asarray(rows)
        if cells.dtype != object or not any(map(np.ndim, cells[:100].ravel())):
            return None
        return dict(zip(map(str, getattr(rows, "columns", range(cells.shape[1]))), map(list, cells.T), strict=True))
    if getattr(rows, "ndim", 1) == 1 and isinstance(next(iter(rows), None), Mapping):
        names = dict.fromkeys(name for row in rows for name in row)
        return {str(name): [row.get(name) for row in rows] for name in names}
    return None


def _samples(name: str, column: Any, channels_first: bool) -> Any:
    """A cell [steps] is one feature, and a number is one step of one."""
    if getattr(column, "ndim", 1) == 3:
        return np.swapaxes(column, 1, 2) if channels_first else column

    def sample(cell: Any) -> Any:
        if np.ndim(cell) == 2:
            return np.transpose(cell) if channels_first else cell
        return (
            None
            if is_blank(cell)
            else to_numbers(f"A sample of {name!r}", cell).reshape(-1, *np.shape(cell)[1:] or [1])
        )

    return None if column is None else list(map(sample, column))


def _side_by_side(name: str, columns: Mapping[str, Any], wanted: Any) -> Any:
    wanted = list(map(str, wanted)) if isinstance(wanted, list | tuple) else [str(wanted)]
    if not wanted or not set(wanted) <= set(columns):
        raise ValueError(f"Stream {name!r} must name some of X's columns {list(columns)}, but names {wanted}.")
    if len(wanted) == 1:
        return columns[wanted[0]]
    joined = []
    for row, cells in enumerate(zip(*(columns[each] for each in wanted), strict=True)):
        if len(lengths := {0 if cell is None else len(cell) for cell in cells}) > 1:
            raise ValueError(f"In sample {row}, the columns {wanted} of stream {name!r} differ in length.")
        joined.append(None if lengths == {0} else np.hstack(cells))
    return joined


def _divided(rows: Any, streams: Mapping[str, Any] | None, channels_first: bool) -> dict[str, Any]:
    """An array [samples, features] or [samples, steps, features], or a list of [steps, features] arrays."""
    names = list(getattr(rows, "columns", ()))
    rows = rows.toarray() if hasattr(rows, "toarray") else rows
    ragged = getattr(rows, "ndim", 1) == 1 and any(np.ndim(row) == 2 for row in rows)
    if ragged:
        samples = [None if x is None else to_numbers("A sample of X", x) for x in _samples("X", rows, channels_first)]
        width = next(x.shape[1] for x in samples if x is not None)
        if any(x is not None and x.shape[1] != width for x in samples):
            raise ValueError(
                "The samples of X differ in width. If they are [features, steps], set channels_first=True."
            )
        return {name: [x if x is None else x[:, own] for x in samples] for name, own, _ in _places(streams, width, [])}
    array = to_numbers("X", rows)
    if array.ndim not in (2, 3):
        raise ValueError(f"X must be [samples, steps, features] or [samples, features], but is {array.shape}.")
    array = array[:, None] if array.ndim == 2 else _samples("X", array, channels_first)
    found = {}
    for name, own, shape in _places(streams, array.shape[2], names):
        if shape and array.shape[1] > 1:
            raise ValueError(f"Stream {name!r} is given as (steps, features), which is for a flat X. Give its width.")
        found[name] = array[:, :, own].reshape(len(array), *shape or (-1, len(own)))
    return found


def _places(streams: Mapping[str, Any] | None, width: int, names: list[Any]) -> list[tuple[str, np.ndarray, Any]]:
    """Each stream's name and columns, and its (steps, features) if they were flattened."""
    everything, streams = np.arange(width), streams or {WHOLE: width}
    shapes = {name: x for name, x in streams.items() if isinstance(x, tuple) and len(x) == 2}
    if all(name in shapes or isinstance(x, Integral) for name, x in streams.items()):
        ends = list(accumulate(int(np.prod(x)) for x in streams.values()))
        if ends[-1] != width:
            raise ValueError(f"The `streams` {dict(streams)} take {ends[-1]} columns, but X has {width}.")
        parts = zip(streams, np.split(everything, ends[:-1]), strict=True)
        return [(name, own, shapes.get(name)) for name, own in parts]
    places = []
    for name, wanted in streams.items():
        try:
            wanted = wanted if isinstance(wanted, slice) else [names.index(x) if x in names else x for x in wanted]
            places.append((name, everything[wanted], None))
        except (IndexError, TypeError) as error:
            raise ValueError(
                f"Stream {name!r} must be a list or a slice of X's columns {names or f'0 to {width - 1}'}, "
                f"as the others are, but is {streams[name]!r}."
            ) from error
    return places
