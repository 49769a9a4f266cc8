"""MulT, the Multimodal Transformer (Tsai et al., ACL 2019, arXiv:1906.00295)."""

from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.layers.attention_base import check_heads
from keras_mmfusion.layers.base import serializable
from keras_mmfusion.layers.crossmodal_transformer import CrossmodalTransformer
from keras_mmfusion.layers.inner.projection import Projection
from keras_mmfusion.layers.transformer_base import POOLINGS, select_groups, side_by_side
from keras_mmfusion.ops.masks import Stream, Tensor, at_least_one_step
from keras_mmfusion.ops.notes import Seen, by_block, note, step_axis, watch
from keras_mmfusion.ops.packed import Packed, pack, select
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.building import Data, build
from keras_mmfusion.zoo.fusion_model import FusionModel, PerStream
from keras_mmfusion.zoo.registry import Choices, Recipe, register

# Padding is cheaper than a separate set of operations: always up to the first number of extra steps, and up to the
# second if it at most doubles a stream.
_CHEAP_PADDING = 12
_MOST_PADDING = 32


def length_classes(lengths: Sequence[int]) -> list[list[int]]:
    """Groups streams whose lengths are close enough to run padded to one."""
    classes: list[list[int]] = []
    for stream in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        longest = lengths[classes[-1][0]] if classes else None
        if longest is None or longest - lengths[stream] > min(max(lengths[stream], _CHEAP_PADDING), _MOST_PADDING):
            classes.append([])
        classes[-1].append(stream)
    return [sorted(members) for members in classes]


@serializable
class MulT(FusionModel):
    """Every target stream attends to every other stream, and then to itself.

    Args:
        width: The width that every stream is convolved to.
        depth: The blocks of each crossmodal stack.
        self_depth: The blocks of each self-attention stack. The default is `depth`.
        num_heads: The number of heads. It must divide `width`.
        dropout: The dropout rate after ReLUs and on residual branches.
        attention_dropout, embedding_dropout, output_dropout: The rates on the attention weights, on each
            stack's embedded inputs, and in the head.
        targets: The names of the streams that attend. The default is all.
        source_level: "low" attends to a source's embedded features; "intermediate" to its self-attended ones.
        causal: The authors' future mask. With unequal lengths it does not hide the future.
        pooling: Read out each target's "last" real step, or the "mean" of its real steps.
        add_positions: Whether stacks add sinusoidal positions.
        kernel_size, **kwargs: See `FusionModel`.
    """

    usual_offset_noise = 0.2
    predicts_steps = True

    def __init__(
        self,
        spec: Spec,
        *,
        width: int = 32,
        kernel_size: PerStream = 3,
        depth: int = 1,
        self_depth: int | None = None,
        num_heads: int = 4,
        dropout: float = 0.1,
        attention_dropout: float = 0.0,
        embedding_dropout: float = 0.1,
        output_dropout: float = 0.1,
        targets: Sequence[str] | None = None,
        source_level: str = "low",
        causal: bool = False,
        pooling: str = "mean",
        add_positions: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, kernel_size=spec.per_stream("kernel_size", kernel_size, 3), **kwargs)
        check_heads(width, num_heads)
        names = list(spec.streams)
        chosen = names if targets is None else [targets] if isinstance(targets, str) else list(targets)
        for name in chosen or [""]:
            checks.one_of("targets", name, names)
        self.width = width
        self.depth = depth
        self.self_depth = depth if self_depth is None else self_depth
        self.num_heads = num_heads
        self.dropout = dropout
        self.attention_dropout = attention_dropout
        self.embedding_dropout = embedding_dropout
        self.output_dropout = checks.rate("output_dropout", output_dropout)
        self.targets = tuple(name for name in names if name in chosen)
        self.source_level = checks.one_of("source_level", source_level, ("low", "intermediate"))
        self.causal = causal
        self.pooling = checks.one_of("pooling", pooling, POOLINGS)
        self.add_positions = add_positions

        self.projection = Projection(self.stem.widths, width, **self.part("projection"))
        if source_level == "intermediate":
            self.source_attention = self._stack("source_attention", depth, len(self._sources), width)
        self.crossmodal = self._stack("crossmodal", depth, len(self._pairs), width)
        joined = (len(names) - 1) * width
        self.self_attention = self._stack("self_attention", self.self_depth, len(self.targets), joined)
        self.finish(len(self.targets) * joined, output_dropout)

    @property
    def _targets(self) -> list[int]:
        return [index for index, name in enumerate(self.spec.streams) if name in self.targets]

    @property
    def _pairs(self) -> list[tuple[int, int]]:
        """(target, source), in the order of the crossmodal stack's groups."""
        return [(t, s) for t in self._targets for s in range(len(self.spec.streams)) if s != t]

    @property
    def _sources(self) -> list[int]:
        return sorted({source for _, source in self._pairs})

    def _stack(self, name: str, depth: int, groups: int, width: int) -> CrossmodalTransformer:
        stack = CrossmodalTransformer(
            self.num_heads,
            depth=depth,
            dropout=self.dropout,
            attention_dropout=self.attention_dropout,
            embedding_dropout=self.embedding_dropout,
            add_positions=self.add_positions,
            causal=self.causal,
            **self.part(name),
        )
        stack.groups = groups
        stack.build((None, None, width))
        return stack

    def fuse(self, streams: list[Stream], training: bool | None) -> Tensor:
        streams = self.projection.project(streams)
        lengths = [stream.values.shape[1] for stream in streams]
        if not all(isinstance(length, int) for length in lengths):
            usual = self.spec.lengths or self.strides
            lengths = [length // stride for length, stride in zip(usual, self.strides, strict=True)]
        classes = length_classes(lengths)
        options: dict[str, Any] = {"training": training, "aligned": self.spec.aligned}

        targets = _pack_classes(classes, {t: at_least_one_step(streams[t]) for t in self._targets})
        sources = _pack_classes(classes, {s: streams[s] for s in self._sources})
        if self.source_level == "intermediate":
            maps = self.source_attention.folded_maps()
            for index, (members, packed) in enumerate(sources):
                own = select_groups(maps, [self._sources.index(s) for s in members])
                attended = self.source_attention.encode(packed, None, maps=own, seen=(seen := watch()), **options)
                self._note("source_attention", seen, [(s, s) for s in members], streams)
                sources[index] = members, packed._replace(values=attended)

        cross_maps, self_maps = self.crossmodal.folded_maps(), self.self_attention.folded_maps()
        summaries: dict[int, Tensor] = {}
        for members, target in targets:
            results: dict[tuple[int, int], Tensor] = {}
            for others, source in sources:
                if pairs := [(t, s) for t in members for s in others if s != t]:
                    result = self.crossmodal.encode(
                        select(target, [members.index(t) for t, _ in pairs]),
                        select(source, [others.index(s) for _, s in pairs]),
                        maps=select_groups(cross_maps, [self._pairs.index(pair) for pair in pairs]),
                        seen=(seen := watch()),
                        **options,
                    )
                    self._note("attention", seen, pairs, streams)
                    results.update(zip(pairs, ops.unstack(result), strict=True))
            joined = ops.concatenate([results[pair] for pair in sorted(results)])
            shape = (len(members), self.fused_width // len(self.targets), *ops.shape(joined)[1:])
            summary = self.self_attention.encode(
                target._replace(values=ops.reshape(joined, shape)),
                None,
                maps=select_groups(self_maps, [self._targets.index(t) for t in members]),
                pooling=None if self.spec.per_step else self.pooling,
                seen=(seen := watch()),
                **options,
            )
            self._note("self_attention", seen, [(t, t) for t in members], streams)
            summaries.update(zip(members, ops.unstack(summary), strict=True))
        return side_by_side(ops.stack([summaries[t] for t in self._targets]))

    def _note(self, kind: str, seen: Seen | None, pairs: list[tuple[int, int]], streams: list[Stream]) -> None:
        """Notes the attention of a stack's groups, which are these (target, source) pairs."""
        if not seen:
            return
        names = list(self.spec.streams)
        for group, (t, s) in enumerate(pairs):
            rows = step_axis([names[t]], [at_least_one_step(streams[t])])
            columns = rows if kind == "self_attention" else step_axis([names[s]], [streams[s]])
            about = (names[t],) if s == t else (names[t], names[s])
            note((kind, *about), by_block(seen, "attention", group), rows, columns)

    def activations(self, lengths: list[int]) -> int:
        padded = {s: max(lengths[m] for m in members) for members in length_classes(lengths) for s in members}
        total = sum(self.crossmodal.activations(padded[t], padded[s]) for t, s in self._pairs)
        if self.source_level == "intermediate":
            total += sum(self.source_attention.activations(padded[s], padded[s]) for s in self._sources)
        return total + sum(self.self_attention.activations(padded[t], padded[t]) for t in self._targets)


def _pack_classes(classes: list[list[int]], streams: dict[int, Stream]) -> list[tuple[list[int], Packed]]:
    present = [[index for index in members if index in streams] for members in classes]
    return [(members, pack([streams[index] for index in members])) for members in present if members]


_CHOICES: Choices = {
    "width": (32, 16, 48),
    "depth": (1, 2),
    "num_heads": (4, 2),
    "kernel_size": (3, 1, 5),
    "dropout": (0.1, 0.0, 0.2, 0.3),
    "embedding_dropout": (0.1, 0.0, 0.25),
}


@register(Recipe(), _CHOICES)
def mult(data: Data = None, **options: Any) -> MulT:
    """Builds a compiled `MulT` for a dataset, or for a dict of stream widths."""
    return build(MulT, data, **options)
