"""Finds the padding in files that record no lengths. It is zero rows at one end, never inside a sequence."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keras_mmfusion.data.source import RawStream
from keras_mmfusion.data.splitting import SPLITS
from keras_mmfusion.data.streams import to_numbers


def extents(samples: Sequence[Any], name: str) -> np.ndarray:
    """For each sample: its first row that holds anything, the row after its last, and its number of rows."""
    found = np.zeros((len(samples), 3), "int64")
    for row, sample in enumerate(samples):
        with np.errstate(over="ignore"):
            values = np.atleast_2d(to_numbers(f"Sample {row} of stream {name!r}", [] if sample is None else sample))
        filled = np.flatnonzero(((values != 0) & np.isfinite(values)).any(axis=tuple(range(1, values.ndim))))
        found[row] = (filled[0], filled[-1] + 1, len(values)) if len(filled) else (len(values), 0, len(values))
    return found


def padded_side(extent: np.ndarray) -> str:
    """The side with more zero rows. A stream has none if its samples differ in size even within a split."""
    first, stop, steps = extent[extent[:, 1] > 0].T
    before, after = first.sum(), (steps - stop).sum()
    if len(set(steps.tolist())) > len(SPLITS) or not before + after:
        return "none"
    return "left" if before >= after else "right"


def _spans(extent: np.ndarray, side: str) -> np.ndarray:
    """Each sample's real rows, from and to. One of only zeros keeps them all, to be counted as empty later."""
    first, stop, steps = extent.T
    start, end = first * (side in ("left", "both")), stop if side in ("right", "both") else steps
    return np.where((stop > 0)[:, None], np.stack([start, end], axis=1), np.stack([0 * steps, steps], axis=1))


def _union(found: Sequence[np.ndarray]) -> np.ndarray:
    stack = np.stack(found)
    return np.stack([stack[..., 0].min(axis=0), *stack[..., 1:].max(axis=0).T], axis=1)


def find_spans(streams: Mapping[str, Sequence[Any]], side: str | None = None) -> tuple[dict[str, np.ndarray], bool]:
    """Each stream's real rows [samples, 2], and whether the streams are aligned.

    Aligned streams share their padding, so a word with no vector at the edge of a clip stays a real step. `side`
    is for a format that is known to be aligned, and padded "left" or on "both" sides.
    """
    found = {name: extents(samples, name) for name, samples in streams.items()}
    lead = found.get("text", next(iter(found.values())))
    aligned = all(np.array_equal(extent[:, 2], lead[:, 2]) for extent in found.values())
    shared = list(found.values())
    if aligned and side is None:
        side = padded_side(lead)
        start, end = _spans(lead, side).T
        spills = {name: (extent[:, 0] < start) | (extent[:, 1] > end) for name, extent in found.items()}
        # A stream that mostly reaches into the text's padding has a time axis of its own, or padding that is not zero.
        own = [name for name in found if spills[name].sum() > np.sum(end - start < lead[:, 2]) / 2]
        aligned = all(_one_value(streams[name], spills[name], -1 if side == "right" else 0) for name in own)
        shared = [found[name] for name in found if name not in own]
    if aligned:
        return dict.fromkeys(found, _spans(_union(shared), side or "none")), True
    return {name: _spans(extent, padded_side(extent)) for name, extent in found.items()}, False


def _one_value(samples: Sequence[Any], rows: np.ndarray, step: int) -> bool:
    edges = [np.asarray(samples[row][step]) for row in np.flatnonzero(rows).tolist()]
    return len(edges) > 1 and bool(edges[0].any()) and all(np.array_equal(edge, edges[0]) for edge in edges)


def padded_steps(values: Any, start: int, end: int) -> RawStream:
    values = np.asarray([] if values is None else values)
    rows = np.arange(len(np.atleast_1d(values)))
    return RawStream(values, (rows >= start) & (rows < end))
