"""MiniRocket (Dempster et al., KDD 2021, arXiv:2012.08791)."""

from typing import Any

import numpy as np
from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.data import Split
from keras_mmfusion.data.buckets import assemble, length_table
from keras_mmfusion.layers.base import serializable
from keras_mmfusion.layers.inner.rocket_transform import RocketTransform
from keras_mmfusion.ops.masks import Stream, Tensor, full_mask
from keras_mmfusion.spec import Spec
from keras_mmfusion.tasks import task_of
from keras_mmfusion.zoo.building import Data, build
from keras_mmfusion.zoo.closed_form import ClosedFormModel
from keras_mmfusion.zoo.fusion_model import PerStream
from keras_mmfusion.zoo.registry import Choices, Recipe, register
from keras_mmfusion.zoo.ridge import ridge
from keras_mmfusion.zoo.weighing import likely_factors, sample_weights

# The samples of each stream that the biases are drawn from.
_BIAS_SAMPLES = 64
_SPAN_WITHOUT_DATA = 17
_SHARPNESSES = np.geomspace(0.5, 20, 30)[:, None]


@serializable
class MiniRocket(ClosedFormModel):
    """Counts how often 84 fixed kernels, at many dilations, exceed biases from the data. Only the head is learned.

    Each stream has a transform of its own, at its own rate. `mmf.train` fits the head by ridge regression, or with
    Adam on more than 10,000 samples.

    Args:
        features: About how many features there are. The streams share them equally.
        span: The steps, after the stride, that a stream's widest kernel spans. The default is its usual length.
        **kwargs: See `FusionModel`. The default `strides` average a stream down to at most 400 steps.
    """

    most_solved = 10_000

    def __init__(self, spec: Spec, *, features: int = 10_000, span: PerStream | None = None, **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        self.features = checks.positive("features", features)
        if span is None and spec.lengths:
            span = [-(-length // stride) for length, stride in zip(spec.lengths, self.strides, strict=True)]
        self.span = spec.per_stream("span", span or _SPAN_WITHOUT_DATA, _SPAN_WITHOUT_DATA)
        self.transforms = [
            RocketTransform(index, width, length, features // len(self.span), **self.part(f"transform_{index}"))
            for index, (width, length) in enumerate(zip(self.stem.widths, self.span, strict=True))
        ]
        self.finish(sum(part.count for part in self.transforms), 0.0, 0)

    def fuse(self, streams: list[Stream], training: bool | None) -> Tensor:
        features = [part.transform(stream) for part, stream in zip(self.transforms, streams, strict=True)]
        return ops.concatenate(features, axis=-1) * self.fused_width**-0.5

    def activations(self, lengths: list[int]) -> int:
        return sum(2 * length * part.count for length, part in zip(lengths, self.transforms, strict=True))

    def adapt(self, split: Split) -> None:
        super().adapt(split)
        lengths = length_table(split.streams, self.spec.aligned)
        for index, name in enumerate(self.spec.streams):
            rows = np.random.default_rng(0).permutation(np.flatnonzero(split.streams[name].present()))[:_BIAS_SAMPLES]
            if len(rows):
                batch = assemble(split.streams, rows, lengths[rows].max(axis=0))
                stream = self.prepare({key: ops.convert_to_tensor(x) for key, x in batch.items()}, False).streams[index]
                self.transforms[index].adapt(Stream(stream.values, full_mask(stream)))

    def solve(self, features: np.ndarray, split: Split) -> None:
        features *= self.fused_width**0.5
        ends = np.cumsum([part.count for part in self.transforms])
        for name, part, own in zip(self.spec.streams, self.transforms, np.split(features, ends, axis=1), strict=False):
            part.restandardize(own, split.streams[name].present())
        features *= self.fused_width**-0.5

        task, labels = task_of(self.spec), split.target_rows()
        weights = sample_weights(task, labels, self.rare_classes)
        weights = weights if split.weights is None else weights * split.weights
        if task.has_units:
            kernel, bias, _, _ = ridge(features, self.head.standardized(labels), weights)
        else:
            signs = 2.0 * (np.eye(self.spec.num_outputs)[labels[:, 0]] if task.exclusive else labels) - 1
            kernel, bias, rows, held_out = ridge(features, signs, weights)
            # The least-squares scores become probabilities by the one factor that suits the samples left out.
            tried = labels[rows] if task.exclusive else np.where(np.isnan(held_out), np.nan, labels[rows])
            (factor,) = likely_factors(task, np.nan_to_num(held_out)[None], tried, weights[rows], _SHARPNESSES)
            kernel, bias = factor * kernel, factor * bias
            if self.rare_classes and not task.exclusive:
                bias = bias - self.rare_classes * self.head.log_prior.numpy()
        self.head.set_output(kernel, bias)


_CHOICES: Choices = {"features": (10_000, 2_000, 20_000)}


@register(Recipe(), _CHOICES)
def minirocket(data: Data = None, **options: Any) -> MiniRocket:
    """Builds a compiled `MiniRocket` for a dataset, or for a dict of stream widths."""
    return build(MiniRocket, data, **options)
