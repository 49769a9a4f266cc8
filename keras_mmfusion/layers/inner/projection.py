"""The convolutions that bring every stream to one width."""

from collections.abc import Sequence
from typing import Any

from keras_mmfusion.layers.base import MapLayer, glorot, matmul
from keras_mmfusion.ops.masks import Stream


class Projection(MapLayer):
    """A matmul without bias over each stream's windows."""

    def __init__(self, input_widths: Sequence[int], width: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.input_widths = input_widths
        self.width = width
        self.stream_kernels = [
            self.add_weight(shape=(size, width), initializer=glorot(size, size), name=f"kernel_{index}")
            for index, size in enumerate(input_widths)
        ]
        self.built = True

    def project(self, streams: Sequence[Stream]) -> list[Stream]:
        return [
            Stream(matmul(stream.values, self.read(kernel)), stream.mask)
            for stream, kernel in zip(streams, self.stream_kernels, strict=True)
        ]
