"""GRAMformer (Cicchetti, Grassucci and Comminiello, 2026, arXiv:2606.06249)."""

from typing import Any

from keras_mmfusion import checks
from keras_mmfusion.layers.base import serializable
from keras_mmfusion.layers.inner.projection import Projection
from keras_mmfusion.layers.transformer_base import POOLINGS, side_by_side
from keras_mmfusion.layers.volumetric_transformer import VolumetricTransformer
from keras_mmfusion.ops.masks import Stream, Tensor, at_least_one_step
from keras_mmfusion.ops.notes import Seen, by_block, note, step_axis, watch
from keras_mmfusion.ops.packed import pack
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.building import Data, build
from keras_mmfusion.zoo.registry import Choices, Recipe, register
from keras_mmfusion.zoo.transformer_model import TransformerModel


@serializable
class GRAMformer(TransformerModel):
    """One stream attends to all the others at once, so the cost grows linearly with their number.

    The encoder is the authors'. The stem, the alignment of the sources and the read-out are ours.

    Args:
        query: The name of the stream that attends. The default is the first.
        beta, method: As for `VolumetricAttention`.
        width, depth: As for `TransformerModel`.
        num_heads: By default the most, up to 4, for which `width / num_heads` is at least the number of streams.
        pooling: As for `MulT`.
        **kwargs: See `TransformerModel` and `FusionModel`.
    """

    predicts_steps = True
    plain_kernel_size = 1
    stream_options = ("query",)

    def __init__(
        self,
        spec: Spec,
        *,
        query: str | None = None,
        beta: float = 1.5,
        method: str = "factored",
        width: int = 64,
        depth: int = 1,
        num_heads: int | None = None,
        pooling: str = "mean",
        **kwargs: Any,
    ) -> None:
        if num_heads is None:
            num_heads = max(_head_counts(checks.positive("width", width), spec), default=1)
        super().__init__(spec, width=width, depth=depth, num_heads=num_heads, **kwargs)
        self.query = spec.one_stream("query", query)
        self.beta = beta
        self.method = method
        self.pooling = checks.one_of("pooling", pooling, POOLINGS)

        self.projection = Projection(self.stem.widths, width, **self.part("projection"))
        self.add_aligner([width] * (len(spec.streams) - 1))
        self.encoder = VolumetricTransformer(beta=beta, method=method, **self.stack_options("encoder"))
        self.encoder.build((None, None, width), [(None, None, width)] * (len(spec.streams) - 1))
        self.finish(width, self.output_dropout)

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


def _head_counts(width: int, spec: Spec) -> list[int]:
    return [count for count in (4, 2, 1) if width // count >= len(spec.streams)]


def _choices(spec: Spec) -> Choices:
    count = len(spec.streams)
    heads = _head_counts(64, spec)
    return {
        "width": [width for width in (64, 32, 96) if width // max(heads, default=1) >= count],
        "num_heads": heads,
        "depth": (1, 2, 3),
        "query": tuple(spec.streams),
        "beta": (1.5, 0.0, 0.5),
        "dropout": (0.1, 0.0, 0.2, 0.3),
    }


@register(Recipe(), _choices)
def gramformer(data: Data = None, **options: Any) -> GRAMformer:
    """Builds a compiled `GRAMformer` for a dataset, or for a dict of stream widths."""
    return build(GRAMformer, data, **options)
