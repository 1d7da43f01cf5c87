"""Settings for a process that is ours alone, and giving way when the cores are not.

Between two operations, torch's idle OpenMP threads spin rather than sleep. With the cores to
themselves that is a quarter faster. When another program takes one, a spinning thread starves the
very thread that it waits for, and training becomes many times slower. libgomp stops spinning while
it has more threads than there are cores: so for as long as the cores are shared, we keep some
extra threads asleep. The number of working threads, and thus every result, stays the same.
"""

import atexit
import ctypes
import gc
import os
import platform
import threading
import time

from rnnlm_cli.system import LoadWatch, cores_each, usable_cores

_LOOK_EVERY_SECONDS = 0.25
# We give way once other programs use this many of our cores, and until they use under half that.
_CROWDED_CORES = 0.3
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # the names and numbers of glibc's malloc.h
_MEGABYTE = 1 << 20
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


def tune_process() -> None:
    """Call it before numpy or torch is imported."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", str(cores_each(1)))
    # Batches come in about 50 shapes. This keeps the code for those, and lets odd ones go.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "160")
    # Imports make many objects and no garbage. Searching those takes a tenth of a short command.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    keep_freed_memory()
    if platform.libc_ver()[0] == "glibc":
        threading.Thread(target=_give_way_when_crowded, daemon=True).start()


def keep_freed_memory() -> None:
    """The next step needs it again, and asking the system for it anew is slow."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_TRIM_THRESHOLD, 256 * _MEGABYTE)
    libc.mallopt(_M_MMAP_THRESHOLD, 32 * _MEGABYTE)


def _give_way_when_crowded() -> None:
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
