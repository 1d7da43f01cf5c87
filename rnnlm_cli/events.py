"""What long work tells whoever is watching. This class is silent; the commands draw."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Choice:
    """One resolved setting, and why it has that value."""

    name: str
    value: Any
    reason: str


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
    def note(self, message: str) -> None:
        """Something worth knowing."""

    def warn(self, message: str) -> None:
        """Something that makes a result less trustworthy."""

    def preparing(self, stage: str, done_bytes: int, total_bytes: int | None) -> None:
        """Progress of one pass over the text."""

    def counting(self, stage: str, blocks: Iterable[list[str]]) -> Iterator[list[str]]:
        """Pass blocks of text through, and report their progress."""
        done = 0
        for block in blocks:
            yield block
            done += len("\n".join(block).encode(errors="replace"))
            self.preparing(stage, done, None)

    def planned(self, headline: str, choices: list[Choice]) -> None:
        """The settings are fixed and training is about to start."""

    def stepped(self, progress: float, loss: float, tokens: int) -> None:
        """One update on `tokens` targets is done; `progress` runs from 0 to 1."""

    def checked(self, check: Check, sample: str) -> None:
        """A validation is done."""
