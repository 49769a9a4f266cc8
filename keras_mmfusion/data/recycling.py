"""Reuses the memory of large batches."""

import math
import weakref
from collections import deque
from contextlib import suppress

import numpy as np

_SMALL = 2**16


class Recycler:
    """Makes float32 zeros in the memory of earlier arrays, once nothing refers to those any more.

    The first touch of fresh memory takes several times as long as copying a batch into it.
    """

    def __init__(self, most: int) -> None:
        self._free: deque[np.ndarray] = deque(maxlen=most)

    def __call__(self, shape: tuple[int, ...]) -> np.ndarray:
        size = math.prod(shape)
        if size < _SMALL:
            return np.zeros(shape, "float32")
        memory = self._take(size)
        # Made from a buffer, this array is the base of every view and tensor of it, and so outlives them all.
        flat = np.frombuffer(memory.data, "float32", size)
        weakref.finalize(flat, self._free.append, memory)
        flat.fill(0)
        return flat.reshape(shape)

    def _take(self, size: int) -> np.ndarray:
        with suppress(IndexError):  # another thread took the last one
            for _ in range(len(self._free)):
                memory = self._free.popleft()
                if size <= len(memory) <= 1.5 * size:
                    return memory
                self._free.append(memory)
        return np.empty(size, "float32")
