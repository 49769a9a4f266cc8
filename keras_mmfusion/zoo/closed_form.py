"""The base of the models whose features are fixed, so that `mmf.train` fits the rest with no gradients."""

from typing import Any

import numpy as np

from keras_mmfusion.data import Split
from keras_mmfusion.spec import Spec
from keras_mmfusion.tasks import task_of
from keras_mmfusion.zoo.fusion_model import FusionModel

# Longer streams are averaged down to this many steps.
_MOST_STEPS = 400


class ClosedFormModel(FusionModel):
    """Without its top, it returns the features that `solve` takes. It always computes in float32."""

    fewest_streams = 1
    # A larger training split is left to Adam.
    most_solved = float("inf")

    def __init__(self, spec: Spec, **kwargs: Any) -> None:
        usual = {"plain": True, "stream_dropout": 0.0, "rare_classes": 0.0 if task_of(spec).has_units else 0.75}
        if kwargs.get("strides") in (None, "auto"):
            strides = [-(-length // _MOST_STEPS) for length in spec.lengths or [1] * len(spec.streams)]
            kwargs["strides"] = max(strides) if spec.aligned else strides
        super().__init__(spec, **{**usual, **kwargs, "dtype": "float32"})
        if not self.plain or self.front:
            raise ValueError(f"{type(self).__name__} has fixed features, so it takes neither plain=False nor encoders.")

    def solve(self, features: np.ndarray, split: Split) -> None:
        """Fits the rest to the training split, given its features [samples, features], which it may change."""
        raise NotImplementedError
