"""From the fused vector to scores or probabilities."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from keras_mmfusion.layers.base import MapLayer, dense
from keras_mmfusion.layers.inner.stem import safe_scale
from keras_mmfusion.ops.masks import Tensor
from keras_mmfusion.spec import Spec
from keras_mmfusion.tasks import known_moments, task_of


class Head(MapLayer):
    """W_out dropout(relu(W_1 h)).

    With `hidden_units=None` it is MulT's W_out(h + W_2 dropout(relu(W_1 h))), and with 0 it is W_out dropout(h).
    """

    def __init__(
        self, spec: Spec, width: int, hidden_units: int | None, dropout: float, rare_classes: float, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.spec = spec
        self.width = width
        self.hidden_units = hidden_units
        self.dropout = dropout
        self.rare_classes = rare_classes
        self.output_range: Sequence[float] | None = None
        if hidden_units != 0:
            self.add_dense("hidden", width, hidden_units or width)
        if hidden_units is None:
            self.add_dense("residual", width, width)
        self.add_dense("output", hidden_units or width, spec.num_outputs)
        if task_of(self.spec).has_units:
            self.target_mean = self.add_statistic("target_mean", spec.num_outputs, "zeros")
            self.target_scale = self.add_statistic("target_scale", spec.num_outputs, "ones")
        if rare_classes:
            self.log_prior = self.add_statistic("log_prior", spec.num_outputs, "zeros")
        self.built = True

    def adapt(self, targets: np.ndarray) -> None:
        """Lets the network work at unit scale, whatever the targets' units, and notes which classes are rare."""
        if self.rare_classes:
            self.log_prior.assign(task_of(self.spec).log_prior(targets, self.spec.num_outputs).astype("float32"))
        if task_of(self.spec).has_units:
            mean, deviation = known_moments(targets)
            self.target_mean.assign(mean.astype("float32"))
            self.target_scale.assign(safe_scale(mean, deviation).astype("float32"))

    def scores(self, fused: Tensor, training: bool | None) -> Tensor:
        """In float32, before the activation."""
        maps = self.read_maps()
        hidden = self.drop(
            ops.relu(dense(fused, maps["hidden"])) if "hidden" in maps else fused, self.dropout, training
        )
        if "residual" in maps:
            hidden = fused + dense(hidden, maps["residual"])
        return ops.cast(dense(hidden, maps["output"]), "float32")

    def in_training(self, scores: Tensor) -> Tensor:
        """With the prior given for free, the weights need not learn it, and so predict rare classes more readily."""
        return scores + self.rare_classes * self.log_prior.value if self.rare_classes else scores

    def in_units(self, scores: Tensor) -> Tensor:
        return scores * self.target_scale.value + self.target_mean.value if task_of(self.spec).has_units else scores

    def standardized(self, targets: Tensor) -> Tensor:
        """The inverse of `in_units`, for a tensor or an array."""
        if not task_of(self.spec).has_units:
            return targets
        mean, scale = (
            x.numpy() if isinstance(targets, np.ndarray) else x.value for x in (self.target_mean, self.target_scale)
        )
        return (targets - mean) / scale

    def set_output(self, kernel: np.ndarray, bias: Any) -> None:
        self.kernels["output"].assign(kernel.astype("float32"))
        self.biases["output"].assign(np.full(self.spec.num_outputs, bias, "float32"))

    def activate(self, scores: Tensor) -> Tensor:
        if self.output_range is not None:
            low, high = self.output_range
            return low + (high - low) * ops.sigmoid(scores)
        return task_of(self.spec).activation(self.in_units(scores))
