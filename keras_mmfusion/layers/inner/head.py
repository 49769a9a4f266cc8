"""From the fused vector to scores or probabilities."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from keras_mmfusion.layers.base import MapLayer, dense
from keras_mmfusion.layers.inner.stem import safe_scale
from keras_mmfusion.ops.masks import Tensor
from keras_mmfusion.spec import Spec
from keras_mmfusion.tasks import task_of


class Head(MapLayer):
    """W_out dropout(relu(W_1 h)).

    With `hidden_units=None` it is MulT's W_out(h + W_2 dropout(relu(W_1 h))), and with 0 it is W_out dropout(h).
    """

    def __init__(self, spec: Spec, width: int, hidden_units: int | None, dropout: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.spec = spec
        self.width = width
        self.hidden_units = hidden_units
        self.dropout = dropout
        self.output_range: Sequence[float] | None = None
        if hidden_units != 0:
            self.add_dense("hidden", width, hidden_units or width)
        if hidden_units is None:
            self.add_dense("residual", width, width)
        self.add_dense("output", hidden_units or width, spec.num_outputs)
        if task_of(self.spec).has_units:
            self.target_mean = self.add_statistic("target_mean", spec.num_outputs, "zeros")
            self.target_scale = self.add_statistic("target_scale", spec.num_outputs, "ones")
        self.built = True

    def adapt(self, targets: np.ndarray) -> None:
        """Lets the network work at unit scale, whatever the targets' units."""
        if task_of(self.spec).has_units:
            targets = targets.astype("float64")
            mean = targets.mean(axis=0)
            self.target_mean.assign(mean.astype("float32"))
            self.target_scale.assign(safe_scale(mean, targets.std(axis=0)).astype("float32"))

    def score(self, fused: Tensor, training: bool | None) -> Tensor:
        maps = self.read_maps()
        hidden = self.drop(
            ops.relu(dense(fused, maps["hidden"])) if "hidden" in maps else fused, self.dropout, training
        )
        if "residual" in maps:
            hidden = fused + dense(hidden, maps["residual"])
        scores = ops.cast(dense(hidden, maps["output"]), "float32")
        if self.output_range is not None:
            low, high = self.output_range
            return low + (high - low) * ops.sigmoid(scores)
        if task_of(self.spec).has_units:
            return scores * self.target_scale.value + self.target_mean.value
        return task_of(self.spec).activation(scores)
