"""The blocks of MISA and MMML, which normalise after each residual branch, where MulT's do before it."""

from typing import Any

from keras import ops

from keras_mmfusion.layers.attention_base import per_block
from keras_mmfusion.layers.base import MapLayer, serializable
from keras_mmfusion.layers.crossmodal_attention import CrossmodalAttention
from keras_mmfusion.ops.attention import Pairing, pair
from keras_mmfusion.ops.dropout import SharedDropout
from keras_mmfusion.ops.masks import Tensor
from keras_mmfusion.ops.packed import Affine, Packed, linear, normalize, tokens
from keras_mmfusion.ops.timing import longest


@serializable
class PostNormTransformer(MapLayer):
    """A stack for each group. With R(x, g) = norm(x + dropout(g)), a block is

        x = R(x, Attention(x, others));  x = R(x, Attention(x, x));  x = R(x, W_2 relu(W_1 x))

    where `others` is all other groups' steps as they entered the block. One group alone skips that first part.
    """

    def __init__(
        self,
        groups: int,
        width: int,
        hidden_units: int,
        *,
        num_heads: int,
        depth: int,
        dropout: float,
        attention_dropout: float,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.groups = groups
        self.width = width
        self.hidden_units = hidden_units
        self.num_heads = num_heads
        self.depth = depth
        self.dropout = dropout
        self.attention_dropout = attention_dropout
        stack, shape = (depth, groups), (None, None, width)
        self.attentions = {}
        for name in ("across", "within") if groups > 1 else ("within",):
            attention = CrossmodalAttention(num_heads, dropout=attention_dropout, name=name, dtype=self.dtype_policy)
            attention.stack = stack
            attention.build(shape, shape)
            self.attentions[name] = attention
            self.add_norm(f"{name}_norm", stack, width)
        self.add_stacked("expand", stack, width, hidden_units)
        self.add_stacked("contract", stack, hidden_units, width)
        self.add_norm("contract_norm", stack, width)
        self.built = True

    def encode(self, packed: Packed, training: bool | None) -> Tensor:
        """From [groups, width, batch, steps] to the same."""
        shape = ops.shape(packed.values)
        pairings = {"within": pair(packed, packed, self.num_heads)}
        if self.groups > 1:
            mask = None if packed.mask is None else self._others(ops.cast(packed.mask, "int32")) > 0
            pairings["across"] = pair(packed, Packed(self._others(packed.values), mask), self.num_heads)
        if training:
            self._add_dropout(list(pairings.values()))

        def add(x: Tensor, branch: Tensor, norm: Affine) -> Tensor:
            return normalize(x + pairings["within"].drop(branch, self.dropout)) * norm.kernel + norm.bias

        x = tokens(packed.values)
        attention_maps = {name: per_block(attention.read_maps()) for name, attention in self.attentions.items()}
        for index, maps in enumerate(per_block(self.read_maps())):
            for name, attention in self.attentions.items():
                source = tokens(self._others(ops.reshape(x, shape))) if name == "across" else x
                found = attention.attend(attention_maps[name][index], x, source, pairings[name])
                x = add(x, found, maps[f"{name}_norm"])
            x = add(x, linear(ops.relu(linear(x, maps["expand"])), maps["contract"]), maps["contract_norm"])
        return ops.reshape(x, shape)

    def _others(self, x: Tensor) -> Tensor:
        """For each group, all the others, joined along the last axis."""
        return ops.concatenate([ops.concatenate([x[turn:], x[:turn]]) for turn in range(1, self.groups)], axis=-1)

    def _add_dropout(self, pairings: list[Pairing]) -> None:
        sizes = [size for x in pairings for size in (x.batch * self.width * x.queries, x.heads * x.keys * x.queries)]
        drop = SharedDropout(longest(sizes), 5 * self.depth, self.seed_generator)
        for pairing in pairings:
            pairing.training, pairing.drop = True, drop

    def activations(self, steps: int) -> int:
        """About how many numbers one sample keeps for the backward pass."""
        per_step = self.groups * (4 * self.num_heads * steps + 6 * self.width) + 24 * self.width + 3 * self.hidden_units
        return self.depth * self.groups * steps * per_step
