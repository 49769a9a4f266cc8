"""The limits of size, past which data is refused before it is read."""

from contextlib import suppress
from pathlib import Path

import psutil

MAX_SAMPLES = 10_000_000
MAX_LINE_BYTES = 2**24
MAX_FILES = 2_000_000
# An archive that grows more than this many times, to more than a gigabyte, is mostly padding or is damaged.
MAX_EXPANSION = 100
GB = 2**30
CONVERT = "`mmfusion convert` reads logs and folders of files in little memory."


def memory_cap(stated_gb: float | None) -> float:
    """Bytes: as stated, or half of what the machine, the container and the process's own limit leave."""
    if stated_gb is not None:
        return stated_gb * GB
    room = [psutil.virtual_memory().available]
    with suppress(OSError, ValueError):
        room.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    if hasattr(psutil, "RLIMIT_AS") and (limit := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
        room.append(limit - psutil.Process().memory_info().vms)
    return min(room) / 2


def check_memory(needed: float, cap: float, what: str, advice: str = "") -> None:
    if needed > cap:
        raise ValueError(
            f"{what} would take {needed / GB:.3g} GB of memory, but the limit is {cap / GB:.3g} GB. "
            f"`max_memory` (--max-memory) sets it, in GB. {advice}".strip()
        )


def check_archive(path: Path, stated_gb: float | None) -> None:
    """For a zip file that is unpacked in memory."""
    import zipfile

    with zipfile.ZipFile(path) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())
    usual = max(GB, MAX_EXPANSION * path.stat().st_size) if stated_gb is None else float("inf")
    check_memory(unpacked, min(usual, memory_cap(stated_gb)), f"Unpacked, '{path}'")
