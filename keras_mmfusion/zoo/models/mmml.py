"""MMML, the Multi-Modality Multi-Loss fusion network (Wu et al., NAACL 2024, arXiv:2308.00264)."""

from functools import partial
from typing import Any

import keras
from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.layers.base import MapLayer, dense, serializable
from keras_mmfusion.layers.inner.projection import Projection
from keras_mmfusion.layers.post_norm_transformer import PostNormTransformer
from keras_mmfusion.layers.transformer_base import side_by_side
from keras_mmfusion.ops.masks import Stream, Tensor
from keras_mmfusion.ops.packed import Packed, embed, pack
from keras_mmfusion.ops.pooling import mean_of_steps, presence
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.building import Data, build
from keras_mmfusion.zoo.registry import Choices, Recipe, register
from keras_mmfusion.zoo.self_attention_model import CHOICES
from keras_mmfusion.zoo.transformer_model import TransformerModel


@serializable
class MMML(TransformerModel):
    """In every block, each stream attends to all the others as they now stand, and then to itself.

    The head reads a CLS token from each stream, through two ReLU layers. In training, a linear map of each stream's
    mean step also predicts the label, and its loss is added.

    Args:
        hidden_units: The width of the head's second layer. The first is `width` wide.
        **kwargs: See `TransformerModel` and `FusionModel`.
    """

    plain_kernel_size = 1

    def __init__(self, spec: Spec, *, hidden_units: int = 64, **kwargs: Any) -> None:
        super().__init__(spec, **kwargs)
        self.hidden_units = checks.positive("hidden_units", hidden_units)

        count, width = len(spec.streams), self.width
        self.projection = Projection(self.stem.widths, width, **self.part("projection"))
        options = self.stack_options("encoder")
        del options["embedding_dropout"]
        self.encoder = PostNormTransformer(count, width, 4 * width, **options)
        self.heads = MapLayer(**self.part("heads"))
        unit = keras.initializers.RandomNormal(stddev=1.0)
        self.class_tokens = self.add_weight((count, width, 1, 1), unit, name="class_tokens")
        self.heads.add_dense("fused", count * width, width)
        for index in range(count if self.include_top else 0):
            self.heads.add_dense(f"output_{index}", width, spec.num_outputs)
        self.heads.built = True
        self.finish(width, 0.0, hidden_units)

    def fuse(self, streams: list[Stream], training: bool | None) -> Tensor:
        streams, maps = self.projection.project(streams), self.heads.read_maps()

        def head(name: str, z: Tensor) -> Tensor:
            return dense(self.heads.drop(z, self.output_dropout, training), maps[name])

        if training and self.include_top:
            scores = ops.stack([head(f"output_{m}", mean_of_steps(x)) for m, x in enumerate(streams)])
            present = ops.stack([presence(x)[:, 0] for x in streams])
            self.add_loss_on_labels(partial(self._stream_losses, *(ops.cast(x, "float32") for x in (scores, present))))
        encoded = self.encoder.encode(self._tokens(pack(streams), training), training)
        return ops.relu(head("fused", side_by_side(encoded[:, :, :, 0])))

    def _tokens(self, x: Packed, training: bool | None) -> Packed:
        """[CLS; steps + positions]. A missing stream keeps its CLS."""
        count, width, batch, steps = ops.shape(x.values)
        # `embed` would scale the steps up, and no norm stands before the first attention.
        embedded = ops.reshape(embed(x._replace(values=x.values * width**-0.5), True), (count, width, batch, steps))
        class_tokens = ops.broadcast_to(self.heads.read(self.class_tokens), (count, width, batch, 1))
        values = ops.concatenate([class_tokens, self.heads.drop(embedded, self.embedding_dropout, training)], axis=3)
        if x.mask is None:
            return Packed(values)
        return Packed(values, ops.pad(ops.cast(x.mask, "int32"), [[0, 0], [0, 0], [1, 0]], constant_values=1) > 0)

    def _stream_losses(self, scores: Tensor, present: Tensor, inputs: Any, labels: Tensor) -> Tensor:
        return ops.sum(self.losses_of_heads(labels, scores) * present, axis=0)

    def activations(self, lengths: list[int]) -> int:
        return self.encoder.activations(1 + max(lengths))


_CHOICES: Choices = {**CHOICES, "hidden_units": (64, 32, 128)}


@register(Recipe(), _CHOICES)
def mmml(data: Data = None, **options: Any) -> MMML:
    """Builds a compiled `MMML` for a dataset, or for a dict of stream widths."""
    return build(MMML, data, **options)
