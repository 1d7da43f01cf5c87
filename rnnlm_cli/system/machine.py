"""The cores and memory that this process may really use."""

import math
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import psutil

_CGROUP = Path("/sys/fs/cgroup")


def usable_cores(cgroup: Path = _CGROUP) -> int:
    """Physical cores, less what CPU affinity or a container's quota rules out."""
    limits = [psutil.cpu_count(logical=False) or os.cpu_count() or 1]
    if sys.platform == "darwin":
        limits += _performance_cores()
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))
    quota = _numbers(cgroup / "cpu.max") or _numbers(
        cgroup / "cpu/cpu.cfs_quota_us", cgroup / "cpu/cpu.cfs_period_us"
    )
    if quota and quota[0] > 0:
        limits.append(math.floor(quota[0] / quota[1]))
    return max(1, min(limits))


def _performance_cores() -> list[int]:
    """Of Apple silicon, where a thread on an efficiency core would hold up all the others."""
    command = ["/usr/sbin/sysctl", "-n", "hw.perflevel0.physicalcpu"]
    try:
        return [int(subprocess.run(command, capture_output=True).stdout)]
    except (OSError, ValueError):
        return []


class Placement(NamedTuple):
    """A worker's place among all workers, and among those on its machine."""

    rank: int
    size: int
    local_rank: int
    local_size: int

    @property
    def on_first_machine(self) -> bool:
        return self.rank == self.local_rank


def torchrun_placement() -> Placement | None:
    """None unless torchrun started this process, and others with it."""
    names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    if not all(name in os.environ for name in names) or os.environ["WORLD_SIZE"] == "1":
        return None
    return Placement(*(int(os.environ[name]) for name in names))


def cores_each(workers: int) -> int:
    """The threads for each worker on this machine. Under torchrun, it says how many are here."""
    placement = torchrun_placement()
    if placement and placement.local_size > 1:  # torchrun sets OMP_NUM_THREADS to 1 unasked
        return max(1, usable_cores() // placement.local_size)
    limits = [usable_cores() if placement else usable_cores() // workers]
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS"):
        first = os.environ.get(name, "").split(",")[0].strip()
        if first.isdecimal() and int(first) > 0:
            limits.append(int(first))
    return max(1, min(limits))


def free_bytes(cgroup: Path = _CGROUP) -> int:
    limit = _numbers(cgroup / "memory.max") or _numbers(cgroup / "memory/memory.limit_in_bytes")
    return min([psutil.virtual_memory().available, *limit])


def _numbers(*paths: Path) -> list[int]:
    """The numbers in control-group files; none where a file is absent or says 'max'."""
    try:
        return [int(word) for path in paths for word in path.read_text().split()]
    except (OSError, ValueError):
        return []
