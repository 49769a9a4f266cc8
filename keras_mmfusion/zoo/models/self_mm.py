"""Self-MM, self-supervised multi-task learning (Yu et al., AAAI 2021, arXiv:2102.04830)."""

from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.layers.base import MapLayer, dense, serializable
from keras_mmfusion.layers.parallel_lstms import built_lstms
from keras_mmfusion.ops.masks import Stream, Tensor
from keras_mmfusion.ops.pooling import mean_of_steps, presence
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.building import Data, build
from keras_mmfusion.zoo.fusion_model import PerStream
from keras_mmfusion.zoo.registry import Choices, Recipe, register
from keras_mmfusion.zoo.self_supervised_model import SelfSupervisedModel


@serializable
class SelfMM(SelfSupervisedModel):
    """Each stream becomes a vector z. The fused head reads them side by side, and each has a head of its own.

    Args:
        sequential: The streams whose z is a linear map of an LSTM's last state. The others' is the mean of their
            steps. The default is all but those that a pretrained encoder made.
        width: The units of each LSTM, and the width of its z: one number, or a dict by stream.
        dropout: The dropout rate on what each head reads.
        **kwargs: See `SelfSupervisedModel` and `FusionModel`.
    """

    def __init__(
        self,
        spec: Spec,
        *,
        sequential: Sequence[str] | None = None,
        width: PerStream = 32,
        dropout: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, **kwargs)
        self.choose_sequential(sequential)
        self.width = spec.per_stream("width", width, default=32)
        self.dropout = checks.rate("dropout", dropout)

        widths = list(self.stem.widths)
        if self.sequential:
            self.lstms = built_lstms(self.of_sequential(widths), self.of_sequential(self.width), **self.part("lstms"))
            self.encoders = MapLayer(**self.part("encoders"))
            for index in self.sequential_places:
                widths[index] = self.width[index]
                self.encoders.add_dense(f"stream_{index}", widths[index], widths[index])
            self.encoders.built = True
        self.finish_with_heads(sum(widths), widths, dropout)

    def fuse(self, streams: list[Stream], training: bool | None) -> Tensor:
        made = {}
        if self.sequential:
            maps, states = self.encoders.read_maps(), self.lstms.summarize(self.of_sequential(streams))
            for index, state in zip(self.sequential_places, self.lstms.separate(states), strict=True):
                made[index] = dense(state, maps[f"stream_{index}"]) * presence(streams[index])
        own = [made[index] if index in made else mean_of_steps(stream) for index, stream in enumerate(streams)]
        return self.supervise(ops.concatenate(own, axis=-1), own, streams, training)


_CHOICES: Choices = {"width": (32, 16, 64), "hidden_units": (64, 32, 128), "dropout": (0.1, 0.0, 0.2, 0.4)}


@register(Recipe(), _CHOICES)
def self_mm(data: Data = None, **options: Any) -> SelfMM:
    """Builds a compiled `SelfMM` for a dataset, or for a dict of stream widths."""
    return build(SelfMM, data, **options)
