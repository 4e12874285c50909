"""How many cores this process may use. `os.cpu_count()` knows neither its affinity nor a container's quota."""

import math
import os
from collections.abc import Iterator
from functools import cache
from pathlib import Path


def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.ceil(min(allowed, cpu_quota())))


@cache
def cpu_quota(root: Path = Path("/")) -> float:
    """The cores' worth of time that Linux's control groups grant. The tightest of the nested groups holds."""
    return min(map(_quota_of, _control_groups(root)), default=math.inf)


def _control_groups(root: Path) -> Iterator[Path]:
    for line in _read(root / "proc/self/cgroup").splitlines():
        controllers, _, name = line.partition(":")[2].partition(":")
        # Version 2 names no controllers. A container may see its own group as the top one, under the host's name.
        if not controllers or "cpu" in controllers.split(","):
            group = Path(name.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / part for part in (group, *group.parents))


def _quota_of(group: Path) -> float:
    words = " ".join(_read(group / name) for name in ("cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")).split()
    # No limit is spelled "max" or "-1".
    return int(words[0]) / int(words[1]) if len(words) == 2 and all(map(str.isdigit, words)) else math.inf


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
