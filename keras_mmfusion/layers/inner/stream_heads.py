"""Small heads beside the fusion, so that it only has to add to what they say."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from keras import ops

from keras_mmfusion.layers.base import MapLayer, dense, glorot
from keras_mmfusion.layers.inner.temporal_encoder import Summary
from keras_mmfusion.ops.masks import Tensor
from keras_mmfusion.ops.temporal import squash

_HIDDEN_UNITS = 32
# A contrast of levels is scaled up at most to the inverse root of this.
_SMALLEST_VARIANCE = 1e-3


class StreamHeads(MapLayer):
    """A linear map of each stream's summary.

    Args:
        widths: By each stream's place, the widths of its summary's features and statistics.
        outputs: The number of scores.
    """

    def __init__(self, widths: Mapping[int, tuple[int, int]], outputs: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.widths = tuple(widths.items())
        self.outputs = outputs
        for index, (features, statistics) in widths.items():
            if statistics:
                self.add_dense(f"statistics_{index}", statistics, _HIDDEN_UNITS)
            inputs = features + (_HIDDEN_UNITS if statistics else 0)
            self.add_map(f"output_{index}", (inputs, outputs), (outputs,), glorot(inputs, outputs, gain=0.1))
        self.built = True

    def scores(self, summaries: Mapping[int, Summary]) -> Tensor:
        """Float32 [streams, batch, outputs], with zeros for a missing stream."""
        maps, scores = self.read_maps(), []
        for index, (features, present, statistics, _) in summaries.items():
            if statistics is not None:
                hidden = ops.relu(dense(statistics, maps[f"statistics_{index}"]))
                features = ops.concatenate([features, hidden], axis=-1)
            scores.append(ops.cast(dense(features, maps[f"output_{index}"]), "float32") * present)
        return ops.stack(scores)


class LevelHead(MapLayer):
    """Reads several streams' mean levels together, after decorrelating them.

    Streams often rise and fall together, as two thermometers do with the room. What tells them apart is then too
    small for any encoder of one stream to keep.

    Args:
        widths: By each stream's place, its number of features.
        outputs: The number of scores.
    """

    def __init__(self, widths: Mapping[int, int], outputs: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.widths = tuple(widths.items())
        self.outputs = outputs
        count = sum(widths.values())
        self.centre = self.add_statistic("centre", count, "zeros")
        self.whitening = self.add_statistic("whitening", count * count, "zeros")
        self.whitening.assign(np.eye(count, dtype="float32").ravel())
        self.add_dense("hidden", count, _HIDDEN_UNITS)
        self.add_map("output", (_HIDDEN_UNITS, outputs), (outputs,), glorot(_HIDDEN_UNITS, outputs, gain=0.1))
        self.built = True

    def adapt(self, levels: Sequence[np.ndarray]) -> None:
        """Takes each stream's [samples, features], for samples that have them all."""
        joined = np.hstack(levels)
        if len(joined) > 2 * joined.shape[1]:  # from fewer, the small variances would be chance
            variances, axes = np.linalg.eigh(np.cov(joined.T))
            self.centre.assign(joined.mean(axis=0).astype("float32"))
            self.whitening.assign((axes / np.sqrt(variances + _SMALLEST_VARIANCE) @ axes.T).astype("float32").ravel())

    def scores(self, summaries: Mapping[int, Summary], kept: Tensor | None) -> Tensor:
        """Float32 [batch, outputs], with zeros where any of the streams is missing or hidden."""
        levels = ops.concatenate([summaries[index].level for index, _ in self.widths], axis=-1) - self.centre.value
        count, maps = levels.shape[1], self.read_maps()
        # Not as a matrix, which quantisation would round: its entries are large, and must cancel.
        terms = ops.reshape(levels, (-1, count, 1, 1)) * ops.reshape(self.whitening.value, (count, count, 1))
        contrasts = ops.cast(3 * squash(ops.sum(terms, axis=(1, 3)) / 2), self.compute_dtype)
        scores = ops.cast(dense(ops.relu(dense(contrasts, maps["hidden"])), maps["output"]), "float32")
        for index, _ in self.widths:
            scores = scores * (summaries[index].present if kept is None else summaries[index].present * kept[index])
        return scores
