"""Refuses training that cannot fit in memory, and says what would."""

from collections.abc import Callable

import keras
import psutil

_BYTES_PER_NUMBER = 4


def device_memory() -> int:
    """The bytes of the GPU where the backend reports them, and otherwise those of the machine."""
    backend = keras.backend.backend()
    if backend == "torch":
        import torch

        if torch.cuda.is_available():
            return torch.cuda.mem_get_info()[1]
    elif backend == "jax":
        import jax

        if limit := (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit"):
            return limit
    return psutil.virtual_memory().total


def check_fits(
    activations: Callable[[list[int]], int], batch_size: int, lengths: dict[str, int], strides: tuple[int, ...]
) -> None:
    """`activations` maps the streams' lengths after their strides to the numbers kept for one sample."""

    def sample_bytes(strides: tuple[int, ...]) -> int:
        steps = [-(-length // stride) for length, stride in zip(lengths.values(), strides, strict=True)]
        return _BYTES_PER_NUMBER * activations(steps)

    needed, available = batch_size * sample_bytes(strides), device_memory()
    if needed <= available:
        return
    # Suggestions leave half of the memory for the data, the weights and the backend.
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
