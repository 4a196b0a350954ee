"""What this process may use of the machine that it runs on."""

import ctypes
import os
import resource
import sys
from contextlib import suppress
from math import ceil
from pathlib import Path

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
_MAX_REUSED_BLOCK = 32 << 20  # The most that glibc accepts.


def usable_cpus(cgroups: Path = Path("/sys/fs/cgroup")) -> int:
    """How many CPUs this process may use. A container sees more cores than its quota."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with suppress(OSError, ValueError):  # No such file, or the word "max".
            quota, period = (int(n) for name in files for n in (cgroups / name).read_text().split())
            if quota > 0:
                return min(cores, ceil(quota / period))
    return cores


def raise_open_file_limit(wanted: int) -> int:
    """Raise the soft limit on open files as far towards `wanted` as is allowed, and return it."""
    soft, hard = (
        wanted if limit == resource.RLIM_INFINITY else limit
        for limit in resource.getrlimit(resource.RLIMIT_NOFILE)
    )
    with suppress(OSError, ValueError):  # macOS has a ceiling of its own, below the hard limit.
        if soft < (raised := min(wanted, hard)):
            kept = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (raised, kept))
            return raised
    return soft


def reuse_message_buffers() -> None:
    """Make glibc keep large freed blocks, or page faults would cost more than gRPC does."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, _MAX_REUSED_BLOCK)
        mallopt(_M_TRIM_THRESHOLD, 2 * _MAX_REUSED_BLOCK)
        mallopt(_M_ARENA_MAX, 1)
