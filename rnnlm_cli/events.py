"""What long work reports to whoever is watching. `Watcher` is silent; the commands draw."""

import contextlib
import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Any

_BEAT_SECONDS = 0.1
_SHORTEST_PAUSE_SECONDS = 0.6


@dataclass(frozen=True, kw_only=True)
class Check:
    """One validation during training: a row of the display and of `metrics.jsonl`."""

    step: int
    epoch: float
    seconds: float
    tokens_trained: int
    train_loss: float
    valid_loss: float
    lr: float
    gradient_norm: float
    clipped_share: float
    best: bool


class Watcher:
    def __init__(self, started: float | None = None) -> None:
        self.stopwatch = Stopwatch(started)
        self.on_check: Callable[[dict[str, Any]], object] | None = None

    def clock(self) -> float:
        """Seconds since the work began. `--time` counts these."""
        return self.stopwatch.read()

    def note(self, message: str) -> None:
        """Something worth knowing."""

    def preparing(self, stage: str, done_bytes: int, total_bytes: int | None) -> None:
        """Progress of one pass over the text."""

    def counting(self, stage: str, blocks: Iterable[list[str]]) -> Iterator[list[str]]:
        """Pass blocks of text through, and report their progress."""
        done = 0
        for block in blocks:
            yield block
            done += len("\n".join(block).encode(errors="replace"))
            self.preparing(stage, done, None)

    def worked(self, stage: str, done: int, total: int) -> None:
        """Progress of one pass over some items."""

    def was_read(self, sequences: list[str]) -> None:
        """The first few sequences of a corpus, or their openings."""

    def planned(self, headline: str, choices: list[tuple[str, Any, str]]) -> None:
        """Training is about to start. Each choice has a name, a value and a reason."""

    def stepped(self, progress: float, loss: float, tokens: int) -> None:
        """One update on `tokens` targets is done; `progress` runs from 0 to 1."""

    def checked(self, check: Check, sample: str) -> None:
        """A validation is done."""
        if self.on_check:
            self.on_check(asdict(check))


def perplexity(loss_nats: float) -> float:
    """exp of the mean loss, which is 2 to the power of the cross-entropy in bits."""
    return math.inf if loss_nats > 709 else math.exp(loss_nats)


class Stopwatch:
    """The clock of `--time`. It stands still while the process is stopped or the machine sleeps."""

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
