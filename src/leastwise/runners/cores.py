"""How many cores this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath


def usable_cores() -> int:
    """Those that it may run on, but no more than a container's quota of time can keep busy."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return min(cores, cpu_quota() or cores)


@cache
def cpu_quota(root: Path = Path("/")) -> int | None:
    """The least quota of the process's control groups, in whole cores; None if there is none."""
    quotas = []
    for folder in _control_groups(root):
        # Version 2 of control groups, and version 1. No limit is "max", or -1.
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with suppress(OSError, ValueError):
                quota, period = map(int, " ".join((folder / n).read_text() for n in names).split())
                quotas += [math.ceil(quota / period)] if quota > 0 else []
    return min(quotas, default=None)


def _control_groups(root: Path) -> Iterator[Path]:
    """The folders of its groups and of those above them. A container may see only the top."""
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = PurePosixPath(group.lstrip("/"))
                yield from (root / "sys/fs/cgroup" / controllers / g for g in (own, *own.parents))
