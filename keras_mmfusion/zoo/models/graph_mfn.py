"""Graph-MFN, the Graph Memory Fusion Network (Zadeh et al., ACL 2018)."""

from typing import Any

from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.layers.base import MapLayer, dense, serializable
from keras_mmfusion.layers.fusion_graph import FusionGraph
from keras_mmfusion.layers.multi_view_gated_memory import MultiViewGatedMemory
from keras_mmfusion.layers.parallel_lstms import after_each_step, built_lstms
from keras_mmfusion.ops.masks import Stream, Tensor, union
from keras_mmfusion.ops.notes import step_axis, watch
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.building import Data, build
from keras_mmfusion.zoo.fusion_model import PerStream
from keras_mmfusion.zoo.recurrent_model import RecurrentModel
from keras_mmfusion.zoo.registry import Choices, Recipe, register


@serializable
class GraphMFN(RecurrentModel):
    """MFN with a graph over the subsets of the streams in place of its attention.

    Args:
        width, memory_units, dropout: As for `MFN`.
        vertex_units: The width of every vertex.
        hidden_units: The hidden width of every small network.
        order: The most streams in a subset. The default is 3 for up to five streams, and 2 for more.
        **kwargs: See `FusionModel`.
    """

    predicts_steps = True

    def __init__(
        self,
        spec: Spec,
        *,
        width: PerStream = 32,
        memory_units: int = 64,
        vertex_units: int = 16,
        hidden_units: int = 32,
        order: int | None = None,
        dropout: float = 0.2,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, **kwargs)
        count = len(spec.streams)
        self.width = spec.per_stream("width", width, default=32)
        self.memory_units = checks.positive("memory_units", memory_units)
        self.vertex_units = checks.positive("vertex_units", vertex_units)
        self.hidden_units = checks.positive("hidden_units", hidden_units)
        self.order = (3 if count <= 5 else 2) if order is None else checks.positive("order", order)
        self.dropout = checks.rate("dropout", dropout)

        self.add_aligner(self.stem.widths)
        self.lstms = built_lstms(self.stem.widths, self.width, **self.part("lstms"))
        self.singletons = MapLayer(**self.part("singletons"))
        for index, units in enumerate(self.width):
            self.singletons.add_dense(f"stream_{index}", 2 * units, vertex_units)
        self.singletons.built = True
        self.graph = FusionGraph(count, vertex_units, hidden_units, self.order, **self.part("graph"))
        self.cell = MultiViewGatedMemory(
            memory_units, hidden_units=hidden_units, dropout=dropout, **self.part("memory")
        )
        self.cell.build((None, vertex_units))
        self.finish(sum(self.width) + memory_units, dropout, 2 * hidden_units)

    def fuse(self, streams: list[Stream], training: bool | None) -> Tensor:
        streams, per_step = self.common_steps(streams, training), self.spec.per_step
        batch, steps = ops.shape(streams[0].values)[:2]
        (record,), last, _ = self.lstms.run(streams, record=("hidden",))
        vertices = [
            ops.relu(dense(ops.concatenate([states[:-1], states[1:]], axis=-1), weights))
            for states, weights in zip(self.lstms.separate(record), self.singletons.read_maps().values(), strict=True)
        ]
        vertices = ops.transpose(ops.reshape(ops.stack(vertices), (len(streams), -1, self.vertex_units)), (0, 2, 1))
        terminal = ops.reshape(ops.transpose(self.graph.terminal(vertices), (1, 0)), (steps, batch, self.vertex_units))
        empty = ops.zeros((batch, self.memory_units), self.compute_dtype)
        memory, _ = self.cell.run(terminal, union([stream.mask for stream in streams]), empty, training, per_step)
        if watch() is not None:
            self.cell.take_notes(terminal, empty, step_axis(list(self.spec.streams), streams))
        return ops.concatenate([after_each_step(record) if per_step else last, memory], axis=-1)

    def activations(self, lengths: list[int]) -> int:
        graph = sum(
            3 * (level.size * self.vertex_units + len(level) * self.hidden_units) for level in self.graph.levels
        )
        return super().activations(lengths) + max(lengths) * (graph + 12 * self.memory_units)


_CHOICES: Choices = {
    "width": (32, 16, 64),
    "memory_units": (64, 32, 128),
    "vertex_units": (16, 8, 32),
    "dropout": (0.2, 0.0, 0.1, 0.4),
}


@register(Recipe(learning_rate=6e-3), _CHOICES)
def graph_mfn(data: Data = None, **options: Any) -> GraphMFN:
    """Builds a compiled `GraphMFN` for a dataset, or for a dict of stream widths."""
    return build(GraphMFN, data, **options)
