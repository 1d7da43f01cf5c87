"""Settings for a process that is ours alone, and giving way when the cores are not.

Between two operations, torch's idle OpenMP threads spin rather than sleep. With the cores to
themselves that is a quarter faster. When another program takes one, a spinning thread starves the
very thread that it waits for, and training becomes many times slower. libgomp stops spinning while
it has more threads than there are cores: so for as long as the cores are shared, we keep some
extra threads asleep. The number of working threads, and thus every result, stays the same.
"""

import ctypes
import os
import platform
import threading
import time

import psutil

from rnnlm_cli.system.machine import usable_cores

_LOOK_EVERY_SECONDS = 0.25


def tune_process() -> None:
    """Call it before numpy or torch is imported."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", str(usable_cores()))
    # Batches come in about 50 shapes. This keeps the code for those, and lets odd ones go.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "160")
    if platform.libc_ver()[0] == "glibc":
        # Keep freed tensors' memory for the next step, rather than fault it in again.
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
        threading.Thread(target=_give_way, daemon=True).start()


def _give_way() -> None:
    cpus = sorted(os.sched_getaffinity(0))
    spare = len(cpus) - usable_cores()
    while True:
        if _cores_used_by_others(cpus) > spare + 0.3:
            # The extra threads belong to the thread that started them, and end with it.
            holder = threading.Thread(target=_hold_extra_threads, args=(cpus, spare), daemon=True)
            holder.start()
            holder.join()


def _hold_extra_threads(cpus: list[int], spare: int) -> None:
    process = ctypes.CDLL(None)
    if hasattr(process, "GOMP_parallel"):  # once torch is loaded
        process.GOMP_parallel(process.getpid, None, len(cpus) + 1, 0)
        while _cores_used_by_others(cpus) > spare + 0.15:
            pass


def _cores_used_by_others(cpus: list[int]) -> float:
    """Watches for a moment."""

    def seconds() -> float:
        times = psutil.cpu_times(percpu=True)
        busy = sum(t.user + t.nice + t.system for cpu, t in enumerate(times) if cpu in cpus)
        return busy - time.process_time()

    before = seconds()
    time.sleep(_LOOK_EVERY_SECONDS)
    return (seconds() - before) / _LOOK_EVERY_SECONDS
