"""How many CPUs this process may keep busy."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

OWN_CGROUPS, CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cpus() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([cpus, *_quotas()])


def _quotas() -> Iterator[int]:
    """The CPU quotas of this process's cgroup and of those above it. They do not show in its affinity."""
    for line in os.fsdecode(OWN_CGROUPS.read_bytes()).splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        if not controllers:  # cgroup v2
            root, files = CGROUPS, ["cpu.max"]
        elif "cpu" in controllers.split(","):
            root, files = CGROUPS / "cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]
        else:
            continue
        own = Path(group.lstrip("/"))
        for folder in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):  # No quota is "max" in v2, and -1 in v1.
                quota, period = map(int, " ".join((root / folder / name).read_text() for name in files).split())
                if quota > 0:
                    yield -(-quota // period)
