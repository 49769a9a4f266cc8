"""The base of the models that sum each stream up in one vector before they fuse."""

from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.layers.base import MapLayer, dense
from keras_mmfusion.layers.parallel_lstms import built_lstms
from keras_mmfusion.ops.masks import Stream, Tensor
from keras_mmfusion.ops.runs import real_lengths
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
        names = list(spec.streams)
        chosen = names[:1] if sequential is None else [sequential] if isinstance(sequential, str) else sequential
        self.sequential = tuple(checks.one_of("sequential", name, names) for name in chosen)
        self.width = spec.per_stream("width", width, default=32)
        self.encoder_units = spec.per_stream("encoder_units", encoder_units, default=64)
        self.dropout = checks.rate("dropout", dropout)

        self.encoders = MapLayer(**self.part("encoders"))
        self._with_lstm = [index for index, name in enumerate(names) if name in self.sequential]
        for index, sizes in enumerate(zip(self.stem.widths, self.encoder_units, self.width, strict=True)):
            inputs, units, outputs = sizes
            widths = [units, outputs] if index in self._with_lstm else [inputs, *[units] * (_MEAN_LAYERS - 1), outputs]
            for layer in range(len(widths) - 1):
                self.encoders.add_dense(f"stream_{index}_{layer}", *widths[layer : layer + 2])
        self.encoders.built = True
        if self._with_lstm:
            shapes = ([each[index] for index in self._with_lstm] for each in (self.stem.widths, self.encoder_units))
            self.lstms = built_lstms(*shapes, **self.part("lstms"))

    def summaries(self, streams: list[Stream], training: bool | None) -> list[Tensor]:
        """Each stream's [batch, 1 + width]."""
        maps, results, states = self.encoders.read_maps(), [], {}
        if self._with_lstm:
            last = self.lstms.summarize([streams[index] for index in self._with_lstm])
            states = dict(zip(self._with_lstm, self.lstms.separate(last), strict=True))
        for index, stream in enumerate(streams):
            length = ops.cast(real_lengths(stream), "float32")
            if index in states:
                z = dense(self.encoders.drop(states[index], self.dropout, training), maps[f"stream_{index}_0"])
            else:
                mean = ops.sum(ops.cast(stream.values, "float32"), axis=1) / ops.maximum(length, 1)
                z = self.encoders.drop(ops.cast(mean, self.compute_dtype), self.dropout, training)
                for layer in range(_MEAN_LAYERS):
                    z = ops.relu(dense(z, maps[f"stream_{index}_{layer}"]))
            results.append(ops.concatenate([ops.ones_like(length, z.dtype), z * ops.cast(length > 0, z.dtype)], axis=1))
        return results
