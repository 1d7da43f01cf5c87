"""How many cores other programs leave free.

Threads that share a core wait for each other at every operation. So on one free core, two threads
do about a third of the work of one.
"""

import os
import time

import psutil


class LoadWatch:
    """Measures from when it is made, and then from each reading to the next."""

    def __init__(self) -> None:
        self.cpus = set(range(os.cpu_count() or 1))
        if hasattr(os, "sched_getaffinity"):
            self.cpus = set(os.sched_getaffinity(0))
        self._time = time.perf_counter()
        self._others_seconds = self._seconds_used_by_others()
        self._used = 0.0

    def used_by_others(self, shortest_seconds: float = 1.0) -> float:
        """In cores. The last answer stands until that much time has passed."""
        now = time.perf_counter()
        if now - self._time >= shortest_seconds:
            others_seconds = self._seconds_used_by_others()
            self._used = (others_seconds - self._others_seconds) / (now - self._time)
            self._time = now
            self._others_seconds = others_seconds
        return self._used

    def threads_that_fit(self, most: int) -> int:
        free_cores = round(len(self.cpus) - self.used_by_others())
        return max(1, min(most, free_cores))

    def _seconds_used_by_others(self) -> float:
        busy_seconds = 0.0
        for cpu, times in enumerate(psutil.cpu_times(percpu=True)):
            if cpu in self.cpus:
                busy_seconds += times.user + times.system + getattr(times, "nice", 0.0)
        return busy_seconds - time.process_time()
