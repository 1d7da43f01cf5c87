"""What long work reports to whoever is watching. `Watcher` is silent; the commands draw."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from rnnlm_cli.system.stopwatch import Stopwatch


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


def perplexity(loss_nats: float) -> float:
    """exp of the mean loss, which is 2 to the power of the cross-entropy in bits."""
    return math.inf if loss_nats > 709 else math.exp(loss_nats)
