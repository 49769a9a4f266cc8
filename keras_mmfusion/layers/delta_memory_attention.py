from typing import Any

import keras
from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.layers.base import MapLayer, Shape, check_sequence, dense, serializable
from keras_mmfusion.ops.masks import Tensor, masked, previous_real


@serializable
class DeltaMemoryAttention(MapLayer):
    """MFN's attention over the change in the LSTMs' cell states (Zadeh et al., 2018, arXiv:1802.00927).

        c* = [c_(t-1); c_t];  output = softmax(Dense(dropout(relu(Dense(c*))))) * c*

    Args:
        hidden_units: The width of the hidden layer.
        dropout: The dropout rate on the hidden layer.
        delta: If False, c* is c_t alone, as in the paper's ablation.

    Call arguments:
        cells: [batch, steps, features]: the streams' cell states, side by side.
        mask: [batch, steps], nonzero where a step is real. The default is the input's Keras mask.
            c_(t-1) is the real step before t, and zero for the first.
        return_attention_scores: Also return the softmax, which has the output's shape.

    Example:
        >>> tuple(mmf.layers.DeltaMemoryAttention()(np.ones((2, 20, 48))).shape)
        (2, 20, 96)
    """

    def __init__(self, hidden_units: int = 64, *, dropout: float = 0.0, delta: bool = True, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.hidden_units = checks.positive("hidden_units", hidden_units)
        self.dropout = checks.rate("dropout", dropout)
        self.delta = checks.flag("delta", delta)

    def build(self, cells_shape: Shape) -> None:
        check_sequence(self, "cells", cells_shape)
        width = self.compute_output_shape(cells_shape)[-1]
        self.add_dense("hidden", width, self.hidden_units)
        self.add_dense("scores", self.hidden_units, width)

    def attend(self, previous: Tensor, current: Tensor, training: bool | None) -> tuple[Tensor, Tensor]:
        """The attended states and the weights, for any leading axes."""
        maps = self.read_maps()
        both = ops.concatenate([previous, current], axis=-1) if self.delta else current
        hidden = self.drop(ops.relu(dense(both, maps["hidden"])), self.dropout, training)
        weights = ops.softmax(ops.cast(dense(hidden, maps["scores"]), "float32"))
        return ops.cast(weights, both.dtype) * both, weights

    def call(
        self,
        cells: Tensor,
        mask: Tensor | None = None,
        return_attention_scores: bool = False,
        training: bool | None = None,
    ) -> Tensor:
        stream = masked(cells, mask)
        attended, weights = self.attend(previous_real(stream), stream.values, training)
        return (attended, weights) if return_attention_scores else attended

    def compute_output_shape(self, cells_shape: Shape) -> Shape:
        return (*cells_shape[:-1], cells_shape[-1] * (2 if self.delta else 1))

    def compute_output_spec(self, cells: Any, *args: Any, **kwargs: Any) -> Any:
        result = keras.KerasTensor(self.compute_output_shape(cells.shape), self.compute_dtype)
        return (result, keras.KerasTensor(result.shape)) if kwargs.get("return_attention_scores") else result
