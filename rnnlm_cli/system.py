"""The machine and the process: the cores and memory that are really free, forks, and signals."""

import atexit
import contextlib
import ctypes
import gc
import math
import os
import platform
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil

_CGROUP = Path("/sys/fs/cgroup")

_is_copy = _is_helper = False

_LOOK_EVERY_SECONDS = 0.25
# We give way once other programs use this many of our cores, and until they use under half that.
_CROWDED_CORES = 0.3
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # the names and numbers of glibc's malloc.h
_MEGABYTE = 1 << 20
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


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
    """A process's place among the machines, and among the processes on its own."""

    machine: int = 0
    machines: int = 1
    local_rank: int = 0
    local_size: int = 1


def torchrun_placement() -> Placement:
    """Without torchrun, there is one process on one machine."""
    names = ("GROUP_RANK", "GROUP_WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    if not all(name in os.environ for name in names):
        return Placement()
    return Placement(*(int(os.environ[name]) for name in names))


def default_threads() -> int:
    """One for each usable core, unless the environment asks for fewer."""
    limits = [usable_cores()]
    if torchrun_placement().local_size > 1:  # torchrun sets OMP_NUM_THREADS to 1 unasked
        return limits[0]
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


class LoadWatch:
    """How many cores other programs leave free, from each reading to the next.

    Threads that share a core wait for each other at every operation. So on one free core, two
    threads do about a third of the work of one.
    """

    def __init__(self) -> None:
        self.cpus = set(range(os.cpu_count() or 1))
        if hasattr(os, "sched_getaffinity"):
            self.cpus = set(os.sched_getaffinity(0))
        self._time = time.perf_counter()
        self._others_seconds = self._seconds_used_by_others()
        self._used = 0.0

    def used_by_others(self, shortest_seconds: float) -> float:
        """In cores. The last answer stands until that much time has passed."""
        now = time.perf_counter()
        if now - self._time >= shortest_seconds:
            others_seconds = self._seconds_used_by_others()
            self._used = (others_seconds - self._others_seconds) / (now - self._time)
            self._time = now
            self._others_seconds = others_seconds
        return self._used

    def free_cores(self, helpers_seconds: float) -> int:
        """At the first reading. Our helpers have used so much processor time, and do not count."""
        self._others_seconds += helpers_seconds
        return max(1, round(len(self.cpus) - self.used_by_others(_LOOK_EVERY_SECONDS)))

    def _seconds_used_by_others(self) -> float:
        busy_seconds = 0.0
        for cpu, times in enumerate(psutil.cpu_times(percpu=True)):
            if cpu in self.cpus:
                busy_seconds += times.user + times.system + getattr(times, "nice", 0.0)
        return busy_seconds - time.process_time()


def is_forked_copy() -> bool:
    """Whether this process is a forked copy of one that had loaded torch.

    Such a child inherits OpenMP's pool without its threads, and would wait for them for ever in
    its first parallel operation. So it must compute on one thread. It cannot use CUDA either.
    """
    return _is_copy


def usable_threads(wanted: int) -> int:
    return 1 if _is_copy or _is_helper else wanted


def keep_to_one_thread() -> None:
    """For a process that shares the cores with others like it."""
    global _is_helper
    _is_helper = True


def _in_child() -> None:
    global _is_copy
    _is_copy = "torch" in sys.modules


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_child)


def stop_signals() -> list[signal.Signals]:
    """Those besides Ctrl-C. Windows has no SIGHUP, and under nohup it stays ignored."""
    known = (getattr(signal, name, None) for name in ("SIGTERM", "SIGHUP", "SIGBREAK"))
    return [number for number in known if number and signal.getsignal(number) != signal.SIG_IGN]


@contextlib.contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """So that a step ends whole. The first signal sets the event, and a second one interrupts."""
    requested = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield requested
        return

    def request(number: int, _: object) -> None:
        # A terminal that closes may send its signal twice, and that is no sign of impatience.
        if requested.is_set() and number in (signal.SIGINT, signal.SIGTERM):
            raise KeyboardInterrupt
        requested.set()

    before = {number: signal.signal(number, request) for number in (signal.SIGINT, *stop_signals())}
    try:
        yield requested
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@contextlib.contextmanager
def restoring_umask() -> Iterator[None]:
    """Around any work that calls `keep_as_closed_as`."""
    usual = os.umask(0o077)
    os.umask(usual)
    try:
        yield
    finally:
        os.umask(usual)


def tune_process() -> None:
    """For a process that is ours alone. Call it before numpy or torch is imported."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", str(default_threads()))
    # Batches come in about 50 shapes. This keeps the code for those, and lets odd ones go.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "160")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "32")  # torch keeps code for bf16 products too
    # Imports make many objects and no garbage. Searching those takes a tenth of a short command.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    keep_freed_memory()


def give_way_when_crowded() -> None:
    if platform.libc_ver()[0] == "glibc":
        threading.Thread(target=_watch_for_crowds, daemon=True).start()


def keep_freed_memory() -> None:
    """The next step needs it again, and asking the system for it anew is slow."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_TRIM_THRESHOLD, 256 * _MEGABYTE)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 * _MEGABYTE)


def _watch_for_crowds() -> None:
    """Between two operations, torch's idle OpenMP threads spin rather than sleep.

    With the cores to themselves that is a quarter faster. When another program takes one, a
    spinning thread starves the very thread that it waits for, and training becomes many times
    slower. libgomp stops spinning while it has more threads than there are cores. So for as long
    as the cores are shared, we keep some extra threads asleep. No result changes.
    """
    load = LoadWatch()
    spare_cpus = len(load.cpus) - usable_cores()
    while True:
        if _watch_for_a_moment(load) > spare_cpus + _CROWDED_CORES:
            # The extra threads belong to the thread that started them, and end with it.
            holder = threading.Thread(
                target=_hold_extra_threads, args=(load, spare_cpus), daemon=True
            )
            holder.start()
            holder.join()


def _hold_extra_threads(load: LoadWatch, spare_cpus: int) -> None:
    libraries = ctypes.CDLL(None)  # all that this process has loaded
    if not hasattr(libraries, "GOMP_parallel"):  # it comes with torch
        return
    # To make libgomp start threads, have each of them call some harmless C function.
    harmless_function = libraries.getpid
    libraries.GOMP_parallel(harmless_function, None, len(load.cpus) + 1, 0)
    crowded = True
    while crowded:
        crowded = _watch_for_a_moment(load) > spare_cpus + _CROWDED_CORES / 2


def _watch_for_a_moment(load: LoadWatch) -> float:
    """The cores that other programs use."""
    time.sleep(_LOOK_EVERY_SECONDS)
    return load.used_by_others(_LOOK_EVERY_SECONDS / 2)
