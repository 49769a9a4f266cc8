"""LMF, Low-rank Multimodal Fusion (Liu et al., ACL 2018)."""

import math
from typing import Any

from keras_mmfusion import checks
from keras_mmfusion.layers.base import glorot, serializable
from keras_mmfusion.ops.masks import Stream, Tensor
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.building import Data, build
from keras_mmfusion.zoo.registry import Choices, Recipe, register
from keras_mmfusion.zoo.summary_model import SummaryModel


@serializable
class LMF(SummaryModel):
    """TFN's outer product, contracted with a tensor of low rank, so that it is never formed.

        u = product over the streams of [1; z_m] F_m;  output = W u + b

    Args:
        rank: The rank for each output: u has `rank * num_outputs` entries.
        **kwargs: See `SummaryModel` and `FusionModel`.
    """

    def __init__(self, spec: Spec, *, rank: int = 4, **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        self.rank = checks.positive("rank", rank)
        size = rank * spec.num_outputs
        self.factors = []
        for index, width in enumerate(self.width):
            start = glorot(width, size, gain=len(self.width) ** -0.5)((1 + width, size), "float32")
            # Each factor starts near 1. A product of many small ones would have no gradient.
            start[0] = 1
            self.factors.append(self.add_weight(start.shape, "zeros", name=f"factor_{index}"))
            self.factors[-1].assign(start)
        self.finish(size, 0.0, 0)

    def fuse(self, streams: list[Stream], training: bool | None) -> Tensor:
        pairs = zip(self.summaries(streams, training), self.factors, strict=True)
        return math.prod(z @ self.encoders.read(factor) for z, factor in pairs)


_CHOICES: Choices = {
    "rank": (4, 1, 8, 16),
    "width": (32, 16, 64),
    "encoder_units": (64, 32, 128),
    "dropout": (0.1, 0.0, 0.2, 0.4),
}


@register(Recipe(), _CHOICES)
def lmf(data: Data = None, **options: Any) -> LMF:
    """Builds a compiled `LMF` for a dataset, or for a dict of stream widths."""
    return build(LMF, data, **options)
