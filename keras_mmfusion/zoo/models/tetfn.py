"""TETFN, the Text Enhanced Transformer Fusion Network (Wang et al., Pattern Recognition 136, 2023)."""

from collections.abc import Mapping, Sequence
from typing import Any

from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.layers.base import serializable
from keras_mmfusion.layers.inner.projection import Projection
from keras_mmfusion.layers.parallel_lstms import built_lstms
from keras_mmfusion.layers.transformer_base import POOLINGS, side_by_side
from keras_mmfusion.ops.masks import Stream, Tensor, at_least_one_step, masked
from keras_mmfusion.ops.packed import Packed, pack, select
from keras_mmfusion.ops.pooling import peak_of_steps
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.building import Data, build
from keras_mmfusion.zoo.fusion_model import PerStream
from keras_mmfusion.zoo.pairwise import check_pairs_fit, usual_width
from keras_mmfusion.zoo.registry import Choices, Recipe, register
from keras_mmfusion.zoo.self_supervised_model import SelfSupervisedModel
from keras_mmfusion.zoo.transformer_model import TransformerModel


@serializable
class TETFN(SelfSupervisedModel, TransformerModel):
    """MulT with Self-MM's heads, in which two streams attend to each other only after one has read the anchor.

    With S(x, source) MulT's stack and t the anchor, target m reads source n as S(x_m, x_n) if either is the anchor,
    and otherwise as S(x_m, S(x_n, x_t)). A stream's own head reads the maximum of its x over the steps.

    Args:
        anchor: The name of the stream that enhances the others: in the paper, text. The default is the first.
        sequential: The streams that go through an LSTM first. The default is all but those that a pretrained
            encoder made.
        lstm_units: The units of each LSTM: one number, or a dict by stream.
        width: The width that every stream is projected to. The default is 32, or 16 for more than three streams.
        depth: The blocks of each stack, but for the inner S, which has one.
        pooling: Read out each target's "last" real step, or the "mean" of its real steps.
        **kwargs: See `SelfSupervisedModel`, `TransformerModel` and `FusionModel`.
    """

    stream_options = ("anchor", "sequential")
    plain_kernel_size = 1

    def __init__(
        self,
        spec: Spec,
        *,
        anchor: str | None = None,
        sequential: Sequence[str] | None = None,
        lstm_units: PerStream = 32,
        width: int | None = None,
        depth: int = 1,
        pooling: str = "mean",
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, width=usual_width(spec) if width is None else width, depth=depth, **kwargs)
        self.anchor = spec.one_stream("anchor", anchor)
        self.choose_sequential(sequential)
        self.lstm_units = spec.per_stream("lstm_units", lstm_units, default=32)
        self.pooling = checks.one_of("pooling", pooling, POOLINGS)

        widths, count = list(self.stem.widths), len(spec.streams)
        if self.sequential:
            self.lstms = built_lstms(*map(self.of_sequential, (widths, self.lstm_units)), **self.part("lstms"))
            for index in self.sequential_places:
                widths[index] = self.lstm_units[index]
        self.projection = Projection(widths, self.width, **self.part("projection"))
        if count > 2:
            self.enhancement = self.grouped_stack("enhancement", count - 1, self.width, depth=1)
        self.crossmodal = self.grouped_stack("crossmodal", count * (count - 1), self.width)
        self.self_attention = self.grouped_stack("self_attention", count, (count - 1) * self.width)
        self.finish_with_heads(count * (count - 1) * self.width, [self.width] * count, self.output_dropout)

    @classmethod
    def check_size(cls, spec: Spec, options: Mapping[str, Any]) -> None:
        check_pairs_fit(cls.__name__, spec, options.get("width"), len(spec.streams))

    def fuse(self, streams: list[Stream], training: bool | None) -> Tensor:
        streams, count = self.projection.project(self._recur(streams)), len(streams)
        targets = pack([at_least_one_step(stream) for stream in streams])
        pairs = [(m, n) for m in range(count) for n in range(count) if n != m]
        attended = self.crossmodal.encode(
            select(targets, [m for m, _ in pairs]), self._sources(pack(streams), pairs, training), training
        )
        joined = ops.reshape(attended, (count, (count - 1) * self.width, *ops.shape(attended)[2:]))
        fused = self.self_attention.encode(targets._replace(values=joined), None, training, pooling=self.pooling)
        return self.supervise(side_by_side(fused), [peak_of_steps(x) for x in streams], streams, training)

    def _recur(self, streams: list[Stream]) -> list[Stream]:
        """The streams, with an LSTM's states in place of each sequential one."""
        states = self.lstms.sequences(self.of_sequential(streams)) if self.sequential else []
        made = dict(zip(self.sequential_places, states, strict=True))
        return [masked(*made[index]) if index in made else stream for index, stream in enumerate(streams)]

    def _sources(self, x: Packed, pairs: list[tuple[int, int]], training: bool | None) -> Packed:
        """What each (target, source) pair reads."""
        anchor, others = self.one_and_others(self.anchor, list(range(len(self.spec.streams))))
        sources = select(x, [n for _, n in pairs])
        if len(others) == 1:
            return sources
        enhanced = self.enhancement.encode(select(x, others), select(x, [anchor] * len(others)), training)
        plain, enhanced = ops.unstack(x.values), dict(zip(others, ops.unstack(enhanced), strict=True))
        return sources._replace(values=ops.stack([plain[n] if anchor in (m, n) else enhanced[n] for m, n in pairs]))

    def activations(self, lengths: list[int]) -> int:
        steps, count = max(lengths), len(lengths)
        across, within = (stack.activations(steps, steps) for stack in (self.crossmodal, self.self_attention))
        return super().activations(lengths) + count * (count * across + within)


def _choices(spec: Spec) -> Choices:
    return {
        "anchor": tuple(spec.streams),
        "width": list(dict.fromkeys([usual_width(spec), 16, 32, 48])),
        "depth": (1, 2),
        "num_heads": (4, 2),
        "dropout": (0.1, 0.0, 0.2, 0.3),
    }


@register(Recipe(), _choices)
def tetfn(data: Data = None, **options: Any) -> TETFN:
    """Builds a compiled `TETFN` for a dataset, or for a dict of stream widths."""
    return build(TETFN, data, **options)
