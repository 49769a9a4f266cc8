"""MISA's encoder: for each stream, two bidirectional LSTMs with a norm between them."""

from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_mmfusion.layers.base import MapLayer, serializable
from keras_mmfusion.layers.parallel_lstms import built_lstms
from keras_mmfusion.ops.masks import Stream, Tensor
from keras_mmfusion.ops.packed import normalize
from keras_mmfusion.ops.timing import pad_together


@serializable
class BidirectionalEncoder(MapLayer):
    """Both directions of all streams run in one loop: stream m's are LSTMs 2m and 2m + 1."""

    def __init__(self, input_widths: Sequence[int], units: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.input_widths = input_widths
        self.units = units
        widths, sizes = ([size for size in each for _ in range(2)] for each in (input_widths, units))
        self.lower = built_lstms(widths, sizes, name="lower", dtype=self.dtype_policy)
        self.upper = built_lstms([2 * size for size in sizes], sizes, name="upper", dtype=self.dtype_policy)
        for index, size in enumerate(units):
            self.add_map(f"norm_{index}", (2 * size,), (2 * size,), "ones")
        self.built = True

    def final_states(self, streams: Sequence[Stream]) -> list[Tensor]:
        """For each stream, [batch, 4 units]: the lower LSTM's two, and then the upper one's."""
        streams = pad_together(streams)
        every_step = self.lower.summarize(both_ways(streams), per_step=True)
        states, between = self.lower.separate(every_step), []
        for index, (stream, norm) in enumerate(zip(streams, self.read_maps().values(), strict=True)):
            joined = ops.concatenate([states[2 * index], ops.flip(states[2 * index + 1], 1)], axis=-1)
            normed = ops.reshape(normalize(ops.reshape(joined, (-1, joined.shape[2]))), ops.shape(joined))
            between.append(Stream(normed * norm.kernel + norm.bias, stream.mask))
        lower = self.lower.separate(every_step[:, -1])
        upper = self.upper.separate(self.upper.summarize(both_ways(between)))
        return [ops.concatenate([*lower[at : at + 2], *upper[at : at + 2]], axis=-1) for at in range(0, len(lower), 2)]


def both_ways(streams: Sequence[Stream]) -> list[Stream]:
    """Each stream, and then its reverse. In that the padding comes first, where an LSTM skips it."""
    reverses = [Stream(*(None if part is None else ops.flip(part, 1) for part in stream)) for stream in streams]
    return [way for ways in zip(streams, reverses, strict=True) for way in ways]
