"""GRAMformer (Cicchetti, Grassucci and Comminiello, 2026, arXiv:2606.06249)."""

from typing import Any

from keras_mmfusion import checks
from keras_mmfusion.layers.attention_base import check_heads
from keras_mmfusion.layers.base import serializable
from keras_mmfusion.layers.inner.projection import Projection
from keras_mmfusion.layers.transformer_base import POOLINGS, side_by_side
from keras_mmfusion.layers.volumetric_transformer import VolumetricTransformer
from keras_mmfusion.ops.masks import Stream, Tensor, at_least_one_step
from keras_mmfusion.ops.notes import Seen, by_block, note, step_axis, watch
from keras_mmfusion.ops.packed import pack
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.building import Data, build
from keras_mmfusion.zoo.fusion_model import FusionModel
from keras_mmfusion.zoo.registry import Choices, Recipe, register


@serializable
class GRAMformer(FusionModel):
    """One stream attends to all the others at once, so the cost grows linearly with their number.

    The encoder is the authors'. The stem, the alignment of the sources and the read-out are ours.

    Args:
        query: The name of the stream that attends. The default is the first.
        beta, method: As for `VolumetricAttention`.
        width, depth, num_heads, dropout, attention_dropout, embedding_dropout, output_dropout, pooling: As for
            `MulT`. The head width, `width / num_heads`, must be at least the number of streams.
        **kwargs: See `FusionModel`.
    """

    predicts_steps = True

    def __init__(
        self,
        spec: Spec,
        *,
        query: str | None = None,
        beta: float = 1.5,
        method: str = "factored",
        width: int = 64,
        depth: int = 2,
        num_heads: int = 4,
        dropout: float = 0.1,
        attention_dropout: float = 0.0,
        embedding_dropout: float = 0.1,
        output_dropout: float = 0.1,
        pooling: str = "mean",
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, **kwargs)
        check_heads(width, num_heads)
        self.query = spec.one_stream("query", query)
        self.beta = beta
        self.method = method
        self.width = width
        self.depth = depth
        self.num_heads = num_heads
        self.dropout = dropout
        self.attention_dropout = attention_dropout
        self.embedding_dropout = embedding_dropout
        self.output_dropout = checks.rate("output_dropout", output_dropout)
        self.pooling = checks.one_of("pooling", pooling, POOLINGS)

        self.projection = Projection(self.stem.widths, width, **self.part("projection"))
        self.add_aligner([width] * (len(spec.streams) - 1))
        self.encoder = VolumetricTransformer(
            num_heads,
            beta=beta,
            method=method,
            depth=depth,
            dropout=dropout,
            attention_dropout=attention_dropout,
            embedding_dropout=embedding_dropout,
            **self.part("encoder"),
        )
        self.encoder.build((None, None, width), [(None, None, width)] * (len(spec.streams) - 1))
        self.finish(width, output_dropout)

    def fuse(self, streams: list[Stream], training: bool | None) -> Tensor:
        query, sources = self.one_and_others(self.query, self.projection.project(streams))
        query, sources = at_least_one_step(query), self.common_steps(sources, training)
        pooling = None if self.spec.per_step else self.pooling
        encoded = self.encoder.encode(pack([query]), pack(sources), training, pooling=pooling, seen=(seen := watch()))
        if seen:
            self._note(seen, query, sources)
        return side_by_side(encoded)

    def _note(self, seen: Seen, query: Stream, sources: list[Stream]) -> None:
        _, names = self.one_and_others(self.query, list(self.spec.streams))
        queries, keys = step_axis([self.query], [query]), step_axis(names, sources)
        for term in seen:
            if term != "gates":
                note((term,), by_block(seen, term), queries, keys)
        for group, name in enumerate(names):
            note(("gates", name), by_block(seen, "gates", group), queries)

    def activations(self, lengths: list[int]) -> int:
        queries, sources = self.one_and_others(self.query, lengths)
        return self.encoder.activations(queries, max(sources)) * (4 + len(sources)) // 3


def _choices(spec: Spec) -> Choices:
    count = len(spec.streams)
    heads = [number for number in (4, 2, 1) if 64 // number >= count]
    return {
        "width": [width for width in (64, 32, 96) if width // max(heads, default=1) >= count],
        "num_heads": heads,
        "depth": (2, 1, 3),
        "query": tuple(spec.streams),
        "beta": (1.5, 0.0, 0.5),
        "kernel_size": (1, 3),
        "dropout": (0.1, 0.0, 0.2, 0.3),
    }


@register(Recipe(), _choices)
def gramformer(data: Data = None, **options: Any) -> GRAMformer:
    """Builds a compiled `GRAMformer` for a dataset, or for a dict of stream widths."""
    return build(GRAMformer, data, **options)
