"""The pre-norm stack that MulT and GRAMformer share, around either kind of attention."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import keras
from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.layers.attention_base import AttentionBase, per_block
from keras_mmfusion.layers.base import MapLayer, Maps, Shape
from keras_mmfusion.ops.attention import Pairing, pair
from keras_mmfusion.ops.dropout import SharedDropout, no_dropout
from keras_mmfusion.ops.masks import Tensor, last_real
from keras_mmfusion.ops.notes import Seen, by_block
from keras_mmfusion.ops.packed import Affine, Packed, after_norm, embed, linear, normalize, unpack, weighted_steps
from keras_mmfusion.ops.timing import longest

POOLINGS = ("last", "mean")
_EXPANSION = 4


class TransformerBase(MapLayer):
    """Embedding, `depth` blocks and a final norm, for one or more groups that run as one."""

    attention: AttentionBase
    causal = False

    def __init__(
        self,
        num_heads: int,
        *,
        depth: int = 2,
        dropout: float = 0.1,
        attention_dropout: float = 0.1,
        embedding_dropout: float = 0.0,
        add_positions: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.num_heads = checks.positive("num_heads", num_heads)
        self.depth = checks.positive("depth", depth)
        self.dropout = checks.rate("dropout", dropout)
        self.attention_dropout = checks.rate("attention_dropout", attention_dropout)
        self.embedding_dropout = checks.rate("embedding_dropout", embedding_dropout)
        self.add_positions = checks.flag("add_positions", add_positions)
        self.groups = 1

    def build_blocks(self, target_shape: Shape, source_shape: Any, source_widths: Sequence[int]) -> None:
        width, stack = target_shape[-1], (self.depth, self.groups)
        if set(source_widths) != {width}:
            raise ValueError(
                f"{type(self).__name__} needs all inputs at one width, but the target has {width} and the "
                f"source {list(source_widths)}. Put a Dense or Conv1D layer in front."
            )
        self.attention.stack = stack
        self.attention.build(target_shape, source_shape)
        self.add_norm("attention_norm", stack, width)
        self.add_norm("expand_norm", stack, width)
        self.add_stacked("expand", stack, width, _EXPANSION * width)
        self.add_stacked("contract", stack, _EXPANSION * width, width)
        self.add_norm("final_norm", (1, self.groups), width)

    def folded_maps(self) -> Maps:
        """Every block's maps with the norms folded in, so that the source is normalised only once."""
        maps = self.read_maps()
        attention_norm, expand_norm = maps.pop("attention_norm"), maps.pop("expand_norm")
        maps["expand"] = after_norm(maps["expand"], expand_norm)
        for name, weights in self.attention.read_maps().items():
            maps[name] = weights if name == "output" else after_norm(weights, attention_norm)
        return maps

    def encode(
        self,
        target: Packed,
        source: Packed | None,
        training: bool | None,
        *,
        maps: Maps | None = None,
        aligned: bool = False,
        pooling: str | None = None,
        seen: Seen | None = None,
    ) -> Tensor:
        """Runs the stack. Without a source it is self-attention.

        Args:
            maps: `folded_maps()`, or some of its groups.
            pooling: One of `POOLINGS`, to get [groups, features, batch] in place of every step.
            seen: A dict that receives each block's attention weights, and what else the attention shows.
        """
        maps = dict(maps or self.folded_maps())
        (final,) = per_block({"norm": maps.pop("final_norm")})
        groups, width = target.values.shape[:2]
        pairing = pair(target, source or target, self.num_heads, self.causal, aligned)
        pairing.training, pairing.seen = bool(training), seen
        pairing.drop = self.dropout_for(pairing, width)

        x = pairing.drop(embed(target, self.add_positions), self.embedding_dropout)
        memory = None
        if source is not None:
            memory = normalize(pairing.drop(embed(source, self.add_positions), self.embedding_dropout))
        for index, block in enumerate(per_block(maps), start=1):
            normed = normalize(x)
            keys = normed if memory is None else memory
            if pooling == "last" and index == self.depth and seen is None:
                x, pairing = _last_query(x, target.mask, pairing)
                normed = normalize(x)
            x = self.run_block(block, x, normed, keys, pairing)

        x = normalize(x) * final["norm"].kernel + final["norm"].bias
        if pooling == "last":
            return x if seen is None else _last_query(x, target.mask, pairing)[0]
        x = ops.reshape(x, (groups, width, pairing.batch, pairing.queries))
        return x if pooling is None else mean_step(x, target.mask)

    def run_block(self, maps: Maps, x: Tensor, normed: Tensor, keys: Tensor, pairing: Pairing) -> Tensor:
        x = x + pairing.drop(self.attention.attend(maps, normed, keys, pairing), self.dropout)
        hidden = pairing.drop(self.activate(linear(normalize(x), maps["expand"])), self.dropout)
        return x + pairing.drop(linear(hidden, maps["contract"]), self.dropout)

    def activate(self, x: Tensor) -> Tensor:
        return ops.relu(x)

    def dropout_for(self, pairing: Pairing, width: int) -> Callable[[Tensor, float], Tensor]:
        if not (pairing.training and (self.dropout or self.attention_dropout or self.embedding_dropout)):
            return no_dropout
        sizes = [pairing.batch * width * steps for steps in (_EXPANSION * pairing.queries, pairing.keys)]
        if self.attention_dropout:
            sizes.append(self.num_heads * pairing.keys * pairing.queries)
        return SharedDropout(longest(sizes), 2 + 4 * self.depth, self.seed_generator)

    def call_packed(self, target: Packed, source: Packed | None, return_scores: bool, training: bool | None) -> Any:
        seen: Seen | None = {} if return_scores else None
        result = unpack(self.encode(target, source, training, seen=seen))
        return (result, by_block(seen, "attention")) if seen else result

    def output_spec(self, target_shape: Shape, source_shape: Shape, return_scores: bool | None) -> Any:
        result = keras.KerasTensor(target_shape, self.compute_dtype)
        scores = (target_shape[0], self.depth, self.num_heads, target_shape[1], source_shape[1])
        return (result, keras.KerasTensor(scores)) if return_scores else result

    def activations(self, queries: int, keys: int) -> int:
        """About how many numbers one sample of one group keeps for the backward pass."""
        width = self.kernels["final_norm"].shape[2]
        return self.depth * (4 * self.num_heads * queries * keys + width * (28 * queries + 6 * keys))


def select_groups(maps: Maps, groups: Sequence[int]) -> Maps:
    if list(groups) == list(range(maps["final_norm"].kernel.shape[1])):
        return maps
    index = ops.convert_to_tensor(list(groups), "int32")
    return {name: Affine(*(ops.take(part, index, axis=1) for part in weights)) for name, weights in maps.items()}


def side_by_side(groups: Tensor) -> Tensor:
    """A result of `encode` as [batch, groups * features], or as [batch, steps, groups * features]."""
    joined = ops.reshape(groups, (groups.shape[0] * groups.shape[1], *ops.shape(groups)[2:]))
    return ops.transpose(joined, (*range(1, len(joined.shape)), 0))


def _last_query(x: Tensor, mask: Tensor | None, pairing: Pairing) -> tuple[Tensor, Pairing]:
    """Only the last real step is read out, so the last block needs no other query. It sees every key."""
    x = ops.reshape(x, (x.shape[0], x.shape[1], pairing.batch, pairing.queries))
    narrow = replace(pairing, queries=1, horizon=None)
    if pairing.has_keys is not None:
        narrow.has_keys = ops.reshape(pairing.has_keys, (x.shape[0], 1, pairing.batch, -1))[..., 0]
    return x[..., -1] if mask is None else weighted_steps(x, last_real(mask)), narrow


def mean_step(x: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return ops.mean(x, axis=3)
    real = ops.cast(mask, "float32")
    return weighted_steps(x, real / ops.maximum(ops.sum(real, axis=2, keepdims=True), 1))
