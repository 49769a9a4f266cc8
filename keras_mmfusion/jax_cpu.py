"""What JAX needs on a CPU, to compile soon and to reuse its scratch memory."""

import os
from collections.abc import Callable
from typing import Any

import keras

from keras_mmfusion.allocator import can_keep_memory


def compute_in_calling_thread() -> None:
    """glibc keeps blocks of over 64 MiB only for the main thread. Once JAX has computed anything, this does nothing."""
    if keras.backend.backend() == "jax" and can_keep_memory():
        import jax

        jax.config.update("jax_cpu_enable_async_dispatch", False)


def is_jax_on_cpu() -> bool:
    if keras.backend.backend() != "jax":
        return False
    import jax

    return jax.default_backend() == "cpu"


def jit(step: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    import jax

    if not is_jax_on_cpu():
        return jax.jit(step, **options)
    # LLVM's further passes take as long again, and the result runs no faster.
    stated = "optimization_level" in os.environ.get("XLA_FLAGS", "")
    return jax.jit(step, compiler_options={} if stated else {"xla_backend_optimization_level": 1}, **options)
