"""The limits on cores and memory that a container, Slurm or systemd sets, by either version of Linux's control groups.

A limit may be set on the process's own group or on any group above it. psutil does not read them, and joblib and loky
read only the top group's limit on cores.
"""

import math
import os
from functools import cache
from pathlib import Path, PurePosixPath

_PROCESS = Path("/proc/self")
_MOUNT_ROOT_FIELD = 3  # in a line of mountinfo. The mount point follows it


def _read_text(path: Path) -> str:
    """Return the text of one of the kernel's files, or none if there is no such file."""
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""


def _read_numbers(group: Path, *names: str) -> list[int]:
    """Return the numbers in those of these files that exist. "max" and -1, which mean no limit, are left out."""
    return [int(word) for name in names for word in _read_text(group / name).split() if word.isdecimal()]


def _own_group(controller: str) -> tuple[str, PurePosixPath]:
    """Return the type of the file system that has this controller, and the path of this process's group in it."""
    paths: dict[str, PurePosixPath] = {}
    for line in _read_text(_PROCESS / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), PurePosixPath(path))
    if controller in paths:
        return "cgroup", paths[controller]
    return "cgroup2", paths.get("", PurePosixPath("/"))  # version 2 names no controllers


@cache
def _groups(controller: str) -> list[Path]:
    """Return the folders of this process's group, and of all the groups above it that can be seen."""
    file_system, own_path = _own_group(controller)
    groups = []
    for line in _read_text(_PROCESS / "mountinfo").splitlines():
        mount, _, source = line.partition(" - ")
        mounted_type, *_, mount_options = source.split()
        if mounted_type != file_system or (file_system == "cgroup" and controller not in mount_options.split(",")):
            continue
        root, mount_point = mount.split()[_MOUNT_ROOT_FIELD : _MOUNT_ROOT_FIELD + 2]
        # A container may be shown its own group alone, under a path that differs from the one that it is told.
        below = own_path.relative_to(root) if own_path.is_relative_to(root) else PurePosixPath()
        groups += [Path(mount_point, path) for path in (below, *below.parents)]
    return groups


def core_limit() -> int | None:
    """Return the tightest quota of processor time in cores, rounded up, or None if there is no quota."""
    limits = []
    for group in _groups("cpu"):
        match _read_numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
            case [quota, period]:
                limits.append(math.ceil(quota / period))
    return min(limits, default=None)


def usable_cores() -> int:
    """Return the number of cores that this process may run on, within its quota."""
    cores = os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = len(os.sched_getaffinity(0))
    return min(cores, core_limit() or cores)


def _memory_limit_of(group: Path) -> float:
    """Past "memory.high" a group is not killed, but it is slowed to a crawl."""
    return min(_read_numbers(group, "memory.max", "memory.high", "memory.limit_in_bytes"), default=math.inf)


def _memory_used_by(group: Path) -> int:
    """Return the bytes that a group uses, without the cached files that Linux would drop to make room."""
    used = max(_read_numbers(group, "memory.current", "memory.usage_in_bytes"), default=0)
    words = _read_text(group / "memory.stat").split()
    statistics = dict(zip(words[::2], words[1::2], strict=False))
    # In version 1, only the "total_" figures include nested groups, as the usage does.
    cached = sum(
        int(statistics.get(f"total_{name}", statistics.get(name, 0))) for name in ("active_file", "inactive_file")
    )
    return max(0, used - cached)


def memory_limit() -> float:
    """Return the bytes that this process may use, which are infinite if no group has a limit."""
    return min(map(_memory_limit_of, _groups("memory")), default=math.inf)


def memory_left() -> float:
    """Return the bytes that can still be taken before the first of the groups reaches its limit."""
    spare = (_memory_limit_of(group) - _memory_used_by(group) for group in _groups("memory"))
    return max(0, min(spare, default=math.inf))
