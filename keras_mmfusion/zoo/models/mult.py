"""MulT, the Multimodal Transformer (Tsai et al., ACL 2019, arXiv:1906.00295)."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.layers.base import serializable
from keras_mmfusion.layers.crossmodal_transformer import CrossmodalTransformer
from keras_mmfusion.layers.inner.projection import Projection
from keras_mmfusion.layers.transformer_base import POOLINGS, select_groups, side_by_side
from keras_mmfusion.ops.masks import Stream, Tensor, at_least_one_step
from keras_mmfusion.ops.notes import Seen, by_block, note, step_axis, watch
from keras_mmfusion.ops.packed import Packed, pack, select
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.building import Data, build
from keras_mmfusion.zoo.pairwise import check_pairs_fit, usual_width
from keras_mmfusion.zoo.registry import Choices, Recipe, register
from keras_mmfusion.zoo.transformer_model import TransformerModel

# Padding is cheaper than a separate set of operations: always up to the first number of extra steps, and up to the
# second if it at most doubles a stream.
_CHEAP_PADDING = 12
_MOST_PADDING = 32
# Streams of similar length: their places, and their values as the groups of one tensor.
Classes = list[tuple[list[int], Packed]]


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
class MulT(TransformerModel):
    """Every target stream attends to every other stream, and then to itself.

    Args:
        width: The width that every stream is projected to. The default is 32, or 16 for more than three streams.
        depth: The blocks of each crossmodal stack.
        self_depth: The blocks of each self-attention stack. The default is `depth`.
        targets: The names of the streams that attend. The default is all.
        source_level: "low" attends to a source's embedded features; "intermediate" to its self-attended ones.
        causal: The authors' future mask. With unequal lengths it does not hide the future.
        pooling: Read out each target's "last" real step, or the "mean" of its real steps.
        add_positions: Whether stacks add sinusoidal positions.
        **kwargs: See `TransformerModel` and `FusionModel`.
    """

    stream_options = ("targets",)
    predicts_steps = True

    def __init__(
        self,
        spec: Spec,
        *,
        width: int | None = None,
        depth: int = 1,
        self_depth: int | None = None,
        targets: Sequence[str] | None = None,
        source_level: str = "low",
        causal: bool = False,
        pooling: str = "mean",
        add_positions: bool = True,
        **kwargs: Any,
    ) -> None:
        width = usual_width(spec) if width is None else width
        super().__init__(spec, width=width, depth=depth, **kwargs)
        self.self_depth = depth if self_depth is None else self_depth
        self.targets = _targets(spec, targets)
        self.source_level = checks.one_of("source_level", source_level, ("low", "intermediate"))
        self.causal = causal
        self.pooling = checks.one_of("pooling", pooling, POOLINGS)
        self.add_positions = add_positions

        self.projection = Projection(self.stem.widths, width, **self.part("projection"))
        if source_level == "intermediate":
            self.source_attention = self._stack("source_attention", depth, len(self._sources), width)
        self.crossmodal = self._stack("crossmodal", depth, len(self._pairs), width)
        joined = (len(spec.streams) - 1) * width
        self.self_attention = self._stack("self_attention", self.self_depth, len(self.targets), joined)
        self.finish(len(self.targets) * joined, self.output_dropout)

    @classmethod
    def check_size(cls, spec: Spec, options: Mapping[str, Any]) -> None:
        targets = len(_targets(spec, options.get("targets")))
        check_pairs_fit("MulT", spec, options.get("width"), targets, ", or name a few `targets`")

    @classmethod
    def stream_groups(cls, spec: Spec, options: Mapping[str, Any]) -> dict[str, list[tuple[str, ...]]]:
        return {"crossmodal": [(t, s) for t in options["targets"] for s in spec.streams if s != t]}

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
        return self.grouped_stack(
            name, groups, width, depth=depth, add_positions=self.add_positions, causal=self.causal
        )

    def fuse(self, streams: list[Stream], training: bool | None) -> Tensor:
        """The paper's three steps. Each runs streams of similar length together, as the groups of one stack."""
        streams = self.projection.project(streams)
        classes = length_classes(self._lengths(streams))
        targets = _pack_classes(classes, {t: at_least_one_step(streams[t]) for t in self._targets})
        sources = _pack_classes(classes, {s: streams[s] for s in self._sources})
        if self.source_level == "intermediate":
            sources = self._attend_within_sources(sources, streams, training)
        attended = self._attend_across(targets, sources, streams, training)
        summaries = self._attend_within_targets(targets, attended, streams, training)
        return side_by_side(ops.stack([summaries[t] for t in self._targets]))

    def _lengths(self, streams: list[Stream]) -> list[int]:
        """This batch's, or the usual ones where they are known only at run time."""
        lengths = [stream.values.shape[1] for stream in streams]
        if all(isinstance(length, int) for length in lengths):
            return lengths
        return [usual // stride for usual, stride in zip(self.spec.lengths or self.strides, self.strides, strict=True)]

    def _attend_within_sources(self, sources: Classes, streams: list[Stream], training: bool | None) -> Classes:
        maps, results = self.source_attention.folded_maps(), []
        for members, source in sources:
            own = select_groups(maps, [self._sources.index(s) for s in members])
            values = self.source_attention.encode(
                source, None, training, maps=own, aligned=self.spec.aligned, seen=(seen := watch())
            )
            self._note("source_attention", seen, [(s, s) for s in members], streams)
            results.append((members, source._replace(values=values)))
        return results

    def _attend_across(
        self, targets: Classes, sources: Classes, streams: list[Stream], training: bool | None
    ) -> dict[tuple[int, int], Tensor]:
        """What each target finds in each source, [width, batch, steps], by (target, source)."""
        maps, results = self.crossmodal.folded_maps(), dict[tuple[int, int], Tensor]()
        for (members, target), (others, source) in product(targets, sources):
            if pairs := [(t, s) for t in members for s in others if s != t]:
                found = self.crossmodal.encode(
                    select(target, [members.index(t) for t, _ in pairs]),
                    select(source, [others.index(s) for _, s in pairs]),
                    training,
                    maps=select_groups(maps, [self._pairs.index(pair) for pair in pairs]),
                    aligned=self.spec.aligned,
                    seen=(seen := watch()),
                )
                self._note("attention", seen, pairs, streams)
                results |= dict(zip(pairs, ops.unstack(found), strict=True))
        return results

    def _attend_within_targets(
        self, targets: Classes, attended: dict[tuple[int, int], Tensor], streams: list[Stream], training: bool | None
    ) -> dict[int, Tensor]:
        """By target: all that it found, side by side, through self-attention and the pooling."""
        maps, results = self.self_attention.folded_maps(), dict[int, Tensor]()
        for members, target in targets:
            joined = ops.concatenate([attended[pair] for pair in self._pairs if pair[0] in members])
            shape = (len(members), self.fused_width // len(self.targets), *ops.shape(joined)[1:])
            summary = self.self_attention.encode(
                target._replace(values=ops.reshape(joined, shape)),
                None,
                training,
                maps=select_groups(maps, [self._targets.index(t) for t in members]),
                aligned=self.spec.aligned,
                pooling=None if self.spec.per_step else self.pooling,
                seen=(seen := watch()),
            )
            self._note("self_attention", seen, [(t, t) for t in members], streams)
            results |= dict(zip(members, ops.unstack(summary), strict=True))
        return results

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


def _targets(spec: Spec, stated: Sequence[str] | None) -> tuple[str, ...]:
    chosen = list(spec.streams) if stated is None else [stated] if isinstance(stated, str) else list(stated)
    for name in chosen or [""]:
        checks.one_of("targets", name, spec.streams)
    return tuple(name for name in spec.streams if name in chosen)


def _pack_classes(classes: list[list[int]], streams: dict[int, Stream]) -> Classes:
    present = [[index for index in members if index in streams] for members in classes]
    return [(members, pack([streams[index] for index in members])) for members in present if members]


def _choices(spec: Spec) -> Choices:
    return {
        "width": list(dict.fromkeys([usual_width(spec), 16, 32, 48])),
        "depth": (1, 2),
        "num_heads": (4, 2),
        "dropout": (0.1, 0.0, 0.2, 0.3),
        "embedding_dropout": (0.1, 0.0, 0.25),
    }


@register(Recipe(), _choices)
def mult(data: Data = None, **options: Any) -> MulT:
    """Builds a compiled `MulT` for a dataset, or for a dict of stream widths."""
    return build(MulT, data, **options)
