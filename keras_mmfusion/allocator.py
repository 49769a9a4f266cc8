"""Keeps freed memory for the next step. glibc returns large blocks to the system, which must then page them in anew."""

import ctypes
import os
import platform
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

# The numbers of mallopt's settings, from malloc.h.
_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_KEEP_ALL = {_MMAP_MAX: 0, _TRIM_THRESHOLD: 2**31 - 1}
# The settings that glibc reaches by itself, once a program has freed a block of 32 MiB.
_USUAL = {_MMAP_MAX: 65536, _MMAP_THRESHOLD: 2**25, _TRIM_THRESHOLD: 2**26}

_lock = threading.Lock()
_users = 0


@cache
def _glibc() -> ctypes.CDLL | None:
    """None for another C library, and where the user has tuned this one."""
    tuned = any(name.startswith("MALLOC_") for name in os.environ) or "malloc" in os.environ.get("GLIBC_TUNABLES", "")
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" and not tuned else None


def can_keep_memory() -> bool:
    return _glibc() is not None


def _count_user(change: int) -> None:
    global _users
    with _lock:
        _users += change
        if (glibc := _glibc()) and _users == max(change, 0):
            for setting, value in (_KEEP_ALL if _users else _USUAL).items():
                glibc.mallopt(setting, value)


@contextmanager
def keeping_freed_memory(trim: bool = False) -> Iterator[None]:
    """`trim` then gives back all that is free. Without it, glibc keeps what it usually does."""
    _count_user(1)
    try:
        yield
    finally:
        _count_user(-1)
        if trim and not _users and (glibc := _glibc()):
            glibc.malloc_trim(0)
