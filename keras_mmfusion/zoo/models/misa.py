"""MISA, Modality-Invariant and -Specific Representations (Hazarika et al., ACM MM 2020, arXiv:2005.03545)."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.layers.attention_base import check_heads, per_block
from keras_mmfusion.layers.base import MapLayer, dense, serializable
from keras_mmfusion.layers.bidirectional_encoder import BidirectionalEncoder
from keras_mmfusion.layers.post_norm_transformer import PostNormTransformer
from keras_mmfusion.ops.masks import Stream, Tensor
from keras_mmfusion.ops.packed import Packed, linear, normalize
from keras_mmfusion.ops.pooling import mean_of_steps, presence
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.building import Data, build
from keras_mmfusion.zoo.fusion_model import PerStream
from keras_mmfusion.zoo.recurrent_model import RecurrentModel
from keras_mmfusion.zoo.registry import Choices, Recipe, register

_MOMENTS = 5
_BLOCK_DROPOUT = 0.1


@serializable
class MISA(RecurrentModel):
    """Each stream's vector u is split into what the streams share and what is its own.

        u_m = norm(relu(W_m x_m)),  s_m = sigmoid(W_s u_m),  p_m = sigmoid(W_pm u_m)

    All p and s pass one transformer block as tokens, and the head reads them side by side. Training adds three
    losses: the s are to have the same moments over a batch, each p is to be orthogonal to its s and to the other p,
    and p_m + s_m is to give u_m back.

    Args:
        sequential: The streams whose x is the final states of two bidirectional LSTMs. The others' is the mean of
            their steps. The default is all but those that a pretrained encoder made.
        lstm_units: The units of each direction: one number, or a dict by stream.
        width: The width of u, s and p.
        num_heads: The block's heads. They must divide `width`.
        hidden_units: The width of the block's hidden layer.
        dropout: The dropout rate in the head.
        similarity_weight, difference_weight, reconstruction_weight: The weights of the three losses.
        **kwargs: See `FusionModel`.
    """

    stream_options = ("sequential",)

    def __init__(
        self,
        spec: Spec,
        *,
        sequential: Sequence[str] | None = None,
        lstm_units: PerStream = 16,
        width: int = 32,
        num_heads: int = 2,
        hidden_units: int = 128,
        dropout: float = 0.2,
        similarity_weight: float = 0.3,
        difference_weight: float = 0.1,
        reconstruction_weight: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, **kwargs)
        check_heads(width, num_heads)
        self.choose_sequential(sequential)
        self.lstm_units = spec.per_stream("lstm_units", lstm_units, default=16)
        self.width = width
        self.num_heads = num_heads
        self.hidden_units = checks.positive("hidden_units", hidden_units)
        self.dropout = checks.rate("dropout", dropout)
        self.similarity_weight = checks.non_negative("similarity_weight", similarity_weight)
        self.difference_weight = checks.non_negative("difference_weight", difference_weight)
        self.reconstruction_weight = checks.non_negative("reconstruction_weight", reconstruction_weight)

        widths, count = list(self.stem.widths), len(spec.streams)
        if self.sequential:
            sizes = map(self.of_sequential, (widths, self.lstm_units))
            self.encoder = BidirectionalEncoder(*sizes, **self.part("encoder"))
            for index in self.sequential_places:
                widths[index] = 4 * self.lstm_units[index]
        self.entries = MapLayer(**self.part("entries"))
        for index, size in enumerate(widths):
            self.entries.add_dense(f"stream_{index}", size, width)
        self.spaces = MapLayer(**self.part("spaces"))
        self.spaces.add_norm("norm", (1, count), width)
        for name, groups in {"shared": 1, "private": count, "reconstruction": count}.items():
            self.spaces.add_stacked(name, (1, groups), width, width)
        self.entries.built = self.spaces.built = True
        rates = {"dropout": _BLOCK_DROPOUT, "attention_dropout": _BLOCK_DROPOUT}
        self.block = PostNormTransformer(
            1, width, hidden_units, num_heads=num_heads, depth=1, **rates, **self.part("block")
        )
        self.finish(2 * count * width, dropout, 3 * width)

    def _vectors(self, streams: list[Stream]) -> Tensor:
        """Every relu(W_m x_m), as [streams, width, batch]."""
        states = self.encoder.final_states(self.of_sequential(streams)) if self.sequential else []
        made, maps = dict(zip(self.sequential_places, states, strict=True)), self.entries.read_maps()
        vectors = [
            dense(made[m] if m in made else mean_of_steps(x), maps[f"stream_{m}"]) for m, x in enumerate(streams)
        ]
        return ops.relu(ops.transpose(ops.stack(vectors), (0, 2, 1)))

    def fuse(self, streams: list[Stream], training: bool | None) -> Tensor:
        (maps,) = per_block(self.spaces.read_maps())
        u = normalize(self._vectors(streams)) * maps["norm"].kernel + maps["norm"].bias
        private, shared = (ops.sigmoid(linear(u, maps[name])) for name in ("private", "shared"))
        present = ops.transpose(ops.stack([presence(stream) for stream in streams]), (0, 2, 1))
        if training:
            parts = u, linear(private + shared, maps["reconstruction"]), private, shared, present
            self.add_auxiliary_loss(self._losses_of_spaces(*(ops.cast(part, "float32") for part in parts)))

        both = ops.concatenate([private, shared]), ops.concatenate([present, present])
        tokens, real = (ops.expand_dims(ops.transpose(x, (1, 2, 0)), 0) for x in both)
        mixed = self.block.encode(Packed(tokens, real[:, 0] > 0), training) * real
        return ops.reshape(ops.transpose(mixed[0], (1, 2, 0)), (-1, self.fused_width))

    def _losses_of_spaces(self, u: Tensor, rebuilt: Tensor, private: Tensor, shared: Tensor, present: Tensor) -> Tensor:
        """All are [streams, width, batch], but `present`, which is 1 wide."""
        first, second = (
            ops.convert_to_tensor(x, "int32") for x in zip(*combinations(range(u.shape[0]), 2), strict=True)
        )

        def pairs(x: Tensor) -> tuple[Tensor, Tensor]:
            return ops.take(x, first, axis=0), ops.take(x, second, axis=0)

        together = ops.multiply(*pairs(present))
        similarity = ops.mean(moment_discrepancy(*pairs(shared), together))
        difference = ops.sum(overlap(private, shared, present)) + ops.sum(overlap(*pairs(private), together))
        reconstruction = ops.mean(_mean(ops.square(rebuilt - u), present))
        return (
            self.similarity_weight * similarity
            + self.difference_weight * difference
            + self.reconstruction_weight * reconstruction
        )

    def activations(self, lengths: list[int]) -> int:
        return super().activations(lengths) + self.block.activations(2 * len(lengths))


def moment_discrepancy(a: Tensor, b: Tensor, rows: Tensor) -> Tensor:
    """|E a - E b| + the sum over k = 2..5 of |E (a - E a)^k - E (b - E b)^k|, for each pair; 0 for under two rows.

    `a` and `b` are [pairs, width, batch], and `rows` [pairs, 1, batch] is 1 for the samples that count.
    """
    both = ops.stack([a, b])
    moments = [_mean(both, rows)]
    power = centred = both - moments[0]
    for _ in range(_MOMENTS - 1):
        power = power * centred
        moments.append(_mean(power, rows))
    gaps = ops.subtract(*ops.unstack(ops.concatenate(moments, axis=3)))
    # Without the small term, equal moments would have no finite gradient.
    distance = ops.sum(ops.sqrt(ops.sum(ops.square(gaps), axis=1) + 1e-12), axis=1)
    return distance * ops.cast(ops.sum(rows, axis=(1, 2)) > 1, "float32")


def overlap(a: Tensor, b: Tensor, rows: Tensor) -> Tensor:
    """The mean square of A^T B for each pair, where each sample is centred on the batch, and scaled to length 1."""
    both = ops.stack([a, b])
    centred = (both - _mean(both, rows)) * rows
    lengths = ops.sqrt(ops.sum(ops.square(ops.stop_gradient(centred)), axis=2, keepdims=True))
    a, b = ops.unstack(centred / (lengths + 1e-6))
    return ops.mean(ops.square(a @ ops.transpose(b, (0, 2, 1))), axis=(1, 2))


def _mean(x: Tensor, rows: Tensor) -> Tensor:
    """Over the last axis, which is the batch."""
    return ops.sum(x * rows, axis=-1, keepdims=True) / ops.maximum(ops.sum(rows, axis=-1, keepdims=True), 1)


_CHOICES: Choices = {
    "width": (32, 16, 64),
    "lstm_units": (16, 32),
    "dropout": (0.2, 0.0, 0.1, 0.5),
    "similarity_weight": (0.3, 0.1, 1.0),
    "difference_weight": (0.1, 0.03, 0.3),
}


@register(Recipe(), _CHOICES)
def misa(data: Data = None, **options: Any) -> MISA:
    """Builds a compiled `MISA` for a dataset, or for a dict of stream widths."""
    return build(MISA, data, **options)
