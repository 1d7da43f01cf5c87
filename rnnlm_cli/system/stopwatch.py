"""The clock of `--time`, which stands still while the process is stopped or the machine sleeps."""

import contextlib
import threading
import time
from collections.abc import Iterator

_BEAT_SECONDS = 0.1
_SHORTEST_PAUSE_SECONDS = 0.6


class Stopwatch:
    def __init__(self, started: float | None = None) -> None:
        self._started = time.monotonic() if started is None else started
        self._last_beat: tuple[float, float] | None = None  # wall and CPU time
        self._lock = threading.Lock()

    def read(self) -> float:
        with self._lock:
            now, cpu = time.monotonic(), time.process_time()
            if self._last_beat:
                then, cpu_then = self._last_beat
                gap = now - then
                worked = cpu - cpu_then
                # A long call into C also delays a beat, but it uses the processor.
                if gap > _SHORTEST_PAUSE_SECONDS and worked < gap / 2:
                    self._started += gap - worked
                self._last_beat = now, cpu
            return now - self._started

    @contextlib.contextmanager
    def skipping_pauses(self) -> Iterator[None]:
        """A thread reads the clock ten times a second. Where it could not, there was a pause."""
        done = threading.Event()

        def beat() -> None:
            while not done.wait(_BEAT_SECONDS):
                self.read()

        self._last_beat = time.monotonic(), time.process_time()
        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()
            self._last_beat = None
