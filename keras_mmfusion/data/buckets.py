"""Groups samples by length, so that little is padding and few shapes need compiling."""

from collections.abc import Iterator, Mapping
from itertools import pairwise

import keras
import numpy as np

from keras_mmfusion.data.ragged import Ragged
from keras_mmfusion.spec import mask_key

MAX_BUCKETS = 6
# A further bucket costs a compilation and narrows the shuffling, so it must save this share of the steps.
MIN_SAVING = 0.08
# A compilation takes as long as about this many training steps; but to save this share is always worth one.
_COMPILATION = 500
_ALWAYS_SAVED = 0.6
# Long samples are predicted in smaller batches, of at most this many steps in all.
_MAX_STEPS = 2**15


def compiles_each_shape() -> bool:
    return keras.backend.backend() != "torch"


def length_table(streams: Mapping[str, Ragged], aligned: bool) -> np.ndarray:
    """The steps [samples, streams] that each sample needs in a batch."""
    lengths = np.maximum(np.stack([stream.lengths for stream in streams.values()], axis=1), 1)
    return np.broadcast_to(lengths.max(axis=1, keepdims=True), lengths.shape) if aligned else lengths


def length_buckets(lengths: np.ndarray, batch_size: int, uses: int | None = None) -> list[np.ndarray]:
    """The rows of each bucket, from short to long. All but the last hold a whole number of batches.

    `uses` is how often training will go through them, if that is known: a short run cannot repay a compilation.
    """
    if len(lengths) <= batch_size:
        return [np.arange(len(lengths))]
    # Ties are broken at random, so that a file sorted by class does not give buckets sorted by class.
    order = np.lexsort((np.random.default_rng(0).random(len(lengths)), lengths.sum(axis=1)))
    batches = np.maximum.reduceat(lengths[order], np.arange(0, len(order), batch_size))
    cuts, least = [0, len(batches)], max(MIN_SAVING, 2 / len(batches))
    if uses and compiles_each_shape():
        least = max(least, min(_COMPILATION / (uses * len(batches)), _ALWAYS_SAVED))
    while len(cuts) <= MAX_BUCKETS:
        total = sum((stop - start) * batches[start:stop].max(axis=0).sum() for start, stop in pairwise(cuts))
        saving, cut = max(_best_cut(batches[start:stop], start) for start, stop in pairwise(cuts))
        if saving < least * total:
            break
        cuts = sorted([*cuts, cut])
    return [order[start * batch_size : stop * batch_size] for start, stop in pairwise(cuts)]


def _best_cut(batches: np.ndarray, offset: int) -> tuple[int, int]:
    """The most padded steps that one cut saves, and where."""
    if len(batches) < 2:
        return 0, offset
    head = np.maximum.accumulate(batches).sum(axis=1)
    tail = np.maximum.accumulate(batches[::-1])[::-1].sum(axis=1)
    before = np.arange(1, len(batches))
    savings = len(batches) * head[-1] - before * head[:-1] - (len(batches) - before) * tail[1:]
    return int(savings.max()), offset + 1 + int(savings.argmax())


def prediction_batches(
    lengths: np.ndarray, batch_size: int, rounded: bool
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Each batch's rows; those rows, repeated to fill its shape; and its steps.

    With `rounded`, shapes that may vary from call to call become a few, each of which is compiled once.
    """
    for bucket in length_buckets(lengths, batch_size):
        steps = lengths[bucket].max(axis=0)
        steps = _round_up(steps) if rounded else steps
        size = max(1, min(batch_size, _MAX_STEPS // steps.max()))
        if len(bucket) < size:
            size = min(size, 2 ** (len(bucket) - 1).bit_length()) if rounded else len(bucket)
        for start in range(0, len(bucket), size):
            rows = bucket[start : start + size]
            if compiles_each_shape() or len(lengths) <= batch_size:
                yield rows, rows if len(rows) == size else np.resize(rows, size), steps
            else:
                yield rows, rows, lengths[rows].max(axis=0)


def _round_up(steps: np.ndarray) -> np.ndarray:
    """To 8, 12, 16, 24, 32, 48, 64, ..."""
    unit = 2 ** np.maximum(np.log2(steps).astype(int) - 1, 2)
    return np.maximum(-(-steps // unit) * unit, 8)


def assemble(streams: Mapping[str, Ragged], rows: np.ndarray, steps: np.ndarray) -> dict[str, np.ndarray]:
    """A model's input: some samples, each stream padded to its entry of `steps`, with masks."""
    batch = {}
    for (name, stream), count in zip(streams.items(), steps, strict=True):
        batch[name], batch[mask_key(name)] = stream.padded(rows, count)
    return batch
