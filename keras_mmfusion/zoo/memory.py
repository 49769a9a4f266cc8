"""Refuses training that cannot fit in memory, and says what would."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import keras
import psutil

from keras_mmfusion.jax_cpu import compute_in_calling_thread

_BYTES_PER_NUMBER = 4
# With its gradient, Adam's moments and temporaries, and the copies that are averaged, kept as the best and written out.
BYTES_PER_WEIGHT = 12 * _BYTES_PER_NUMBER
_CPU_PART = 640 * 2**20
_TENSORFLOW_GPU_PART = 4 * 2**30
# A container's limit, under cgroups 2 and 1. The first says "max" where there is none.
_LIMIT_FILES = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def _gpu_memory() -> int | None:
    """Where the backend has a GPU and reports its bytes."""
    backend = keras.backend.backend()
    if backend == "torch":
        import torch

        return torch.cuda.get_device_properties().total_memory if torch.cuda.is_available() else None
    if backend == "jax":
        import jax

        compute_in_calling_thread()  # asking for the devices starts JAX
        return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    return None


def device_memory() -> int:
    """The bytes of the GPU where the backend reports them, and otherwise those of the machine or its container."""
    limits = [path.read_text().strip() for path in _LIMIT_FILES if path.is_file()]
    return _gpu_memory() or min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])


@cache
def numbers_at_once() -> int:
    """The activations beyond which a batch is better taken in parts. A GPU is fast only when it has much to do."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        if tf.config.get_visible_devices("GPU"):
            return _TENSORFLOW_GPU_PART // _BYTES_PER_NUMBER
    return ((_gpu_memory() or 0) // 2 or _CPU_PART) // _BYTES_PER_NUMBER


def check_fits(
    activations: Callable[[list[int]], int],
    weights: int,
    batch_size: int,
    lengths: dict[str, int],
    strides: tuple[int, ...],
) -> None:
    """`activations` maps the streams' lengths after their strides to the numbers kept for one sample."""

    def sample_bytes(strides: tuple[int, ...]) -> int:
        steps = [-(-length // stride) for length, stride in zip(lengths.values(), strides, strict=True)]
        return _BYTES_PER_NUMBER * activations(steps)

    needed, available = batch_size * sample_bytes(strides), device_memory() - weights * BYTES_PER_WEIGHT
    if available <= 0:
        raise ValueError(
            f"Training {weights:,} weights needs about {weights * BYTES_PER_WEIGHT / 2**30:.0f} GiB, but there are "
            f"{device_memory() / 2**30:.0f} GiB. Use a smaller `width`, or a model such as gramformer."
        )
    if needed <= available:
        return
    # Suggestions leave half of the memory for the data and the backend.
    remedies: list[str] = []
    limit = max(lengths.values())
    while limit > 1 and not remedies:
        limit //= 2
        wider = tuple(
            max(stride, -(-length // limit)) for length, stride in zip(lengths.values(), strides, strict=True)
        )
        if 2 * batch_size * sample_bytes(wider) <= available:
            remedies.append(f"strides={dict(zip(lengths, wider, strict=True))}")
    if rows := available // (2 * sample_bytes(strides)):
        remedies.append(f"batch_size={rows} with gradient_accumulation_steps={-(-batch_size // rows)}")
    raise ValueError(
        f"Training on batches of {batch_size} with lengths {lengths} needs about {needed / 2**30:.0f} GiB, but "
        f"there are {available / 2**30:.0f} GiB. This would fit: {', or '.join(remedies) or 'a smaller model'}."
    )
