"""What this process may use of the machine."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def reuse_freed_memory(megabytes: int) -> None:
    """Have glibc keep this much freed memory. Otherwise every step pays to fault the same pages in again."""
    if os.name == "posix" and platform.libc_ver()[0] == "glibc":
        library = ctypes.CDLL(None)
        library.mallopt(_M_TRIM_THRESHOLD, megabytes * 2**20)
        library.mallopt(_M_MMAP_THRESHOLD, 32 * 2**20)


def cores() -> int:
    """The number of CPU cores that this process may run on, unless `SKYSPECK_CORES` gives one."""
    if (given := os.environ.get("SKYSPECK_CORES", "")).isdecimal():
        return max(1, int(given))
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
