"""A model's outputs along a recording, with how far each can be trusted."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from keras_mmfusion.data.buckets import compiles_each_shape
from keras_mmfusion.data.collecting import collect
from keras_mmfusion.data.options import Options
from keras_mmfusion.data.source import Findings, Source
from keras_mmfusion.data.split import Split, real_anywhere
from keras_mmfusion.data.timed_stream import EPSILON
from keras_mmfusion.inference.continuous.buffer import starts_of
from keras_mmfusion.inference.continuous.cutter import Block
from keras_mmfusion.inference.flags import flags_of
from keras_mmfusion.inference.outputs import model_outputs
from keras_mmfusion.zoo.fusion_model import FusionModel

BATCH_SIZE = 256


class Windows(NamedTuple):
    """A row for each window or, with targets at every step, for each step. Times are in seconds."""

    starts: np.ndarray
    ends: np.ndarray
    outputs: np.ndarray
    coverage: np.ndarray
    flags: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Windows"]) -> "Windows":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def smoothed(self, seconds: float) -> "Windows":
        """Each row's outputs averaged over the rows around it. One with little data counts for little."""
        first, stop = np.searchsorted(self.starts, self.starts + np.array([[-1], [1]]) * (seconds / 2 + EPSILON))
        weights = np.maximum(self.coverage, 1e-3)[:, None]
        sums = np.cumsum(np.pad(np.hstack([weights, weights * self.outputs]), [(1, 0), (0, 0)]), axis=0)
        sums = sums[stop] - sums[first]
        return self._replace(outputs=sums[:, 1:] / sums[:, :1])


def score(model: FusionModel, block: Block, options: Options, notes: Findings, batch_size: int = BATCH_SIZE) -> Windows:
    cut = block.cut
    samples = collect(Source("recordings", samples=[cut]), options)
    for name, faults in samples.counts.items():
        if faults["non_finite"]:
            notes.say(f"Stream {name!r} has non-finite values. Each counts as its feature's mean.")
    split = samples.to_dataset(seed=0).test.like(model.spec, labels=False)
    outputs = _outputs(model, split, block, batch_size)
    shares = {name: np.minimum(block.counts[name] / max(block.expected[name], 1), 1) for name in model.reads}
    flags = np.array(flags_of(model, split.streams), object)
    for name, share in shares.items():
        # `flags_of` knows only what was unusual in training, and some models do not remember even that.
        for row in np.flatnonzero(share < 0.5) if block.expected[name] > 1 else ():
            if f"; {name}: " not in f"; {flags[row]}":
                flags[row] += f"{'; ' * bool(flags[row])}{name}: {'nearly empty' if share[row] else 'missing'}"
    assert cut.spans is not None
    windows = Windows(cut.spans[0], cut.spans[1], outputs, np.mean(list(shares.values()), axis=0).round(3), flags)
    return _by_step(windows, block, real_anywhere(split.streams, outputs.shape[1])) if model.spec.per_step else windows


def _outputs(model: FusionModel, split: Split, block: Block, batch_size: int) -> np.ndarray:
    """A shape takes seconds to compile, so a batch is filled up, and odd lengths are rounded like uneven ones."""
    if not compiles_each_shape():
        return model_outputs(model, split, batch_size)
    is_odd = any((stream.lengths != block.expected[name]).any() for name, stream in split.streams.items())
    filled = split.select(np.arange(max(len(split), batch_size)) % len(split))
    filled = replace(filled, uneven=split.uneven or (is_odd and not model.padding_is_data))
    return model_outputs(model, filled, batch_size)[: len(split)]


def _by_step(windows: Windows, block: Block, real: np.ndarray) -> Windows:
    """Each step has its outputs from the first window that holds it, and lasts until that window's next step."""
    name = next(iter(block.cut.rows))
    times, (first, stop) = np.append(starts_of(block.cut.streams[name]), np.inf), block.cut.rows[name]
    row, step = real.nonzero()
    new = times[first[row] + step] >= block.new_from[row] - EPSILON
    row, step = row[new], step[new]
    at = first[row] + step
    ends = np.where(at + 1 < stop[row], times[at + 1], windows.ends[row])
    return Windows(times[at], ends, windows.outputs[row, step], windows.coverage[row], windows.flags[row])
