"""MCTN, the Multimodal Cyclic Translation Network (Pham et al., AAAI 2019)."""

from typing import Any

import keras
from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.layers.base import MapLayer, dense, serializable
from keras_mmfusion.layers.parallel_lstms import built_lstms
from keras_mmfusion.layers.translator import Translator
from keras_mmfusion.ops.masks import Stream, Tensor, full_mask, masked
from keras_mmfusion.ops.runs import real_lengths, stretch
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.building import Data, build
from keras_mmfusion.zoo.recurrent_model import RecurrentModel
from keras_mmfusion.zoo.registry import Choices, Recipe, register

_OUTPUT_L2 = 0.01


@serializable
class MCTN(RecurrentModel):
    """Learns to translate one stream into the others, and predicts from that stream alone.

    The first translator also takes its own result back to the source. Each further one encodes the last one's
    encoding. An LSTM and an attention pooling read the last encoding.

    Args:
        source: The name of the stream to predict from. The default is the first.
        width: The units of every LSTM.
        translation_weight: The weight of each translation's mean squared error in the training loss.
        dropout: The dropout rate before the output.
        stream_dropout, **kwargs: See `FusionModel`.
    """

    stream_options = ("source",)

    def __init__(
        self,
        spec: Spec,
        *,
        source: str | None = None,
        width: int = 32,
        translation_weight: float = 0.1,
        dropout: float = 0.1,
        stream_dropout: float = 0.0,
        **kwargs: Any,
    ) -> None:
        source = spec.one_stream("source", source)
        super().__init__(spec, stream_dropout=stream_dropout, reads=[source], **kwargs)
        self.source = source
        self.width = checks.positive("width", width)
        self.translation_weight = checks.non_negative("translation_weight", translation_weight)
        self.dropout = checks.rate("dropout", dropout)

        own, others = self.one_and_others(self.source, self.stem.widths)
        self.add_aligner([own, *others])
        cyclic = max(own, others[0])
        sizes = [(cyclic, width, cyclic), *((width, width, size) for size in others[1:])]
        self.translators = [Translator(*size, **self.part(f"translator_{i}")) for i, size in enumerate(sizes)]
        self.reader = built_lstms([width], width, **self.part("reader"))
        self.pooling = MapLayer(**self.part("pooling"))
        self.pooling.add_dense("score", width, 1)
        self.pooling.built = True
        self.finish(width, dropout, 0)
        if self.include_top:
            self.head.kernels["output"].regularizer = keras.regularizers.L2(_OUTPUT_L2)

    def fuse(self, streams: list[Stream], training: bool | None) -> Tensor:
        source, targets = self.one_and_others(self.source, streams)
        if self.aligner is not None:
            source, *targets = self.common_steps([source, *targets], training)
        elif training and not self.spec.aligned:
            targets = [stretch(target, real_lengths(source), ops.shape(source.values)[1]) for target in targets]
        extra = self.translators[0].input_width - source.values.shape[2]
        encodings = [Stream(ops.pad(source.values, [[0, 0], [0, 0], [0, extra]]), source.mask)]
        for translator in self.translators:
            encodings.append(translator.encode(encodings[-1]))
        if training:
            made = [translator.decode(x) for translator, x in zip(self.translators, encodings[1:], strict=True)]
            made.append(self.translators[0].decode(self.translators[0].encode(made[0])))
            self.add_auxiliary_loss(self.translation_weight * sum(map(_squared_error, made, [*targets, source])))

        (read,) = self.reader.sequences(encodings[-1:])
        # The scores lie within (-1, 1), so the softmax needs no guard.
        weights = ops.exp(ops.tanh(ops.cast(dense(read.values, self.pooling.read_maps()["score"]), "float32")))
        weights = masked(weights, read.mask).values
        weights = weights / ops.maximum(ops.sum(weights, axis=1, keepdims=True), 0.1)
        return ops.sum(ops.cast(weights, read.values.dtype) * read.values, axis=1)

    def activations(self, lengths: list[int]) -> int:
        own, others = self.one_and_others(self.source, lengths)
        return super().activations([own]) + own * (3 * len(lengths) * own * self.width + 2 * sum(others))


def _squared_error(made: Stream, target: Stream) -> Tensor:
    """Each sample's mean over the steps that both have. A learned alignment must not bend the target."""
    wanted = ops.stop_gradient(ops.cast(target.values, "float32"))
    errors = ops.mean(ops.square(ops.cast(made.values[:, :, : wanted.shape[2]], "float32") - wanted), axis=2)
    both = ops.cast(full_mask(made) & full_mask(target), "float32")
    return ops.sum(errors * both, axis=1) / ops.maximum(ops.sum(both, axis=1), 1)


def _choices(spec: Spec) -> Choices:
    return {
        "source": tuple(spec.streams),
        "width": (32, 16, 64),
        "translation_weight": (0.1, 0.03, 0.5),
        "dropout": (0.1, 0.0, 0.3),
    }


@register(Recipe(learning_rate=6e-3), _choices)
def mctn(data: Data = None, **options: Any) -> MCTN:
    """Builds a compiled `MCTN` for a dataset, or for a dict of stream widths."""
    return build(MCTN, data, **options)
