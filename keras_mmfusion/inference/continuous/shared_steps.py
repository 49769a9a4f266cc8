"""Puts streams that came with times of their own on the rows of one log, as an aligned model needs them."""

from collections.abc import Mapping

import numpy as np

from keras_mmfusion.data.source import RawStream
from keras_mmfusion.inference.continuous.buffer import starts_of

# A reading this many gaps from a row, or closer, belongs to it.
_NEAR = 0.75


def on_shared_steps(streams: Mapping[str, RawStream], gap: float) -> dict[str, RawStream]:
    """The rows are the first stream's, `gap` apart. A reading that is near no row gets one of its own."""
    rows, *others = map(starts_of, streams.values())
    if all(np.array_equal(rows, times) for times in others):
        return dict(streams)
    for times in others:
        rows = np.sort(np.append(rows, times[np.abs(rows[_nearest(rows, times)] - times) > _NEAR * gap]))
    shared = {}
    for name, raw in streams.items():
        raw = raw if raw.real is None else raw.rows(raw.real)
        values, real = np.full((len(rows), raw.values.shape[1]), np.nan, "float32"), np.zeros(len(rows), bool)
        places = _nearest(rows, starts_of(raw))
        values[places], real[places] = raw.values, True
        shared[name] = raw._replace(values=values, real=real, times=rows)
    return shared


def _nearest(rows: np.ndarray, times: np.ndarray) -> np.ndarray:
    # A reading half way between two rows must go to the earlier, whatever the rounding.
    return np.searchsorted(rows[:-1] + 0.501 * np.diff(rows), times)
