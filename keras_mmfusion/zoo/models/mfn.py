"""MFN, the Memory Fusion Network (Zadeh et al., AAAI 2018, arXiv:1802.00927)."""

from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_mmfusion import checks
from keras_mmfusion.layers.base import serializable
from keras_mmfusion.layers.delta_memory_attention import DeltaMemoryAttention
from keras_mmfusion.layers.multi_view_gated_memory import MultiViewGatedMemory
from keras_mmfusion.layers.parallel_lstms import after_each_step, built_lstms
from keras_mmfusion.ops.masks import Stream, Tensor, union
from keras_mmfusion.ops.notes import StepAxis, note, step_axis, watch
from keras_mmfusion.spec import Spec
from keras_mmfusion.zoo.building import Data, build
from keras_mmfusion.zoo.fusion_model import PerStream
from keras_mmfusion.zoo.recurrent_model import RecurrentModel
from keras_mmfusion.zoo.registry import Choices, Recipe, register


@serializable
class MFN(RecurrentModel):
    """An LSTM for each stream, and a gated memory of the attended changes in their cell states.

    Args:
        width: The units of each stream's LSTM: one number, or a dict by stream.
        memory_units: The width of the memory.
        hidden_units: The hidden width of the small networks: one number, or one each for
            (attention, proposal, retain gate, update gate, head).
        dropout: The dropout rate on those hidden layers.
        delta: If False, the attention sees only the current cell states.
        memory: If False, there is no attention and no memory: only the LSTMs.
        gates_see_memory: As for `MultiViewGatedMemory`.
        **kwargs: See `FusionModel`.
    """

    predicts_steps = True

    def __init__(
        self,
        spec: Spec,
        *,
        width: PerStream = 32,
        memory_units: int = 64,
        hidden_units: int | Sequence[int] = 64,
        dropout: float = 0.2,
        delta: bool = True,
        memory: bool = True,
        gates_see_memory: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(spec, **kwargs)
        sizes = hidden_units if isinstance(hidden_units, Sequence) else [hidden_units] * 5
        if len(sizes) != 5:
            raise ValueError(f"`hidden_units` must be one number or five, but is {hidden_units}.")
        self.width = spec.per_stream("width", width, default=32)
        self.memory_units = checks.positive("memory_units", memory_units)
        self.hidden_units = tuple(checks.positive("hidden_units", size) for size in sizes)
        self.dropout = checks.rate("dropout", dropout)
        self.delta = delta
        self.memory = checks.flag("memory", memory)
        self.gates_see_memory = gates_see_memory

        self.add_aligner(self.stem.widths)
        self.lstms = built_lstms(self.stem.widths, self.width, **self.part("lstms"))
        cells = (None, None, sum(self.width))
        if memory:
            self.attention = DeltaMemoryAttention(sizes[0], dropout=dropout, delta=delta, **self.part("attention"))
            self.attention.build(cells)
            self.cell = MultiViewGatedMemory(
                memory_units,
                hidden_units=sizes[1:4],
                dropout=dropout,
                gates_see_memory=gates_see_memory,
                **self.part("memory"),
            )
            self.cell.build(self.attention.compute_output_shape(cells)[1:])
        self.finish(sum(self.width) + (memory_units if memory else 0), dropout, sizes[4])

    def initial_state(self, batch: Tensor) -> list[Tensor]:
        """The LSTMs' cell and hidden states and, if there is one, the memory."""
        memory = [ops.zeros((batch, self.memory_units), self.compute_dtype)] if self.memory else []
        return [*self.lstms.initial_state(batch), *memory]

    def advance(self, streams: list[Stream], state: list[Tensor], training: bool | None) -> tuple[Tensor, list[Tensor]]:
        """Runs aligned streams on from a state. Returns the fused vector and the new state."""
        # The LSTMs never read the memory, so all between the two loops runs over every step at once.
        per_step = self.spec.per_step
        record = ("cell", "hidden") if per_step else ("cell",)
        (cells, *hiddens), hidden, lstm_state = self.lstms.run(streams, state[:2], record=record)
        hidden = after_each_step(hiddens[0]) if per_step else hidden
        if not self.memory:
            return hidden, lstm_state
        attended, weights = self.attention.attend(cells[:-1], cells[1:], training)
        real = union([stream.mask for stream in streams])
        memory, memory_state = self.cell.run(attended, real, state[2], training, per_step)
        if watch() is not None:
            axis = step_axis(list(self.spec.streams), streams)
            self._note_attention(weights, axis)
            self.cell.take_notes(attended, state[2], axis)
        return ops.concatenate([hidden, memory], axis=-1), [*lstm_state, memory_state]

    def _note_attention(self, weights: Tensor, axis: StepAxis) -> None:
        """Each stream's part, [batch, (previous and) current state, units, steps]."""
        weights = ops.reshape(weights, (*ops.shape(weights)[:2], -1, sum(self.width)))
        for name, part in zip(self.spec.streams, self.lstms.separate(weights), strict=True):
            note(("delta_attention", name), ops.transpose(part, (1, 2, 3, 0)), axis)

    def fuse(self, streams: list[Stream], training: bool | None) -> Tensor:
        streams = self.common_steps(streams, training)
        return self.advance(streams, self.initial_state(ops.shape(streams[0].values)[0]), training)[0]

    def activations(self, lengths: list[int]) -> int:
        per_step = 3 * sum(self.stem.widths) + 40 * len(self.width) * max(self.width) + 12 * self.memory_units
        return max(lengths) * per_step


_CHOICES: Choices = {
    "width": (32, 16, 64),
    "memory_units": (64, 32, 128),
    "hidden_units": (64, 32, 128),
    "dropout": (0.2, 0.0, 0.1, 0.4),
}


@register(Recipe(learning_rate=6e-3), _CHOICES)
def mfn(data: Data = None, **options: Any) -> MFN:
    """Builds a compiled `MFN` for a dataset, or for a dict of stream widths."""
    return build(MFN, data, **options)
