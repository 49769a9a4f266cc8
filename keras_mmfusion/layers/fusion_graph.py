"""Graph-MFN's dynamic fusion graph, over every step at once."""

import math
from itertools import combinations
from typing import Any

import numpy as np
from keras import ops

from keras_mmfusion.layers.base import MapLayer, Maps, serializable
from keras_mmfusion.ops.masks import Tensor
from keras_mmfusion.ops.packed import linear

MAX_EDGES = 10_000


@serializable
class FusionGraph(MapLayer):
    """A vertex for each subset of up to `order` streams, fed by its proper subsets, and a terminal fed by them all.

    Vertices with the same number of edges run as one stack. Tensors are [vertices, features, tokens].
    """

    def __init__(self, streams: int, width: int, hidden_units: int, order: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.streams = streams
        self.width = width
        self.hidden_units = hidden_units
        self.order = order
        # A subset of k streams has an edge from each of its 2^k - 2 parts, and one to the terminal.
        if (edges := sum(math.comb(streams, k) * (2**k - 1) for k in range(1, min(order, streams) + 1))) > MAX_EDGES:
            raise ValueError(
                f"Subsets of up to {order} of {streams} streams give {edges:,} edges, and the limit is {MAX_EDGES:,}. "
                "Use a smaller `order`."
            )
        subsets = [set(chosen) for size in range(1, order + 1) for chosen in combinations(range(streams), size)]
        # For each level, the vertices that feed each of its own.
        self.levels = [
            np.array([[i for i, part in enumerate(subsets) if part < whole] for whole in subsets if len(whole) == size])
            for size in range(2, min(order, streams) + 1)
        ] + [np.arange(len(subsets))[None]]
        self._add_network("edges", 1, streams * width, edges)
        for index, level in enumerate(self.levels):
            self._add_network(f"level_{index}", len(level), level.shape[1] * width, width)
        self.built = True

    def _add_network(self, name: str, count: int, inputs: int, outputs: int) -> None:
        self.add_stacked(f"{name}_hidden", (count,), inputs, self.hidden_units)
        self.add_stacked(f"{name}_output", (count,), self.hidden_units, outputs)

    def _network(self, maps: Maps, name: str, x: Tensor) -> Tensor:
        return linear(ops.relu(linear(x, maps[f"{name}_hidden"])), maps[f"{name}_output"])

    def terminal(self, vertices: Tensor) -> Tensor:
        """From the single streams' vertices to the terminal one, [width, tokens]."""
        maps, start = self.read_maps(), 0
        edges = ops.sigmoid(self._network(maps, "edges", ops.reshape(vertices, (1, self.streams * self.width, -1))))
        edges = ops.transpose(edges, (1, 0, 2))
        for index, level in enumerate(self.levels):
            fed = ops.take(vertices, ops.convert_to_tensor(level.ravel().tolist(), "int32"), axis=0)
            fed = ops.reshape(fed * edges[start : start + level.size], (len(level), level.shape[1] * self.width, -1))
            new, start = self._network(maps, f"level_{index}", fed), start + level.size
            if index < len(self.levels) - 1:
                vertices = ops.concatenate([vertices, new])
        return ops.squeeze(new, 0)
