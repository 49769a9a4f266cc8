"""Lets a command reuse what JAX compiled for an earlier one."""

import os
import sys
from contextlib import suppress
from pathlib import Path

_MOST_BYTES = 2**29


def use_compile_cache() -> None:
    """JAX reads these settings on import. A user's own choice of folder stands, and an empty one turns it off."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ or "keras" in sys.modules:
        return
    with suppress(OSError, RuntimeError):  # with no home to write in, it compiles each time
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "keras_mmfusion", "compiled")
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # The files are machine code, so nobody else may be able to write them.
        if os.name == "posix" and (folder.stat().st_uid != os.getuid() or folder.stat().st_mode & 0o022):
            return
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder)
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(_MOST_BYTES))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
