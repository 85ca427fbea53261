"""How many cores this process may keep busy, and how much memory it may hold."""

import ctypes
import os
import sys
from collections.abc import Iterator
from pathlib import Path


def allowed_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def usable_cores(root: Path = Path("/")) -> tuple[int, str]:
    """The smaller of the affinity mask and the cgroup quota, and which of the two it was."""
    allowed = allowed_cores()
    quotas = _cgroup_values(root, "cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
    quota = min((values[0] / values[1] for values in quotas if len(values) == 2), default=allowed)
    if quota < allowed:
        # Rounded down: a pool wider than its quota is throttled in the middle of every product.
        return max(1, int(quota)), "the cgroup's CPU quota"
    return allowed, "the cores this process may use"


def usable_memory(root: Path = Path("/")) -> tuple[int, str]:
    """In bytes, the smaller of the machine's memory and the cgroup's limit, and which of the two it was."""
    installed = _installed_memory()
    limits = _cgroup_values(root, "memory", "memory.max", "memory.limit_in_bytes")
    limit = min((values[0] for values in limits if values), default=installed)
    if limit < installed:
        return limit, "the cgroup's memory limit"
    return installed, "this machine's memory"


def _installed_memory() -> int:
    if sys.platform != "win32":
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    # A MEMORYSTATUSEX is eight 64-bit words. The first starts with its size, and the second is the physical memory.
    status = (ctypes.c_uint64 * 8)(64)
    if not ctypes.windll.kernel32.GlobalMemoryStatusEx(status):
        raise ctypes.WinError()
    return int(status[1])


def _cgroup_values(root: Path, controller: str, *files: str) -> Iterator[list[int]]:
    """The numbers in these files, for this process's cgroup and each ancestor, under cgroup v1 or v2."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            words = " ".join(_read(folder / name) for name in files).split()
            yield [int(word) for word in words if word.isdigit()]


def _read(path: Path) -> str:
    try:
        return path.read_text("utf-8", "surrogateescape")
    except OSError:
        return ""
