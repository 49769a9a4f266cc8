"""The base of the models that sum each stream up in one vector before they fuse."""

from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.layers.base import MapLayer, dense
from keras_mmfusion.layers.parallel_lstms import built_lstms
from keras_mmfusion.ops.masks import Stream, Tensor
from keras_mmfusion.ops.pooling import mean_of_steps, presence
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.fusion_model import PerStream
from keras_mmfusion.zoo.recurrent_model import RecurrentModel

_MEAN_LAYERS = 3


class SummaryModel(RecurrentModel):
    """Each stream becomes [1; z], where z is zero if the stream is missing.

    Args:
        width: The width of each z: one number, or a dict by stream.
        sequential: The streams whose z is a linear map of an LSTM's last state; by default the first. The others'
            is their mean over real steps, through three ReLU layers.
        encoder_units: The width of those LSTMs and hidden layers.
        dropout: The dropout rate on the last states and the means, and after the fusion.
    """

    def __init__(
        self,
        spec: Spec,
        *,
        width: PerStream = 32,
        sequential: Sequence[str] | None = None,
        encoder_units: PerStream = 64,
        dropout: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, **kwargs)
        self.choose_sequential(list(spec.streams)[:1] if sequential is None else sequential)
        self.width = spec.per_stream("width", width, default=32)
        self.encoder_units = spec.per_stream("encoder_units", encoder_units, default=64)
        self.dropout = checks.rate("dropout", dropout)

        self.encoders = MapLayer(**self.part("encoders"))
        for index, sizes in enumerate(zip(self.stem.widths, self.encoder_units, self.width, strict=True)):
            inputs, units, outputs = sizes
            widths = (
                [units, outputs]
                if index in self.sequential_places
                else [inputs, *[units] * (_MEAN_LAYERS - 1), outputs]
            )
            for layer in range(len(widths) - 1):
                self.encoders.add_dense(f"stream_{index}_{layer}", *widths[layer : layer + 2])
        self.encoders.built = True
        if self.sequential:
            shapes = map(self.of_sequential, (self.stem.widths, self.encoder_units))
            self.lstms = built_lstms(*shapes, **self.part("lstms"))

    def summaries(self, streams: list[Stream], training: bool | None) -> list[Tensor]:
        """Each stream's [batch, 1 + width]."""
        maps, results, states = self.encoders.read_maps(), [], {}
        if self.sequential:
            last = self.lstms.summarize(self.of_sequential(streams))
            states = dict(zip(self.sequential_places, self.lstms.separate(last), strict=True))
        for index, stream in enumerate(streams):
            if index in states:
                z = dense(self.encoders.drop(states[index], self.dropout, training), maps[f"stream_{index}_0"])
            else:
                z = self.encoders.drop(mean_of_steps(stream), self.dropout, training)
                for layer in range(_MEAN_LAYERS):
                    z = ops.relu(dense(z, maps[f"stream_{index}_{layer}"]))
            present = presence(stream)
            results.append(ops.concatenate([ops.ones_like(present), z * present], axis=1))
        return results
