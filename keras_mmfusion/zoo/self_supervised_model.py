"""The base of Self-MM and TETFN: a head for each stream, which trains on labels that the model makes itself."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.data.batches import Batches
from keras_mmfusion.data.dataset import Split
from keras_mmfusion.layers.base import MapLayer, dense
from keras_mmfusion.layers.inner.pseudo_labels import PseudoLabels
from keras_mmfusion.ops.fingerprints import fingerprints
from keras_mmfusion.ops.masks import Stream, Tensor
from keras_mmfusion.ops.pooling import presence
from keras_mmfusion.spec import Spec, mask_key
from keras_mmfusion.zoo.recurrent_model import RecurrentModel


class SelfSupervisedModel(RecurrentModel):
    """Every head is F = relu(W_1 dropout(z)), p = W_3 relu(W_2 F). The fused one predicts; the others only train.

    For a regression with one target, stream m's loss is tanh(|y_m - y|) |p_m - y_m|, where y_m is the sample's
    pseudo-label. In any other task it is the task's own loss on the true label.

    Args:
        hidden_units: The width of each F.
        samples: How many training samples can have pseudo-labels. It grows to fit a dataset or arrays, so state it
            only to train on a generator or a `tf.data.Dataset`.
    """

    stream_options: tuple[str, ...] = ("sequential",)

    def __init__(self, spec: Spec, *, hidden_units: int = 64, samples: int = 1024, **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        self.hidden_units = checks.positive("hidden_units", hidden_units)
        self.samples = checks.positive("samples", samples)
        self._relabels = self.include_top and spec.task == "regression" and spec.num_outputs == 1

    def finish_with_heads(self, fused_width: int, stream_widths: Sequence[int], dropout: float) -> None:
        """Takes the place of `finish`. The widths are those of what `supervise` gets."""
        self._head_dropout, units = dropout, self.hidden_units
        self.heads = MapLayer(**self.part("heads"))
        self.heads.add_dense("fused", fused_width, units)
        for index, width in enumerate(stream_widths if self.include_top else ()):
            self.heads.add_dense(f"features_{index}", width, units)
            self.heads.add_dense(f"hidden_{index}", units, units)
            self.heads.add_dense(f"output_{index}", units, self.spec.num_outputs)
        self.heads.built = True
        if self._relabels:
            self._add_table()
        self.finish(units, 0.0, units)

    def _add_table(self) -> None:
        self.pseudo_labels = PseudoLabels(self.samples, 1 + len(self.spec.streams), self.hidden_units, name="table")

    def supervise(self, fused: Tensor, own: list[Tensor], streams: list[Stream], training: bool | None) -> Tensor:
        """From the fused z to its F, which `fuse` returns. In training, each stream's z adds its loss."""
        maps = self.heads.read_maps()

        def features_of(z: Tensor, name: str) -> Tensor:
            return ops.relu(dense(self.heads.drop(z, self._head_dropout, training), maps[name]))

        result = features_of(fused, "fused")
        if training and self.include_top:
            features = [features_of(z, f"features_{m}") for m, z in enumerate(own)]
            scores = [
                dense(ops.relu(dense(x, maps[f"hidden_{m}"])), maps[f"output_{m}"]) for m, x in enumerate(features)
            ]
            parts = ops.stack(scores), ops.stack([result, *features], axis=1), ops.hstack(list(map(presence, streams)))
            self.add_loss_on_labels(partial(self._stream_losses, *(ops.cast(part, "float32") for part in parts)))
        return result

    def _stream_losses(
        self, scores: Tensor, features: Tensor, present: Tensor, inputs: Mapping[str, Tensor], labels: Tensor
    ) -> Tensor:
        weights = ops.transpose(present)
        if self._relabels:
            found = self.pseudo_labels.visit(
                fingerprints([Stream(inputs[name], inputs.get(mask_key(name))) for name in self.spec.streams]),
                ops.reshape(ops.cast(labels, "float32"), (-1, 1)),
                ops.stop_gradient(features),
                ops.pad(present, [[0, 0], [1, 0]], constant_values=1) > 0,
            )
            shifts, doubts = (ops.transpose(part)[1:] for part in found)
            # |p - y_m| is the error of p - (y_m - y) on the true label.
            scores, weights = scores - ops.expand_dims(shifts, -1) / self.head.target_scale.value, weights * doubts
        return ops.sum(self.losses_of_heads(labels, scores) * weights, axis=0)

    def _make_room(self, samples: int) -> None:
        if self._relabels and samples > self.samples:
            del self.pseudo_labels
            self.samples, self.train_function = samples, None
            self._add_table()

    def adapt(self, split: Split) -> None:
        super().adapt(split)
        self._make_room(len(np.unique(split.ids)))

    def fit(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(x, Batches):
            self._make_room(len(np.unique(x.split.ids)))  # an epoch may hold a sample several times
        elif hasattr(y, "shape"):
            self._make_room(len(y))
        return super().fit(x, y, *args, **kwargs)
