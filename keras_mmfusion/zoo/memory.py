"""Refuses training that cannot fit in memory, and says what would."""

from collections.abc import Callable
from pathlib import Path

import keras
import psutil

_BYTES_PER_NUMBER = 4
# With its gradient, Adam's moments and temporaries, and the copies that are averaged, kept as the best and written out.
BYTES_PER_WEIGHT = 12 * _BYTES_PER_NUMBER
# A container's limit, under cgroups 2 and 1. The first says "max" where there is none.
_LIMIT_FILES = (Path("/sys/fs/cgroup/memory.max"), Path("/sys/fs/cgroup/memory/memory.limit_in_bytes"))


def device_memory() -> int:
    """The bytes of the GPU where the backend reports them, and otherwise those of the machine or its container."""
    backend = keras.backend.backend()
    if backend == "torch":
        import torch

        if torch.cuda.is_available():
            return torch.cuda.mem_get_info()[1]
    elif backend == "jax":
        import jax

        if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
            return limit
    limits = [path.read_text().strip() for path in _LIMIT_FILES if path.is_file()]
    return min([psutil.virtual_memory().total, *(int(limit) for limit in limits if limit.isdigit())])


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
