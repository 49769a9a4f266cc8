"""TFN, the Tensor Fusion Network (Zadeh et al., EMNLP 2017)."""

import math
from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.layers.base import MapLayer, dense, serializable
from keras_mmfusion.ops.dropout import keep_mask
from keras_mmfusion.ops.masks import Stream, Tensor
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.building import Data, build
from keras_mmfusion.zoo.fusion_model import PerStream
from keras_mmfusion.zoo.registry import Choices, Recipe, register
from keras_mmfusion.zoo.summary_model import SummaryModel

# With their gradients and Adam's two moments, this many weights take 2 GiB.
MAX_WEIGHTS = 2**27
_USUAL_ENTRIES = 10_000


@serializable
class TFN(SummaryModel):
    """The outer product of every stream's [1; z], through two ReLU layers.

    Args:
        width: As for `SummaryModel`. The default is the widest, up to 32, that keeps the product within 10,000 entries.
        hidden_units: The width of the two layers.
        output_range: For regression, (low, high): the output is then low + (high - low) sigmoid(o).
        **kwargs: See `SummaryModel` and `FusionModel`.
    """

    def __init__(
        self,
        spec: Spec,
        *,
        width: PerStream | None = None,
        hidden_units: int = 64,
        output_range: Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        usual = _usual_width(spec)
        super().__init__(spec, width=spec.per_stream("width", usual if width is None else width, usual), **kwargs)
        self.hidden_units = checks.positive("hidden_units", hidden_units)
        self.output_range = None if output_range is None else tuple(map(float, output_range))
        if self.output_range is not None and not (
            spec.task == "regression" and len(self.output_range) == 2 and self.output_range[0] < self.output_range[1]
        ):
            raise ValueError(f"`output_range` must be (low, high), for a regression, but is {output_range}.")
        self.entries = math.prod(size + 1 for size in self.width)
        if self.entries * hidden_units > MAX_WEIGHTS:
            raise ValueError(
                f"The outer product of widths {list(self.width)} has {self.entries:,} entries, and the layer after it "
                f"would have more than {MAX_WEIGHTS:,} weights. Use a smaller `width`, fewer streams, or lmf."
            )
        self.fusion = MapLayer(**self.part("fusion"))
        self.fusion.add_dense("tensor", self.entries, hidden_units)
        self.fusion.built = True
        self.finish(hidden_units, 0.0, hidden_units)
        if self.include_top:
            self.head.output_range = self.output_range

    def fuse(self, streams: list[Stream], training: bool | None) -> Tensor:
        product, *others = self.summaries(streams, training)
        for z in others:
            size = product.shape[1] * z.shape[1]
            product = ops.reshape(ops.expand_dims(product, 2) * ops.expand_dims(z, 1), (-1, size))
        if training and self.dropout:
            # One mask for the whole batch: a random number for every entry would cost more than the layer after it.
            product = product * keep_mask((self.entries,), self.dropout, self.fusion.seed_generator, product.dtype)
        return ops.relu(dense(product, self.fusion.read_maps()["tensor"]))

    def activations(self, lengths: list[int]) -> int:
        return super().activations(lengths) + 4 * self.entries


def _usual_width(spec: Spec) -> int:
    return max((size for size in range(1, 33) if (size + 1) ** len(spec.streams) <= _USUAL_ENTRIES), default=1)


def _choices(spec: Spec) -> Choices:
    usual = _usual_width(spec)
    return {
        "width": list(dict.fromkeys([usual, max(usual // 2, 1)])),
        "encoder_units": (64, 32, 128),
        "hidden_units": (64, 32),
        "dropout": (0.1, 0.0, 0.2, 0.4),
    }


@register(Recipe(), _choices)
def tfn(data: Data = None, **options: Any) -> TFN:
    """Builds a compiled `TFN` for a dataset, or for a dict of stream widths."""
    return build(TFN, data, **options)
