from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.layers.base import MapLayer, Shape, check_sequence, dense, serializable
from keras_mmfusion.layers.volumetric_attention import check_sources, source_streams
from keras_mmfusion.ops.masks import Tensor, masked


@serializable
class MultimodalAdaptationGate(MapLayer):
    """MAG: shifts each word's embedding by what the other streams show then (Rahman et al., 2020, arXiv:1908.05787).

        h = sum_m relu(Dense([x_m; z])) * Dense(x_m)
        output = dropout(LayerNorm(z + min(beta |z| / (|h| + 1e-6), 1) h))

    Args:
        beta: The longest shift, as a share of the embedding's length.
        dropout: The dropout rate on the output.

    Call arguments:
        query: The embeddings z, [batch, steps, width].
        source: A list of the streams x_m, [batch, steps, features], of any widths and aligned with `query`.
        query_mask: [batch, steps], nonzero where a step is real. The output is zero elsewhere.
        source_mask: One mask [batch, steps], or a list with one for each source. The default masks are the
            inputs' Keras masks. A source shifts nothing where it is masked.

    Example:
        >>> words, voice, face = np.ones((2, 5, 16)), np.ones((2, 5, 7)), np.ones((2, 5, 9))
        >>> tuple(mmf.layers.MultimodalAdaptationGate()(words, [voice, face]).shape)
        (2, 5, 16)
    """

    def __init__(self, beta: float = 1.0, *, dropout: float = 0.5, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.beta = checks.non_negative("beta", beta)
        self.dropout = checks.rate("dropout", dropout)

    def build(self, query_shape: Shape, source_shape: Sequence[Shape]) -> None:
        check_sequence(self, "query", query_shape)
        check_sources(self, source_shape)
        width = query_shape[-1]
        for index, shape in enumerate(source_shape):
            self.add_dense(f"gate_{index}", shape[-1] + width, width)
            self.add_dense(f"shift_{index}", shape[-1], width)
        self.add_map("norm", (width,), (width,), "ones")

    def call(
        self,
        query: Tensor,
        source: Sequence[Tensor],
        query_mask: Tensor | None = None,
        source_mask: Any = None,
        training: bool | None = None,
    ) -> Tensor:
        if checks.differ(steps := [x.shape[1] for x in (query, *source)]):
            raise ValueError(f"The query and the sources must share one step axis, but have {steps} steps.")
        maps, z = self.read_maps(), masked(query, query_mask).values
        shift = 0.0
        for index, (padded, mask) in enumerate(source_streams(source, source_mask)):
            x = padded[:, :, : source[index].shape[-1]]
            gate = ops.relu(dense(ops.concatenate([x, z], axis=-1), maps[f"gate_{index}"]))
            shift = shift + masked(gate * dense(x, maps[f"shift_{index}"]), mask).values
        z, shift = ops.cast(z, "float32"), ops.cast(shift, "float32")
        shifted = z + ops.minimum(self.beta * _length(z) / (_length(shift) + 1e-6), 1) * shift
        centred = shifted - ops.mean(shifted, axis=-1, keepdims=True)
        normed = centred * ops.rsqrt(ops.mean(ops.square(centred), axis=-1, keepdims=True) + 1e-5)
        result = ops.cast(normed, self.compute_dtype) * maps["norm"].kernel + maps["norm"].bias
        return masked(self.drop(result, self.dropout, training), query_mask).values

    def compute_output_spec(self, query: Any, *args: Any, **kwargs: Any) -> keras.KerasTensor:
        return keras.KerasTensor(query.shape, self.compute_dtype)


def _length(x: Tensor) -> Tensor:
    """With a constant under the root, or the gradient at zero is not finite."""
    return ops.sqrt(ops.sum(ops.square(x), axis=-1, keepdims=True) + 1e-12)
