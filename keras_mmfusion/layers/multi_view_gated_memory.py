from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.layers.base import MapLayer, Maps, Shape, dense, glorot, serializable
from keras_mmfusion.ops.dropout import keep_mask
from keras_mmfusion.ops.finite import finite_or
from keras_mmfusion.ops.loops import scan
from keras_mmfusion.ops.masks import Tensor
from keras_mmfusion.ops.notes import StepAxis, note


@serializable
class MultiViewGatedMemory(MapLayer):
    """MFN's memory, as a cell for `keras.layers.RNN` (Zadeh et al., 2018, arXiv:1802.00927).

    With x the attended cell states, and every D being Dense, ReLU, dropout, Dense:

        u_t = sigmoid(D_retain([x; u_(t-1)])) * u_(t-1) + sigmoid(D_update([x; u_(t-1)])) * tanh(D_proposal(x))

    The output is the memory, which is also the only state. `keras.layers.RNN` skips masked steps. A non-finite input
    counts as 0.

    Args:
        units: The width of the memory.
        hidden_units: The hidden width of the three networks, or one each for (proposal, retain, update).
        dropout: The dropout rate on their hidden layers.
        gates_see_memory: True follows the authors' code. False follows the paper, whose gates see x alone.

    Example:
        >>> memory = keras.layers.RNN(mmf.layers.MultiViewGatedMemory(units=64))
        >>> tuple(memory(np.ones((2, 20, 96))).shape)
        (2, 64)
    """

    def __init__(
        self,
        units: int,
        *,
        hidden_units: int | Sequence[int] = 64,
        dropout: float = 0.0,
        gates_see_memory: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units = self.state_size = self.output_size = checks.positive("units", units)
        sizes = hidden_units if isinstance(hidden_units, Sequence) else [hidden_units] * 3
        if len(sizes) != 3:
            raise ValueError(f"`hidden_units` must be one number or three, but is {hidden_units}.")
        self.hidden_units = tuple(checks.positive("hidden_units", size) for size in sizes)
        self.dropout = checks.rate("dropout", dropout)
        self.gates_see_memory = checks.flag("gates_see_memory", gates_see_memory)

    def build(self, input_shape: Shape) -> None:
        proposal, retain, update = self.hidden_units
        self.add_dense("hidden", input_shape[-1], proposal + retain + update)
        self.add_dense("proposal", proposal, self.units)
        self.add_dense("retain", retain, self.units)
        self.add_dense("update", update, self.units)
        if self.gates_see_memory:
            shape = (self.units, retain + update)
            self.memory_kernel = self.add_weight(shape, glorot(*shape), name="memory_kernel")

    def _from_memory(self) -> Tensor | None:
        return self.read(self.memory_kernel) if self.gates_see_memory else None

    def _before_memory(self, x: Tensor, maps: Maps, seed: Any) -> list[Tensor]:
        """All that does not depend on the memory: the proposal, the gates' input and, if seeded, their dropout."""
        hidden, split = dense(x, maps["hidden"]), self.hidden_units[0]
        proposal, rest = ops.relu(hidden[..., :split]), [hidden[..., split:]]
        if seed is not None:
            keep = keep_mask(ops.shape(hidden), self.dropout, seed, hidden.dtype)
            proposal = proposal * keep[..., :split]
            rest.append(keep[..., split:])
        return [ops.tanh(dense(proposal, maps["proposal"])), *rest]

    def _gates(
        self, maps: Maps, from_memory: Tensor, memory: Tensor, hidden: Tensor, keep: Tensor = None
    ) -> tuple[Tensor, Tensor]:
        if from_memory is not None:
            hidden = hidden + memory @ from_memory
        hidden = ops.relu(hidden) if keep is None else ops.relu(hidden) * keep
        retain = ops.sigmoid(dense(hidden[:, : self.hidden_units[1]], maps["retain"]))
        update = ops.sigmoid(dense(hidden[:, self.hidden_units[1] :], maps["update"]))
        return retain, update

    def _step(self, maps: Maps, from_memory: Tensor, memory: Tensor, proposal: Tensor, *gate_inputs: Tensor) -> Tensor:
        retain, update = self._gates(maps, from_memory, memory, *gate_inputs)
        return retain * memory + update * proposal

    def call(self, inputs: Tensor, states: Any, training: bool | None = False) -> tuple[Tensor, list[Tensor]]:
        maps, (memory,) = self.read_maps(), keras.tree.flatten(states)
        # The RNN discards a masked step's result, but NaN in that step would still reach the gradients.
        inputs = finite_or(inputs, ops.zeros((), inputs.dtype))
        seed = self._step_seed(inputs, memory) if training and self.dropout else None
        memory = self._step(maps, self._from_memory(), memory, *self._before_memory(inputs, maps, seed))
        return memory, [memory]

    def run(
        self, sequence: Tensor, mask: Tensor | None, memory: Tensor, training: bool | None, per_step: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Runs over [steps, batch, features], with only the gates left inside the loop. `mask` is [batch, steps].

        Returns:
            The last memory or, with `per_step`, [batch, steps, units]; and the last memory.
        """
        maps = self.read_maps()
        weights = maps, self._from_memory()
        inputs = self._before_memory(sequence, maps, self.seed_generator if training and self.dropout else None)
        if mask is not None:
            inputs.append(ops.expand_dims(ops.transpose(ops.cast(mask, sequence.dtype), (1, 0)), -1))

        def step(state: list[Tensor], at_step: Sequence[Tensor]) -> list[Tensor]:
            if mask is None:
                return [self._step(*weights, state[0], *at_step)]
            return [ops.where(at_step[-1] > 0, self._step(*weights, state[0], *at_step[:-1]), state[0])]

        (last,), past = scan(step, [memory], inputs, history=per_step)
        return ops.transpose(past, (1, 0, 2)) if per_step else last, last

    def take_notes(self, sequence: Tensor, memory: Tensor, axis: StepAxis) -> None:
        """Notes the gates and the memory [batch, units, steps] of an inference `run` with these arguments."""
        # Nothing can be noted inside a compiled loop, so the gates come afterwards, from the memory before each step.
        after, _ = self.run(sequence, axis.real, memory, training=False, per_step=True)
        before = ops.concatenate([ops.expand_dims(memory, 1), after[:, :-1]], axis=1)
        maps = self.read_maps()
        _, hidden = self._before_memory(ops.transpose(sequence, (1, 0, 2)), maps, None)
        gates = self._gates(maps, self._from_memory(), *(ops.reshape(x, (-1, x.shape[-1])) for x in (before, hidden)))
        for name, values in zip(("retain_gate", "update_gate", "memory"), (*gates, after), strict=True):
            note((name,), ops.transpose(ops.reshape(values, ops.shape(after)), (0, 2, 1)), axis)

    def _step_seed(self, inputs: Tensor, memory: Tensor) -> Any:
        if keras.backend.backend() != "jax":
            return self.seed_generator
        # JAX cannot advance a seed inside the RNN's loop, so the step's own numbers vary it.
        state = self.seed_generator.state.value
        mass = sum(ops.sum(ops.abs(ops.cast(x, "float32"))) for x in (inputs, memory))
        return state + ops.cast(ops.mod(mass * 4096, 2.0**24), state.dtype)

    def get_initial_state(self, batch_size: Any = None) -> list[Tensor]:
        if self.dropout and keras.backend.backend() == "jax":
            self.seed_generator.next()
        return [ops.zeros((batch_size, self.units), self.compute_dtype)]

    def compute_output_shape(self, input_shape: Shape, states_shape: Any = None) -> Any:
        shape = (input_shape[0], self.units)
        return shape, [shape]
